//! `cargo test` builds the examples. With `--test embedding`, add `--examples`.

use std::process::Command;

use crate::support::{TINY_MODEL, jsonl};

/// The lines that it printed. The library must add none, on either stream.
fn run(example: &str, arguments: &[&str]) -> Vec<String> {
    let path = std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples").join(example);
    let output = Command::new(path).args(arguments).output().expect("build the examples");
    assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""));
    String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
}

#[test]
fn train() {
    let out = tempfile::tempdir().unwrap();
    let lines = run("train", &[TINY_MODEL, out.path().to_str().unwrap()]);
    let starts: Vec<_> = lines.iter().map(|line| line.split(" -").next().unwrap()).collect();
    assert_eq!(starts, ["step 1: reward", "step 2: reward", "step 3: reward", "made 3 steps"]);
    assert!(out.path().join("adapter/adapter_model.safetensors").is_file());
}

#[test]
fn sample() {
    let lines = run("sample", &[TINY_MODEL]);
    let starts: Vec<_> = lines.iter().map(|line| line.split_once(" \"").unwrap().0).collect();
    assert_eq!(starts, ["Name a colour.", "Name a river."]);
}

#[test]
fn score() {
    assert_eq!(run("score", &[]), ["#### 42: Some(0.75)", "#### 41: Some(-0.25)"]);
}

#[test]
fn environment() {
    let out = tempfile::tempdir().unwrap();
    let lines = run("environment", &[TINY_MODEL, out.path().to_str().unwrap(), "2"]);
    assert_eq!(lines, ["held-out return before: 0.00", "held-out return after: 0.00"]);
    let last = jsonl(&out.path().join("metrics.jsonl")).pop().unwrap();
    assert_eq!((last["step"].as_u64(), last["plugins/order/turns"].as_f64()), (Some(2), Some(2.0)));
}
