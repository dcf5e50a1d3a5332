//! `engine play`, against the quiz: 1 for a file's content, and 0.5 for any ending.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use assert_cmd::Command;
use serde_json::{Value, json};

use crate::support::{PROBE, Project, column};

const QUIZ: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/guests/quiz.wasm");

pub fn quiz() -> Project {
    let project = Project::empty();
    project.write("quiz.wasm", fs::read(QUIZ).expect("run scripts/build-guests"));
    project.write("answers/a", "apple");
    project.write("answers/b", "two\nlines");
    let settings = r#"plugins.quiz = { files = "answers", models = true, timeout = "60s" }"#;
    project.write("engine.toml", format!("plugin_paths = [\"quiz.wasm\"]\n{settings}"));
    project
}

pub fn read_call(path: &str) -> Value {
    let function = json!({"name": "read", "arguments": {"path": path}});
    json!({"message": "", "tool_calls": [{"type": "function", "function": function}]})
}

fn rows(project: &Project, flags: &str) -> Vec<Value> {
    project.succeeds(&format!("play --json {flags}")).stdout.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn standard_input_gives_calls_and_replies_of_several_lines() {
    let project = quiz();
    let mut command = Command::new(env!("CARGO_BIN_EXE_engine"));
    command.current_dir(project.path("")).args(["play", "--index", "1"]);
    let played = command.write_stdin("\x1b[2J\n/call read {\"path\": \"b\"}\ntwo\\\nlines\n").assert().success();
    let shown = String::from_utf8(played.get_output().stdout.clone()).unwrap();
    for part in ["[user] What is in b?", "\\u{1b}[2J", "fresh context", "reads 1", "[tool] two\n  lines"] {
        assert!(shown.contains(part), "{part} in: {shown}");
    }
    assert!(shown.ends_with("return 1.5, turns 3, stop reason stop\n"), "{shown}");
}

#[test]
fn a_file_of_replies_is_played_until_it_or_the_turns_run_out() {
    let project = quiz();
    project.write("all.jsonl", format!("{}\n\n\"pear\"\n\"apple\"\n", read_call("a")));
    let played = rows(&project, "--index 0 --replies all.jsonl");
    assert_eq!(column(&played[..4], "/reward"), [json!(null), json!(0.0), json!(0.0), json!(1.5)]);
    assert_eq!(played[1]["observation"]["prompt"], "apple");

    project.write("one.txt", "pear\n");
    for (flags, turns) in [("all.jsonl --set max_turns=2", 2), ("one.txt", 1)] {
        let state = rows(&project, &format!("--index 0 --replies {flags}")).pop().unwrap();
        assert_eq!((&state["step_count"], &state["total_reward"]), (&json!(turns), &json!(0.5)));
        assert_eq!(state["stop_reason"], "turns");
    }
}

#[test]
fn bad_input_and_a_failing_plugin_are_told_apart() {
    let project = quiz();
    project.write("bad.jsonl", "\"fine\"\n{\"text\": \"a\"}\n");
    project.refuses("play --replies bad.jsonl", &["bad.jsonl", "line 2", "`text`"]);
    project.write("bad.txt", "/call read path\n");
    project.refuses("play --replies bad.txt", &["line 1", "/call NAME"]);
    project.refuses("play --index 2", &["index 2", "2 train tasks"]);
    project.refuses("play --env other", &["other", "quiz"]);
    project.refuses(&format!("play --plugins {PROBE}"), &["none of the plugins is an environment"]);

    project.write("missing.jsonl", read_call("missing").to_string());
    let failed = project.exits("play --replies missing.jsonl", 1);
    assert!(failed.stderr.contains("`quiz` failed") && !failed.stdout.contains("return"), "{}", failed.stderr);
}

#[test]
fn rows_are_the_tasks_as_in_a_run() {
    let project = quiz();
    project.write("rows.jsonl", r#"{"Question": "Which tide?"}"#);
    project.write("test.jsonl", r#"{"question": "Which port?"}"#);
    project.write("none.txt", "");
    // The quiz finds a task's answer by its id.
    project.write("answers/rows.jsonl:1", "high");
    project.write("answers/test.jsonl:1", "Wick");
    project.configure("data = 'rows.jsonl'\neval_data = 'test.jsonl'\nprompt_template = 'Ask: {{ question }}'");
    for (split, asked) in [("train", "Ask: Which tide?"), ("eval", "Ask: Which port?")] {
        assert_eq!(rows(&project, &format!("--split {split} --replies none.txt"))[0]["observation"]["prompt"], asked);
    }
    project.refuses("play --index 1", &["1 train tasks"]);
}

/// Stopped when it is dropped.
struct Served(Child);

impl Drop for Served {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn a_server_is_played_with_no_plugin() {
    let served = quiz();
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_engine"));
    command.args(["serve", "--port", "0"]).current_dir(served.path("")).stdout(Stdio::piped());
    let mut server = Served(command.spawn().unwrap());
    let url = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();

    let project = Project::empty();
    project.write("replies.txt", "pear\napple\n");
    let played = rows(&project, &format!("--env {url} --seed 0 --replies replies.txt"));
    assert_eq!(played[0]["observation"]["prompt"], "What is in a?");
    assert_eq!(column(&played[..3], "/reward"), [json!(null), json!(0.0), json!(1.5)]);
    project.refuses(&format!("serve --port 0 --env {url}"), &["a server already"]);
}
