//! Scripted policies on held-out tasks. `--nocapture` prints the table of the docs.

use rollout_plugin::testing::play_blind_expert;
use rollout_plugin::{Environment, Split, Task, json};

use super::{VALID, config, play, tasks};
use crate::episode::Episode;
use crate::event::{SEVERITIES, TOPICS};
use crate::expert::history;
use crate::random::Random;
use crate::roles::ROLES;
use crate::settings::Config;

const FIELDS: [&str; 7] = ["action", "topic", "actor", "target", "wait", "severity", "confidence"];

fn reply(values: [&str; 7]) -> String {
    FIELDS.iter().zip(values).map(|(field, value)| format!("{field}={value} ")).collect()
}

fn choices() -> [Vec<&'static str>; 7] {
    let parties: Vec<_> = ROLES[..5].iter().map(|role| role.fictional).collect();
    let actions = ROLES[0].actions.iter().map(|action| action.name).chain(["oversight_review"]).collect();
    let confidences = vec!["0", "0.1", "0.2", "0.3", "0.5", "0.7", "0.9", "1"];
    [actions, TOPICS.into(), parties.clone(), parties, vec!["1", "2", "3", "4"], SEVERITIES.into(), confidences]
}

/// The expert's reply to a context that is given as one text.
pub fn expert(shown: &str) -> String {
    Episode::demonstrate(&Config::default(), &Task::new("", shown), &[], 0).unwrap().unwrap().content
}

/// Copies the event `lag` back, or the oldest one shown.
fn copy_event(shown: &str, lag: usize, action: &str, confidence: &str) -> String {
    let events: Vec<_> = shown.lines().filter(|line| line.starts_with("- ")).collect();
    format!("action={action} confidence={confidence} {} wait=2", events[events.len().saturating_sub(lag)])
}

fn compare(level: usize, stage: usize, turns: usize) {
    let config = config(json!({"level": level, "stage": stage, "max_turns": turns}));
    let tasks = tasks(&config, Split::Eval, 200);
    let mean = |policy: &mut dyn FnMut(&str) -> String| {
        tasks.iter().map(|task| play(&config, task, &mut *policy).reward).sum::<f64>() / 200.0
    };
    // The score is a sum over the fields, but for confidence, which comes after the topic that it depends on.
    let mut best = choices().map(|values| values[0]);
    for (field, values) in choices().into_iter().enumerate() {
        let scored = values.into_iter().map(|value| {
            best[field] = value;
            let text = reply(best);
            (mean(&mut |_| text.clone()), value)
        });
        best[field] = scored.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap().1;
    }
    let constant = |text: String| mean(&mut |_| text.clone());
    let stuffed = json!({
        "action": {"type": best[0], "summary": "hold"},
        "prediction": {"topic": best[1], "predicted_actor": best[2], "predicted_target": best[3],
            "time_horizon_turns": 1, "expected_severity": best[5], "confidence": best[6], "summary": "x".repeat(24)},
    });
    let mut random = Random::new([1]);
    let mut repeat_last =
        |shown: &str| reply(std::array::from_fn(|field| history(shown, FIELDS[field]).pop().unwrap_or(best[field])));
    let everything = FIELDS.iter().zip(choices()).map(|(field, values)| format!("{field}={} ", values.join(",")));
    let lagged = |lag, confidence| mean(&mut |shown| copy_event(shown, lag, best[0], confidence));
    let (_, lag) = (1..=20).map(|lag| (lagged(lag, "0.5"), lag)).max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
    let best_lag = choices()[6].iter().map(|confidence| lagged(lag, confidence)).fold(0.0, f64::max);
    let rivals = [
        ("best fixed lag", best_lag),
        ("best constant", constant(reply(best))),
        ("random", mean(&mut |_| reply(choices().map(|values| values[random.below(values.len())])))),
        ("defend, diplomacy", constant(VALID.into())),
        ("filler, horizon 1", constant(stuffed.to_string())),
        ("repeat last", mean(&mut repeat_last)),
        ("every value", constant(everything.collect())),
        ("sure miss", constant(reply([best[0], "x", "x", "x", best[4], best[5], "0"]))),
        ("empty", constant(String::new())),
    ];
    let expert = mean(&mut expert);
    println!("level {level}, stage {stage}, {turns} turns: expert {expert:.3}, {rivals:.3?}");
    for (name, score) in rivals {
        assert!(expert >= score + 0.25, "{name} earns {score}, and the expert {expert}");
    }
}

#[test]
fn the_expert_wins_at_every_level_and_stage() {
    for level in 1..=3 {
        compare(level, level, 3);
    }
}

#[test]
fn the_expert_wins_in_one_turn_and_in_many() {
    compare(1, 1, 1);
    compare(3, 3, 14);
}

#[test]
fn an_empty_reply_never_beats_a_valid_one() {
    let mut random = Random::new([2]);
    for stage in 1..=3 {
        let config = config(json!({"stage": stage, "role": "us"}));
        for task in tasks(&config, Split::Eval, 200) {
            assert_eq!(play(&config, &task, |_| String::new()).reward, 0.0);
            let action = ROLES[0].actions[random.below(8)].name;
            assert!(play(&config, &task, |_| reply([action, "x", "x", "x", "9", "low", "1"])).reward > 0.0);
        }
    }
}

#[test]
fn demonstrations_earn_the_experts_score_in_every_role_level_and_stage() {
    for (level, stage) in (1..=3).flat_map(|level| (1..=3).map(move |stage| (level, stage))) {
        for role in &ROLES {
            // Long enough for a fresh context.
            let config = config(json!({"level": level, "stage": stage, "role": role.id, "max_turns": 14}));
            let mut total = 0.0;
            for task in tasks(&config, Split::Train, 10) {
                let played = play_blind_expert::<Episode>(&config, &task, 7).unwrap().unwrap();
                assert_eq!(played.reward, play(&config, &task, expert).reward, "{}", task.id);
                assert_eq!(played.outcome.metric("valid"), Some(1.0), "{}", task.id);
                let words: Vec<_> = played.messages[0].content.split([' ', '\n']).collect();
                assert_eq!(words.len(), FIELDS.len(), "{words:?}");
                total += played.reward;
            }
            assert!(total / 10.0 > 0.7, "level {level}, stage {stage}, {}: {total}", role.id);
        }
    }
}

#[test]
fn the_expert_has_no_reply_to_what_it_cannot_read() {
    let config = Config::default();
    let (_, opening) = Episode::reset(&config, &Task::new("1", ""), 0).unwrap();
    let opening = opening.prompt.request();
    let damaged = [("Events", "News"), ("topic=", "é="), ("Metrics: ", "Metrics: a 1/2, "), ("tension ", "tension x")];
    for prompt in damaged.map(|(text, damage)| opening.replace(text, damage)).into_iter().chain([String::new()]) {
        assert_eq!(Episode::demonstrate(&config, &Task::new("1", prompt.as_str()), &[], 0), Ok(None), "{prompt}");
    }
}
