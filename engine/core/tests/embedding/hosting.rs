//! Plugins and environments outside a run.

use std::sync::mpsc;

use rollout_engine::{
    Action, Case, Config, Ending, Environment, EnvironmentHost, Failure, Message, Observation, Opening, Plugin,
    ResetOptions, Split, StopReason, Task, Turn, run_episode,
};
use tempfile::TempDir;

use crate::support::{refused, set, task};

/// Gives 1 for each turn, is done when it hears "stop", and gives 10 at the end.
struct Counter;

impl Environment for Counter {
    fn reset(&mut self, _task: &Task) -> Result<Opening, Failure> {
        Ok(Opening::say("Begin."))
    }

    fn step(&mut self, reply: &Message, _stop_reason: StopReason) -> Result<Turn, Failure> {
        Ok(if reply.content == "stop" { Turn::end() } else { Turn::say("Go on.") }.with_reward(1.0))
    }

    fn finish(&mut self, _stop_reason: StopReason) -> Result<Ending, Failure> {
        Ok(Ending::new(10.0))
    }
}

fn reply(text: &str) -> Action {
    Action::Reply(Message::new("assistant", text), StopReason::Stop)
}

fn counter_host(max_turns: &str) -> EnvironmentHost {
    let builder = set(Config::builder().add_environment("counter", |_| Counter), &[("max_turns", max_turns)]);
    EnvironmentHost::load(&builder.build().unwrap()).unwrap()
}

#[test]
fn a_hosted_episode_has_the_return_of_the_episode_loop() {
    let replies = ["one", "two", "stop"];
    let mut script = replies.into_iter();
    let played = run_episode(&mut Counter, &task(0), |observation| match observation {
        Observation::Turn(turn) if turn.done => Ok(Action::Finish(StopReason::Stop)),
        _ => Ok(reply(script.next().unwrap())),
    });
    assert_eq!(played.outcome.value(), Some(13.0));

    let host = counter_host("8");
    let (mut episode, opening) = host.reset(ResetOptions::default()).unwrap();
    assert_eq!(opening.messages, [Message::new("user", "Begin.")]);
    let rewards = replies.map(|text| episode.step(reply(text)).unwrap().reward.unwrap());
    assert_eq!(rewards, [1.0, 1.0, 11.0]);
    assert_eq!(episode.state().total_reward, 13.0);
    assert_eq!(episode.state().stop_reason, Some(StopReason::Stop));
    refused(episode.step(reply("more")), "the episode is over");
}

#[test]
fn a_hosted_episode_ends_at_max_turns() {
    let host = counter_host("1");
    let (mut episode, _) = host.reset(ResetOptions::default()).unwrap();
    assert!(episode.step(reply("one")).unwrap().done);
    assert_eq!(episode.state().stop_reason, Some(StopReason::Turns));
}

#[test]
fn a_host_plays_the_tasks_that_the_app_gave() {
    let builder = Config::builder().add_environment("counter", |_| Counter).data((0..20).map(task));
    let host = EnvironmentHost::load(&builder.build().unwrap()).unwrap();
    let options = ResetOptions::default().with_seed(7).with_index(17).with_episode_id("last");
    let (episode, _) = host.reset(options.clone()).unwrap();
    let state = episode.state();
    assert_eq!((state.seed, state.index, state.episode_id.as_deref()), (7, Some(17), Some("last")));
    refused(host.reset(options.with_split(Split::Eval)), "has 2 eval tasks");
}

#[test]
fn a_host_warns_of_a_native_reward() {
    let builder = Config::builder().add_environment("counter", |_| Counter).reward("idle", |_, _| Ok(0.0));
    let (sender, heard) = mpsc::channel();
    EnvironmentHost::load_with_notes(&builder.build().unwrap(), move |note| sender.send(note.to_owned()).unwrap())
        .unwrap();
    assert!(heard.try_iter().any(|note| note.contains("the reward `idle` is unused")));
}

#[test]
fn a_plugin_scores_cases_in_their_order_though_they_share_a_line() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("cases.json");
    std::fs::write(&file, r#"[{"answer": "3", "completion": "3"}, {"answer": "3", "completion": "4"}]"#).unwrap();
    let plugin = Plugin::load("builtin:answer", &Config::default()).unwrap();
    let cases = Case::read_all(&file).unwrap();
    assert_eq!(cases[1].columns()["completion"], "4");
    let outcomes = plugin.score(cases).unwrap();
    assert_eq!(Vec::from_iter(outcomes.iter().map(|outcome| outcome.value())), [Some(1.0), Some(0.0)]);

    let outline = Plugin::outline("builtin:answer", &Config::default()).unwrap();
    assert_eq!(outline.bytes, rollout_engine::builtin_plugin("answer").unwrap().len());
    assert_eq!(&outline.info.unwrap(), plugin.info());
}
