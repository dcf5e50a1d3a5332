use rollout_plugin::testing::play_blind_expert;
use rollout_plugin::{Environment, FailureKind, FakeHost, Split, Task, Value, json};

use super::{VALID, config, play, tasks};
use crate::episode::Episode;
use crate::settings::Config;

/// Eleven events, two hours apart.
fn replay() -> Value {
    let event = |index: usize| {
        json!({
            "event_id": format!("e{index}"), "timestamp": format!("2031-05-04T{:02}:00:00Z", 2 * index),
            "topic": format!("Topic {index}"), "region": "north", "actors": ["us", format!("Party {index}")],
            "targets": [], "severity": "high", "summary": "secret", "public_summary": format!("News\n{index}"),
            "source_type": "wire", "confirmed": true, "tags": [],
            "impact": {"tension_delta": 3, "actor_metric_deltas": {"gulf": {"investor_confidence": -13}}},
        })
    };
    let events: Vec<_> = (0..11).map(event).collect();
    json!({"replay_id": "r", "name": "secret", "description": "secret", "training_agent": "gulf", "events": events})
}

fn grant(replay: &Value) -> FakeHost {
    FakeHost::new().with_file("r.json", replay.to_string()).with_file("README.md", "not a replay")
}

fn at(start: usize) -> Task {
    Task::new("1", "").with_column("replay_id", "r").with_column("replay_start_index", start)
}

#[test]
fn a_replay_is_played_and_scored() {
    let _host = grant(&replay());
    let run = |actor| {
        let prediction = json!({"topic": "topic 6", "predicted_actor": actor, "predicted_target": null,
            "time_horizon_turns": 1, "expected_severity": "high", "confidence": 1});
        play(&config(json!({"max_turns": 1})), &at(5), |_| json!({"prediction": prediction}).to_string())
    };
    let played = run("Party 6");
    assert!((played.outcome.metric("forecast").unwrap() - 1.0).abs() < 1e-9);
    for text in ["advise gulf", "120 minutes", "| News 5", "tension 53", "investor_confidence 60/82", "topic_0"] {
        assert!(played.shown.contains(text), "{text} is not in {}", played.shown);
    }
    assert!(!played.shown.contains("secret"));
    assert_eq!(run("us").outcome.metric("actor"), Some(0.0), "it acts in every event");
}

#[test]
fn the_expert_gives_valid_replies_from_a_replays_first_event_on() {
    let _host = grant(&replay());
    for start in 0..10 {
        let played = play_blind_expert::<Episode>(&Config::default(), &at(start), 0).unwrap().unwrap();
        assert_eq!(played.outcome.metric("valid"), Some(1.0), "{:?}", played.messages);
    }
}

#[test]
fn nothing_shown_depends_on_the_future() {
    let shown = |replay: &Value| {
        let _host = grant(replay);
        play(&config(json!({"stage": 3})), &at(2), |_| VALID.into()).shown
    };
    let from = |first: usize| {
        let mut replay = replay();
        replay["events"].as_array_mut().unwrap()[first..].fill(json!({
            "timestamp": "2040-01-01", "topic": "other", "actors": ["other"], "severity": "low", "summary": "other",
        }));
        replay
    };
    assert_eq!(shown(&from(5)), shown(&replay()));
    assert_ne!(shown(&from(4)), shown(&replay()));
}

#[test]
fn training_never_reaches_the_held_out_events() {
    let _host = grant(&replay());
    let config = Config::default();
    let turns = |split| {
        let tasks = tasks(&config, split, Episode::task_count(&config, split).unwrap());
        tasks.iter().map(|task| play(&config, task, |_| VALID.into()).turns).collect::<Vec<_>>()
    };
    assert_eq!((turns(Split::Train), turns(Split::Eval)), (vec![3, 3, 3, 3, 3, 3, 2, 1], vec![2, 1]));
    assert_eq!(Episode::reset(&config, &at(10), 0).err().unwrap().kind, FailureKind::Task);
}

#[test]
fn a_broken_replay_names_its_file_and_its_fault() {
    let faults = [
        ("/events/3/severity", json!("huge"), "events[3]: `severity`"),
        ("/events/3/timestamp", json!("noon"), "events[3]: `timestamp`"),
        ("/events/3/timestamp", json!("2031-05-04T06:00:00+05:00"), "events[3] is earlier"),
        ("/events/3", json!({}), "missing field `timestamp`"),
        ("/events", json!([]), "two events"),
        ("/training_agent", json!("king"), "`training_agent`"),
    ];
    for (pointer, value, cause) in faults {
        let mut replay = replay();
        *replay.pointer_mut(pointer).unwrap() = value;
        let _host = grant(&replay);
        let failure = Episode::task_count(&Config::default(), Split::Train).unwrap_err();
        assert!(failure.message.contains("r.json") && failure.message.contains(cause), "{failure}");
    }
    let _host = FakeHost::new().with_file("notes.txt", "");
    assert_eq!(Episode::task_count(&Config::default(), Split::Train).unwrap_err().kind, FailureKind::Config);
}

#[test]
fn the_replay_id_column_overrides_the_setting() {
    let mut other = replay();
    (other["replay_id"], other["training_agent"]) = (json!("other"), json!("us"));
    let _host = grant(&replay()).with_file("other.json", other.to_string());
    let config = config(json!({"replay_id": "other"}));
    let shown = |task: &Task| play(&config, task, |_| VALID.into()).shown;
    assert!(shown(&at(0)).contains("advise gulf"));
    assert!(shown(&Task::new("1", "")).contains("advise us"));
    assert_eq!(Episode::task_count(&config, Split::Train).unwrap(), 8);
}

#[test]
fn a_timestamp_may_have_a_space_and_no_seconds() {
    let seconds = |timestamp: &str| {
        let mut replay = replay();
        replay["events"][4]["timestamp"] = json!(timestamp);
        let _host = grant(&replay);
        crate::replay::Replay::read("r.json").unwrap().events[4].seconds
    };
    for time in ["T09:00Z", " 09:00:00", "T09:00", " 11:00+02:00", "T04:00:00.250-05:00"] {
        assert_eq!(seconds(&format!("2031-05-04{time}")), seconds("2031-05-04T09:00:00Z"), "{time}");
    }
}
