//! Environments.

use crate::support::*;

fn started(plugin: &Plugin) -> Episode {
    let mut episode = plugin.episode(7);
    episode.reset(&task()).unwrap();
    episode
}

fn step(episode: &mut Episode, commands: &str) -> Result<String, Failure> {
    Ok(episode.step(&Message::new("assistant", commands), StopReason::Stop)?.messages.remove(0).content)
}

#[test]
fn an_episode_keeps_its_state_and_outlives_its_plugin() {
    let mut episode = bare(ROOMY).episode(7);
    assert_eq!(step(&mut episode, "count").unwrap_err().kind, FailureKind::Config);
    let opening = episode.reset(&task()).unwrap();
    assert_eq!(opening.prompt, Prompt::Text("task 1 with seed 7".into()));
    assert_eq!(opening.tools[0]["name"], "guess");
    step(&mut episode, "count; out first").unwrap();
    assert_eq!(lines(&episode.take_log()), ["info: first"]);

    let elsewhere = move || {
        let turn = episode.step(&Message::new("assistant", "reward 2; metric 3; count"), StopReason::Length).unwrap();
        assert_eq!((turn.messages, turn.reward, turn.done), (vec![Message::new("user", "2")], 2.0, true));
        let ending = episode.finish(StopReason::Turns).unwrap();
        assert_eq!((ending.reward, ending.metrics), (2.0, vec![("set".into(), 3.0)]));
        assert_eq!(ending.state["ended"], "turns");
        assert_eq!(episode.take_log(), []);
    };
    thread::spawn(elsewhere).join().unwrap();
}

#[test]
fn rewards_and_metrics_must_be_finite() {
    let plugin = bare(ROOMY);
    for (command, words) in [("reward NaN", "NaN"), ("metric -inf", "`set`")] {
        let mut episode = started(&plugin);
        for failure in [step(&mut episode, command).unwrap_err(), episode.finish(StopReason::Stop).unwrap_err()] {
            assert!(failure.kind == FailureKind::Invalid && failure.message.contains(words), "{failure}");
        }
    }
}

#[test]
fn the_time_limit_is_per_call_and_ends_the_episode() {
    let mut episode = started(&bare(HURRIED));
    for _ in 0..12 {
        step(&mut episode, "sleep 50").unwrap();
    }
    let failure = step(&mut episode, "loop").unwrap_err();
    assert_eq!(failure.kind, FailureKind::Timeout);
    assert_eq!(episode.finish(StopReason::Stop), Err(failure));
    episode.reset(&task()).unwrap();
    assert_eq!(step(&mut episode, "count").unwrap(), "1");
}

#[test]
fn more_instances_than_the_pool_holds_all_work() {
    let count = thread::available_parallelism().unwrap().get() * 4 + 100;
    let plugin = &bare(ROOMY);
    let mut episodes: Vec<_> = (0..count).map(|_| started(plugin)).collect();
    thread::scope(|scope| {
        for episode in &mut episodes {
            scope.spawn(move || {
                assert_eq!(answer(plugin, "sleep 300; count"), "1");
                assert_eq!(step(episode, "count").unwrap(), "1");
                assert_eq!(step(episode, "leak-mib 17").unwrap_err().kind, FailureKind::Memory);
            });
        }
    });
}
