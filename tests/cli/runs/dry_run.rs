//! `engine run --dry-run`.

use std::fs;

use crate::support::{Project, TINY_MODEL};

/// The means in a row of the table: for the empty reply, the echo and the constant.
fn row<'a>(table: &'a str, name: &str) -> Vec<&'a str> {
    let line = table.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_else(|| panic!("{name} in {table}"));
    line.split("  ").filter_map(|cell| cell.split_whitespace().next()).collect()
}

#[test]
fn it_needs_no_weights_and_writes_nothing() {
    let project = Project::tiny();
    for file in fs::read_dir(TINY_MODEL).unwrap().map(Result::unwrap).filter(|file| file.path().is_file()) {
        let name = file.file_name().into_string().unwrap();
        if !name.contains("safetensors") {
            project.write(&format!("bare/{name}"), fs::read(file.path()).unwrap());
        }
    }
    project.write("rows.jsonl", r#"{"prompt": "ab", "answer": 1}"#);
    let output = project.succeeds("run --dry-run --model bare --data rows.jsonl --set max_completion_length=32");
    assert_eq!(row(&output.stdout, "reward"), ["0.000", "0.500", "0.062"]);
    assert!(output.stderr.contains("memory: about"), "{}", output.stderr);
    assert!(output.stderr.contains("the prompt echoed scores well: 0.500"), "{}", output.stderr);
    assert_eq!(output.stderr.matches("scores well").count(), 1);
    assert!(!project.path("runs").exists());
}

#[test]
fn a_sound_reward_gets_no_warning() {
    let output = Project::tiny().succeeds("run --dry-run --set plugins.probe.config.groupwise=true");
    assert!(!output.stderr.contains("warning"), "{}", output.stderr);
    assert_eq!(row(&output.stdout, "probe/group"), ["4.000"; 3]);
}

#[test]
fn it_plays_an_environment_to_the_hosts_limit() {
    let output = Project::counting("").succeeds("run --dry-run --set max_turns=3 --set max_completion_length=32");
    assert_eq!(row(&output.stdout, "counter/turns"), ["3.000"; 3]);
    assert_eq!(row(&output.stdout, "reward"), ["0.000", "0.000", "3.062"]);
    assert!(output.stderr.contains("a constant reply scores well"), "{}", output.stderr);
}

#[test]
fn it_finds_bad_data_a_bad_grant_and_a_failing_plugin() {
    let project = Project::tiny();
    project.write("rows.jsonl", "{\"prompt\": \"a\"}\n{\"question\": \"b\"}");
    project.refuses("run --dry-run --data rows.jsonl", &["rows.jsonl", "question"]);
    project.refuses("run --dry-run --set plugins.probe.files=gone", &["gone"]);
    project.write("taken/adapter", "mine");
    project.refuses("run --dry-run --out taken", &["taken", "adapter"]);
    let stderr = project.exits("run --dry-run --set plugins.probe.config.always=fail", 1).stderr;
    assert!(stderr.contains("`probe` gave failures and no score"), "{stderr}");
    let stderr = Project::counting("").exits("run --dry-run --set max_episode_tokens=2", 1).stderr;
    assert!(stderr.contains("leaves no room for a reply"), "{stderr}");
}

#[test]
fn it_refuses_settings_that_would_spoil_a_resume() {
    let project = Project::tiny();
    project.succeeds("run --out r");
    let summary = project.read("r/summary.json");
    project.refuses("run --dry-run --out r --set seed=1", &["`seed`"]);
    project.succeeds("run --dry-run --out r --set seed=1 --fresh");
    assert_eq!(project.read("r/summary.json"), summary);
}

#[test]
fn doubtful_data_gets_a_warning_and_too_few_steps_a_refusal() {
    let project = Project::tiny();
    project.write("d.csv", "prompt,answer\na,7\nb,\nc,\n");
    let said = project.succeeds("run --dry-run --plugins builtin:answer --data d.csv --set eval_data=d.csv").stderr;
    assert!(
        said.contains("2 of 3 training rows") && said.contains("d.csv:3") && said.contains("`eval_share` divides them"),
        "{said}"
    );
    project.succeeds("run --out r");
    project.refuses("run --out r --steps 1 --dry-run", &["has made 2 steps"]);
}
