//! `engine score -`, driven a line at a time as a trainer does.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{PROBE, Project, column};

struct Stream {
    project: Project,
    engine: Child,
    answers: Option<BufReader<ChildStdout>>,
}

impl Stream {
    /// With the probe as `rewards/probe.wasm`, and these lines as its table.
    fn start(settings: &str) -> Self {
        let project = Project::empty();
        project.write("rewards/probe.wasm", fs::read(PROBE).expect("run scripts/build-guests"));
        project.write("engine.toml", format!("swap_wait = '60s'\n[plugins.probe]\ntimeout = '60s'\n{settings}"));
        let mut engine = Command::new(env!("CARGO_BIN_EXE_engine"))
            .args(["score", "-", "--plugins", "rewards"])
            .current_dir(project.path(""))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(project.path("stderr")).unwrap())
            .spawn()
            .unwrap();
        Self { answers: engine.stdout.take().map(BufReader::new), engine, project }
    }

    fn send(&mut self, bytes: &[u8]) {
        self.engine.stdin.as_mut().unwrap().write_all(&[bytes, b"\n"].concat()).unwrap();
    }

    fn receive(&mut self) -> Value {
        let mut line = String::new();
        self.answers.as_mut().unwrap().read_line(&mut line).unwrap();
        line.parse().unwrap_or_else(|_| panic!("no answer: {}", self.stderr()))
    }

    fn ask(&mut self, request: &Value) -> Value {
        self.send(request.to_string().as_bytes());
        self.receive()
    }

    /// Sends the replies as one batch, of one task.
    fn group(&mut self, replies: &[&str]) -> Vec<Value> {
        let rows = replies.iter().map(|reply| json!({"completion": reply, "answer": "4"}));
        serde_json::from_value(self.ask(&rows.collect())).unwrap()
    }

    fn training_rewards(&mut self, replies: &[&str]) -> Vec<f64> {
        let rewards = column(&self.group(replies), "/training_reward");
        rewards.iter().map(|reward| (reward.as_f64().unwrap() * 1e6).round() / 1e6).collect()
    }

    fn stderr(&self) -> String {
        self.project.read("stderr")
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.engine.kill();
        let _ = self.engine.wait();
    }
}

#[test]
fn each_line_is_answered_before_the_next_and_a_bad_one_ends_nothing() {
    let mut stream = Stream::start("weight = 2");
    let plugins = json!({"probe": {"value": 1.0, "metrics": {}, "note": null, "error": null, "log": [
        {"level": "info", "text": "line 0"}
    ]}});
    let answer = stream.ask(&json!({"completion": "log 1"}));
    assert_eq!(answer, json!({"reward": 2.0, "training_reward": 2.0, "plugins": plugins}));

    for (line, words) in [
        (&b"{\"completion\": "[..], "line 2: this is not JSON"),
        (b"\n{\"completion\": \"\xff\"}", "line 4: this is not JSON"),
        (b"7", "not an object"),
        (b"{\"reply\": \"x\"}", "no `completion`"),
        (b"{\"completion\": \"x\", \"completion_ids\": -1}", "`completion_ids` must be"),
    ] {
        stream.send(line);
        let answer = stream.receive();
        assert!(answer["error"].as_str().unwrap().contains(words) && answer.get("reward").is_none(), "{answer}");
    }
    let answers = stream.ask(&json!([{"completion": "value 1"}, {"completion": 5}, {"completion": "skip"}]));
    assert_eq!([&answers[0]["reward"], &answers[2]["training_reward"]], [&json!(2.0), &Value::Null]);
    assert!(answers[1]["error"].as_str().unwrap().contains("line 8, row 2"), "{answers}");
    assert_eq!(stream.ask(&json!([])), json!([]));

    (0..200).for_each(|value| stream.send(json!({"completion": format!("value {value}")}).to_string().as_bytes()));
    drop(stream.engine.stdin.take());
    assert!((0..200).all(|value| stream.receive()["reward"] == f64::from(2 * value)));
    assert!(stream.engine.wait().unwrap().success());
}

#[test]
fn a_batch_has_groups_and_token_counts() {
    let mut stream = Stream::start("config.groupwise = true");
    let row = |answer: u8, ids: Value| json!({"completion": "echo", "answer": answer, "completion_ids": ids});
    let answers = stream.ask(&json!([row(1, json!([7, 8, 9])), row(1, json!(5)), row(2, Value::Null)]));
    let answers = answers.as_array().unwrap();
    assert_eq!(column(answers, "/plugins/probe/metrics/group"), [2.0, 2.0, 1.0]);
    let notes = column(answers, "/plugins/probe/note");
    let echoes = Vec::from_iter(notes.iter().map(|note| note.as_str().unwrap().parse::<Value>().unwrap()));
    assert_eq!(column(&echoes, "/tokens"), [3, 5, 0]);
}

#[test]
fn a_failure_ranks_below_every_known_score_even_when_it_comes_alone() {
    let mut stream = Stream::start("");
    assert_eq!(stream.training_rewards(&["panic now"]), [-0.1]);
    assert_eq!(stream.training_rewards(&["value 1", "value 0", "value NaN"]), [1.0, 0.0, -0.1]);
    assert_eq!(stream.training_rewards(&["fail", "value -9"]), [-10.0, -9.0]);
    assert_eq!(stream.training_rewards(&["value 1", "broken-task"]), [-10.0, -10.0]);
    assert_eq!(column(&stream.group(&["panic again"]), "/reward"), [Value::Null]);
    let stderr = stream.stderr();
    assert!(stderr.matches("(trap). Such a call").count() == 1 && stderr.contains("plugins.probe.range"), "{stderr}");
}

#[test]
fn on_failure_says_what_a_failure_is_worth() {
    for (settings, expected) in [
        ("weight = -2", [-2.0, 0.0, -2.2]),
        ("range = [-4, 6]", [1.0, 0.0, -5.0]),
        ("on_failure = 'skip'", [1.0, 0.0, 0.5]),
        ("on_failure = -3", [1.0, 0.0, -3.0]),
    ] {
        assert_eq!(Stream::start(settings).training_rewards(&["value 1", "value 0", "fail"]), expected, "{settings}");
    }
    let mut stream = Stream::start("on_failure = 'stop'");
    assert!(stream.group(&["value 1"])[0].get("stop").is_none());
    assert!(stream.group(&["fail"])[0]["stop"].as_str().unwrap().contains("on_failure"));
}

#[test]
fn a_plugin_that_only_fails_is_a_reason_to_stop_unless_it_still_scores_what_it_did() {
    let stops = |stream: &mut Stream| [(); 4].map(|()| stream.group(&["fail"])[0].get("stop").is_some());
    let mut stream = Stream::start("");
    assert_eq!(stops(&mut stream), [false, false, true, true]);
    stream.group(&["value 1"]);
    assert_eq!(stops(&mut stream), [false; 4]);

    let mut stream = Stream::start("");
    let first_stop = (1..200).find(|_| stream.ask(&json!({"completion": "fail"})).get("stop").is_some());
    assert_eq!(first_stop, Some(3 * 32));
}

#[test]
fn a_changed_plugin_is_swapped_in_and_a_bad_one_is_not() {
    let mut stream = Stream::start("");
    let reward = |stream: &mut Stream| stream.group(&["value 4"])[0]["reward"].clone();
    assert_eq!(reward(&mut stream), 4.0);

    stream.project.write("rewards/probe.wasm", "no component");
    assert_eq!(reward(&mut stream), 4.0);
    assert!(stream.stderr().contains("warning: keeping the old version"), "{}", stream.stderr());

    stream.project.write("rewards/probe.wasm", rollout_engine::builtin_plugin("answer").unwrap());
    assert_eq!(reward(&mut stream), 1.0);
    assert!(stream.stderr().contains("the plugin `probe` is swapped from version"), "{}", stream.stderr());

    stream.project.configure("weight = 3");
    assert_eq!(reward(&mut stream), 3.0);
}

#[test]
fn a_version_that_loads_and_then_fails_is_refused() {
    let mut stream = Stream::start("");
    stream.group(&["value 4"]);
    stream.project.configure("config.always = 'panic now'");
    assert_eq!(stream.training_rewards(&["value 4"]), [4.0]);
    assert!(stream.stderr().contains("recent rollouts"), "{}", stream.stderr());
}

#[test]
fn a_plugin_that_applies_to_nothing_is_warned_of_once() {
    let mut stream = Stream::start("");
    for _ in 0..2 {
        stream.ask(&json!([{"completion": "answer 4", "solution": "4"}]));
    }
    let stderr = stream.stderr();
    assert!(stderr.matches("applied to none").count() == 1 && stderr.contains(r#"have ["solution"]"#), "{stderr}");
}

#[test]
fn it_ends_in_the_middle_of_a_call_when_its_reader_is_gone() {
    let mut stream = Stream::start("");
    stream.group(&["value 1"]);
    stream.send(br#"{"completion": "loop"}"#);
    stream.answers = None;
    let began = Instant::now();
    assert!(stream.engine.wait().unwrap().success() && began.elapsed() < Duration::from_secs(30));
}
