//! `engine plugin`, where it needs no toolchain.

use std::fs;

use assert_cmd::Command;

use crate::support::Project;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// A project that holds copies of these files of the repository.
fn project_with(files: &[&str]) -> Project {
    let project = Project::empty();
    for file in files {
        project.write(file.rsplit('/').next().unwrap(), fs::read(format!("{ROOT}/{file}")).expect(file));
    }
    project.write("engine.toml", "[plugins]\nvowels.timeout = '60s'\nprobe.timeout = '60s'\nquiz.timeout = '60s'");
    project
}

/// The bytes are the committed ones, never rebuilt here: they stand for every plugin that is already out there.
#[test]
fn the_plugin_in_c_still_loads_and_gives_its_scores() {
    let project = project_with(&["tests/fixtures/c-plugin/vowels.wasm", "tests/fixtures/c-plugin/cases.jsonl"]);
    let output = project.succeeds("plugin test vowels.wasm");
    assert!(output.stdout.ends_with("11 passed, 0 failed\n") && output.stderr.contains("line 1: debug: banana"));

    project.write("words/first.txt", "#tree");
    let granted = r#"{"completion": "files", "expect": {"value": 0.5, "note": "tree"}}
                     {"completion": "judge", "expect": {"error": "unavailable"}}"#;
    project.write("granted.jsonl", granted);
    let grants = "--set plugins.vowels.files=words --set plugins.vowels.models=true";
    project.succeeds(&format!("plugin test vowels.wasm --cases granted.jsonl {grants}"));
}

#[test]
fn the_rust_sdk_reaches_all_of_the_contract() {
    let project = project_with(&["target/guests/quiz.wasm"]);
    project.write("answers/tree", "oak");
    let task = r#""task": {"plugin": "quiz", "split": "eval", "index": 0}"#;
    let read = |path: &str| {
        let call = serde_json::json!({"id": "7", "function": {"name": "read", "arguments": {"path": path}}});
        serde_json::json!({"role": "assistant", "content": "", "tool_calls": [call]})
    };
    let episode = r#"{
        "opening": {"prompt": "What is in tree?", "tools": [{"function": {"name": "read"}}]},
        "turns": [
            {"messages": [{"role": "tool", "content": "oak", "tool_call_id": "7"}], "metrics": {"reads": 1}},
            {"messages": ["Again."], "fresh_context": true},
            {"done": true}
        ],
        "outcome": {"state": {"stop_reason": "stop"}},
        "return": 1.5
    }"#;
    let mut cases = vec![
        format!(r#"{{{task}, "replies": [{}, "elm", "oak"], "expect": {}}}"#, read("tree"), episode.replace('\n', "")),
        format!(r#"{{{task}, "replies": [{}], "expect": {{"error": "denied"}}}}"#, read("../engine.toml")),
        r#"{"completion": "one", "expect": 1}"#.into(),
        r#"{"completion": "two", "expect": 2}"#.into(),
    ];
    let ask = |(model, expect)| format!(r#"{{"completion": "{model}", "expect": {expect}}}"#);
    cases.extend([("embed", "3"), ("entail", "4"), ("judge", r#"{"error": "unavailable"}"#)].map(ask));
    project.write("cases.jsonl", cases.join("\n"));

    project.refuses("plugin test quiz.wasm", &["files"]);
    let output =
        project.succeeds("plugin test quiz.wasm --set plugins.quiz.files=answers --set plugins.quiz.models=true");
    assert!(output.stdout.ends_with("7 passed, 0 failed\n") && output.stderr.contains("info: scoring two"));
}

#[test]
fn inspect_needs_no_grant_and_no_valid_config() {
    let project = project_with(&["target/guests/quiz.wasm"]);
    let shown = project.succeeds("plugin inspect quiz.wasm").stdout;
    for part in ["needs     files, models", "reward, reusable, environment, tasks", "rollout:plugin/environment@0.1.0"]
    {
        assert!(shown.contains(part), "{part} in {shown}");
    }
    let fingerprint = fs::read_to_string(format!("{ROOT}/engine/core/builtin/format.sha256")).unwrap();
    let output = project.succeeds("plugin inspect builtin:format --set plugins.format.config.nonsense=1");
    assert!(
        output.stdout.contains(fingerprint.split_whitespace().last().unwrap()) && output.stderr.contains("nonsense")
    );
}

#[test]
fn a_failed_case_is_explained_and_the_others_still_run() {
    let project = project_with(&["target/guests/probe.wasm"]);
    let cases = r#"{"completion": "value 0.5", "expect": 1}
                   {"completion": "fail first\nok     \u001b[2J", "expect": null}
                   {"completion": "panic here", "expect": {"error": {"kind": "trap", "message": "here"}}}"#;
    project.write("cases.jsonl", cases);
    let expected = r#"FAILED cases.jsonl:1
    value: expected 1, got 0.5
FAILED cases.jsonl:2
    expected no failure, got "plugin"
    plugin: first
    ok     \u{1b}[2J
ok     cases.jsonl:3
1 passed, 2 failed
"#;
    assert_eq!(project.exits("plugin test probe.wasm", 1).stdout, expected);
}

#[test]
fn neighbours_with_one_task_are_a_group_whatever_they_expect() {
    let project = project_with(&["target/guests/probe.wasm"]);
    let cases = r#"{"prompt": "a", "completion": "value 1", "expect": {"value": 1, "metrics": {"group": 2}}}
                   {"prompt": "a", "completion": "value 2", "expect": {"value": 2, "metrics": {"group": 2}}}
                   {"prompt": "b", "completion": "value 3", "expect": {"metrics": {"group": 1}}}"#;
    project.write("cases.jsonl", cases);
    project.succeeds("plugin test probe.wasm --set plugins.probe.config.groupwise=true");
    project.exits("plugin test probe.wasm", 1);
}

#[test]
fn cases_that_could_not_fail_are_refused() {
    let project = project_with(&["tests/fixtures/c-plugin/vowels.wasm"]);
    project.refuses("plugin test vowels.wasm", &["cases.jsonl", "--cases"]);
    for (cases, words) in [
        ("\n", "has no cases"),
        (r#"{"completion": "a"}"#, "line 1: this case expects nothing"),
        (r#"{"completion": "a", "expect": {"valeu": 1}}"#, "unknown key \"valeu\""),
        (r#"{"replies": "a", "expect": 1}"#, "needs `replies`"),
        (r#"{"replies": [], "seed": -1, "expect": 1}"#, "`seed` must be"),
    ] {
        project.write("cases.jsonl", cases);
        project.refuses("plugin test vowels.wasm", &[words]);
    }
    project.write("cases.jsonl", r#"{"replies": ["bye", "more"], "expect": {"outcome": {"reward": 0}}}"#);
    assert!(project.exits("plugin test vowels.wasm", 1).stdout.contains("ended after 1 of the 2 replies"));
}

#[test]
fn new_overwrites_nothing() {
    let project = Project::empty();
    project.write("mine/src/lib.rs", "// mine");
    project.refuses("plugin new mine --lang rust", &["src/lib.rs already exists"]);
    assert_eq!(project.read("mine/src/lib.rs"), "// mine");
    assert_eq!(fs::read_dir(project.path("mine")).unwrap().count(), 1);
    project.refuses("plugin new mine/src/lib.rs --lang js", &["lib.rs already exists"]);

    project.succeeds("plugin new Fresh.One --lang rust");
    project.succeeds("plugin new Fresh.One --lang rust");
    assert!(project.read("Fresh.One/Cargo.toml").contains("name = \"fresh-one\""));
    assert!(project.read("Fresh.One/.gitignore").contains("fresh-one.wasm"));
}

#[test]
fn a_failed_build_leaves_the_old_component() {
    let project = project_with(&["tests/fixtures/c-plugin/vowels.wasm"]);
    project.succeeds("plugin build vowels.wasm --out rewards/kept.wasm");
    project.write("text.wasm", "no module");
    project.refuses("plugin build text.wasm --out rewards/kept.wasm", &["not WebAssembly"]);
    project.refuses("plugin build vowels.wasm --out engine.toml", &["must name a .wasm file"]);
    project.refuses("plugin build rewards", &["Cargo.toml", "engine plugin new"]);
    assert!(fs::read(project.path("rewards/kept.wasm")).unwrap() == fs::read(project.path("vowels.wasm")).unwrap());
    assert_eq!(fs::read_dir(project.path("rewards")).unwrap().count(), 1);
}

#[test]
fn a_missing_toolchain_is_named_with_the_command_that_installs_it() {
    let project = Project::empty();
    let build = |language: &str| {
        project.succeeds(&format!("plugin new {language} --lang {language}"));
        let mut command = Command::new(env!("CARGO_BIN_EXE_engine"));
        command.args(["plugin", "build", language]).current_dir(project.path("")).env("PATH", project.path("bin"));
        String::from_utf8(command.assert().code(1).get_output().stderr.clone()).unwrap()
    };
    for (language, install) in
        [("rust", "sh.rustup.rs"), ("js", "conda-forge nodejs"), ("python", "conda-forge python")]
    {
        assert!(build(language).contains(install), "{language}");
    }
    // It prints its arguments, which name no folder: a rustc without the target.
    fs::create_dir(project.path("bin")).unwrap();
    std::os::unix::fs::symlink("/bin/echo", project.path("bin/rustc")).unwrap();
    assert!(build("rust").contains("rustup target add wasm32-unknown-unknown"));
}
