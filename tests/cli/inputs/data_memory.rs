//! Data takes a small multiple of its file's size. As trees of JSON values, these files would take 15 to 35 times that.

use std::fs;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Project, TINY_MODEL};

const RUN: &str = "run --fresh --data";
const SCORE: &str = "score";
const MOST_TIMES_THE_FILE: usize = 8;

/// In bytes. It is the kernel's high-water mark, as last seen before the command ended.
fn peak(project: &Project, line: &str) -> usize {
    let mut command = Command::new(env!("CARGO_BIN_EXE_engine"));
    command.args(line.split_whitespace()).current_dir(project.path("")).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    let mut kibibytes = 0;
    while child.try_wait().unwrap().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let mark = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")?.trim().parse().ok());
        kibibytes = kibibytes.max(mark.unwrap_or(0));
        sleep(Duration::from_millis(2));
    }
    assert!(child.wait().unwrap().success() && kibibytes > 0, "{line}");
    kibibytes << 10
}

fn row(number: usize, cases: usize) -> Value {
    let cases = Vec::from_iter((0..cases).map(|case| json!({"in": [case, number % 7], "out": {"v": case}})));
    json!({"prompt": format!("What is {number} plus 1?"), "completion": "1", "answer": number + 1, "cases": cases})
}

/// Compares the command on these rows with the same on a few small ones.
#[track_caller]
fn takes_little(command: &str, rows: usize, cases: usize) {
    let project = Project::empty();
    let settings =
        "plugin_paths = ['builtin:answer']\nmax_steps = 1\nmax_completion_length = 4\neval_tasks = 2\nthreads = 2";
    project.write("engine.toml", format!("model = {TINY_MODEL:?}\n{settings}"));
    let text = |rows, cases| String::from_iter((0..rows).map(|number| format!("{}\n", row(number, cases))));
    let large = text(rows, cases);
    project.write("large.jsonl", &large);
    project.write("small.jsonl", text(300, 1));
    let without_data = peak(&project, &format!("{command} small.jsonl"));
    let added = peak(&project, &format!("{command} large.jsonl")).saturating_sub(without_data);
    assert!(added < MOST_TIMES_THE_FILE * large.len(), "a file of {} bytes added {added}", large.len());
}

#[test]
fn a_run_on_large_rows_with_nested_columns() {
    takes_little(RUN, 200, 1500);
}

#[test]
fn a_run_on_many_short_rows() {
    takes_little(RUN, 100_000, 0);
}

#[test]
fn scoring_large_rows_with_nested_columns() {
    takes_little(SCORE, 300, 2000);
}
