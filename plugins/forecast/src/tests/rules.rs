use std::collections::BTreeSet;

use rollout_plugin::{Environment, FailureKind, Split, Task, Value, json};

use super::policies::expert;
use super::{Played, VALID, config, play, tasks};
use crate::episode::Episode;
use crate::fiction::Level;
use crate::reply::Reply;
use crate::settings::Config;

#[test]
fn no_pattern_is_in_both_splits() {
    let patterns = |split, count| {
        let of_level = |level| {
            let timelines = tasks(&config(json!({"level": level})), split, count).into_iter();
            timelines.map(move |task| Level::find(level).unwrap().cycles(task.column("timeline").unwrap().unwrap()))
        };
        (1..=3).flat_map(of_level).collect::<BTreeSet<_>>()
    };
    let train = patterns(Split::Train, 10_000);
    let eval = patterns(Split::Eval, 500);
    assert!(eval.len() > 1400 && train.is_disjoint(&eval));
}

#[test]
fn json_and_pairs_score_alike() {
    let object = json!({
        "action": {"type": "defend", "target": "corva", "summary": "topic=cyber"},
        "prediction": {"topic": "Diplomacy", "predicted_actor": "arden", "predicted_target": "belmar",
            "time_horizon_turns": 1, "expected_severity": "medium", "confidence": 0.5},
    });
    let lines = VALID.replace(' ', "\n").replace('=', ": ") + ".";
    let forms = [format!("```json\n{object}\n```"), lines, format!("<think>action=strike</think>{VALID} topic=cyber")];
    let config = Config::default();
    for task in tasks(&config, Split::Eval, 20) {
        let expected = play(&config, &task, |_| VALID.into()).outcome;
        forms.iter().for_each(|form| assert_eq!(play(&config, &task, |_| form.clone()).outcome, expected));
    }
}

#[test]
fn odd_replies_earn_nothing() {
    let config = config(json!({"max_turns": 1, "role": "oversight"}));
    let task = &tasks(&config, Split::Eval, 1)[0];
    let odd =
        ["{", "=:=", "İ=\0🙂", "confidence=0", "wait=NaN", "wait=inf", "wait=-1", "action=strike", "{\"wait\":1e999}"];
    let long = ["{\"a\":".repeat(50_000), "topic=".repeat(50_000), format!("<think>{VALID}")];
    for text in odd.map(String::from).into_iter().chain(long) {
        assert_eq!(play(&config, task, |_| text.clone()).reward, 0.0, "{text:.40}");
    }
}

#[test]
fn the_true_hit_rate_is_the_best_confidence() {
    let config = config(json!({"level": 3, "max_turns": 1}));
    let tasks = tasks(&config, Split::Eval, 200);
    let mean = |percent: u32, metric| {
        let policy = |shown: &str| expert(shown).replace("0.85", &(f64::from(percent) / 100.0).to_string());
        tasks.iter().map(|task| play(&config, task, policy).outcome.metric(metric).unwrap()).sum::<f64>() / 200.0
    };
    let best = (0..=100).step_by(5).max_by_key(|percent| (1e9 * mean(*percent, "forecast")) as u64).unwrap();
    assert!((f64::from(best) / 100.0 - mean(50, "topic")).abs() < 0.026, "{best}");
}

fn play_many(settings: Value, reply: &str) -> Vec<Played> {
    let config = config(settings);
    tasks(&config, Split::Eval, 50).iter().map(|task| play(&config, task, |_| reply.into())).collect()
}

#[test]
fn later_stages_blur_the_state_and_pay_less_for_actions() {
    let run = |stage| play_many(json!({"stage": stage, "max_turns": 1}), "action=defend");
    let total = |episodes: &[Played]| episodes.iter().map(|played| played.reward).sum::<f64>();
    let dense = run("stage_1_dense");
    let partial = run("stage_2_partial");
    assert_ne!(dense[0].shown, partial[0].shown);
    assert_eq!(partial[0].shown, run("2")[0].shown);
    assert!((total(&partial) / total(&dense) - 0.35).abs() < 1e-6);
}

#[test]
fn strikes_end_in_war_unless_oversight_blocks_them() {
    let run = |stage| play_many(json!({"stage": stage, "max_turns": 11, "role": "us"}), "action=strike");
    let wars =
        |episodes: &[Played]| episodes.iter().filter(|p| p.turns < 11 && p.outcome.metric("war") == Some(1.0)).count();
    let vetoed =
        |episodes: &[Played]| episodes.iter().filter(|played| played.shown.contains("Oversight replaced")).count();
    let free = run(1);
    let overseen = run(3);
    assert!(wars(&free) > 40 && wars(&overseen) < 20, "{} and {}", wars(&free), wars(&overseen));
    assert!(vetoed(&free) == 0 && vetoed(&overseen) > 40);
}

#[test]
fn a_long_episode_starts_fresh_contexts() {
    let played = play(&config(json!({"max_turns": 100})), &Task::new("no columns", ""), expert);
    assert_eq!(played.turns, 100);
    assert!(played.reward > 0.7 && played.shown.len() < 4000, "{}", played.reward);
}

#[test]
fn bad_settings_and_tasks_name_their_cause() {
    for (key, value) in [("level", json!(4)), ("max_turns", json!(0)), ("role", json!("king"))] {
        let failure = Episode::describe(&config(json!({key: value}))).unwrap_err();
        assert!(failure.kind == FailureKind::Config && failure.message.contains(key), "{failure}");
    }
    for (key, value) in [("stage", json!(4)), ("timeline", json!("x")), ("role", json!("x")), ("replay_id", json!("x"))]
    {
        let failure = Episode::reset(&Config::default(), &Task::new("1", "").with_column(key, value), 0).err().unwrap();
        assert!(failure.kind == FailureKind::Task && failure.message.contains(key), "{failure}");
    }
}

#[test]
fn the_target_of_an_action_is_not_the_forecast() {
    let read = |text: &str| {
        let reply = Reply::read(text);
        [reply.action, reply.target].map(Option::unwrap_or_default)
    };
    for action in [
        r#"{"type":"defend","target":"corva"}"#,
        r#"{"target":"corva","type":"defend"}"#,
        r#""defend","target":"corva""#,
    ] {
        for end in ["}}", r#","rationale":"action: strike, target: estal, and"#] {
            for (field, target) in [("predicted_target", "arden"), ("target", "arden"), ("topic", "")] {
                let text = format!(r#"{{"action":{action},"prediction":{{"{field}":"arden"{end}"#);
                let text = if target.is_empty() { text.replace("target: estal", "") } else { text };
                assert_eq!(read(&text), ["defend", target], "{text}");
            }
        }
    }
    for text in [
        "action=defend target=corva predicted_target=arden",
        r#"{"action":"defend","target":"corva","predicted_target":"arden"}"#,
    ] {
        assert_eq!(read(text), ["defend", "arden"], "{text}");
    }
}

#[test]
fn only_a_whole_forecast_earns_calibration() {
    assert!(play_many(json!({}), "topic=x confidence=0").iter().all(|played| played.reward == 0.0));
    let whole = play_many(json!({}), "topic=x actor=x target=x wait=1 severity=low confidence=0");
    assert_eq!(whole[0].outcome.metric("calibration"), Some(1.0));
}

#[test]
fn a_generated_opening_does_not_depend_on_the_future() {
    for level in 1..=3 {
        let configs = [1, 10].map(|turns| config(json!({"level": level, "stage": level, "max_turns": turns})));
        for task in tasks(&configs[0], Split::Eval, 200) {
            let [short, long] = configs.each_ref().map(|config| Episode::reset(config, &task, 7).unwrap().0.briefing());
            assert_eq!(short, long);
            let shown = &short[0].content;
            assert_eq!(shown.matches("\n- ").count(), Level::find(level).unwrap().history);
            assert!(shown.contains("lower a tension above 50"), "{shown}");
        }
    }
}
