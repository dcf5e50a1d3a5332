//! An author's way from `engine plugin new` to a training run, in each language, outside the repository.
//! These tests use the toolchains that `scripts/setup` installs, and build each template once.

use std::{fs, thread};

use assert_cmd::Command;
use rollout_sandbox::{Prompt, Task};
use serde_json::{Value, json};

use super::experts;
use crate::support::{Project, TINY_MODEL, column};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const LANGUAGES: [&str; 3] = ["rust", "js", "python"];

/// Runs a shell command in a folder of the project, and gives all that it printed.
#[track_caller]
fn shell(project: &Project, folder: &str, line: &str, status: i32) -> String {
    let script = format!(r#"source "$1/scripts/env" && use_plugin_tools && engine=$2 && {line} 2>&1"#);
    let mut command = Command::new("bash");
    command.args(["-c", &script, "bash", ROOT, env!("CARGO_BIN_EXE_engine")]).current_dir(project.path(folder));
    String::from_utf8(command.assert().code(status).get_output().stdout.clone()).unwrap()
}

/// Scaffolds a plugin, and passes its unit tests and its cases.
fn author(project: &Project, name: &str, language: &str, flags: &str) {
    project.succeeds(&format!("plugin new {name} --lang {language} {flags}"));
    let (runner, proof) = match language {
        "rust" => ("cargo test", "test tests::"),
        "js" => ("node --test --test-reporter=tap", "\nok 1 "),
        _ => ("pytest", " passed"),
    };
    if language == "rust" {
        // Pins the dependencies, so that a new release of one cannot break this test.
        fs::copy(format!("{ROOT}/sdk/rust/Cargo.lock"), project.path(name).join("Cargo.lock")).unwrap();
    }
    let unit_tests = shell(project, name, runner, 0);
    assert!(unit_tests.contains(proof), "{unit_tests}");
    shell(project, "", &format!(r#""$engine" plugin build {name}"#), 0);
    let cases = project.succeeds(&format!("plugin test {name} --set plugins.{name}.timeout=60s"));
    assert!(cases.stdout.ends_with(" passed, 0 failed\n") && !cases.stderr.contains("building"), "{}", cases.stderr);
}

fn author_in_each_language(project: &Project, kind: &str, flags: &str) {
    thread::scope(|scope| {
        for language in LANGUAGES {
            scope.spawn(move || author(project, &format!("{language}-{kind}"), language, flags));
        }
    });
}

#[test]
fn the_environment_template_works_in_each_language() {
    let project = Project::empty();
    author_in_each_language(&project, "game", "--environment");
    for name in LANGUAGES.map(|language| format!("{language}-game")) {
        let sizes = "--set max_turns=3 --set prompts_per_step=1 --set max_completion_length=6 --set eval_tasks=1";
        let plugin = format!("--plugins {name}/{name}.wasm --set plugins.{name}.timeout=60s");
        project.succeeds(&format!("run --model {TINY_MODEL} --steps 2 --out runs/{name} {plugin} {sizes}"));
        let steps = project.jsonl(&format!("runs/{name}/metrics.jsonl"));
        assert_eq!(column(&steps, &format!("/rewards~1{name}~1failures")), [0.0, 0.0]);
        assert!(steps.iter().all(|step| step[format!("plugins/{name}/guesses")].as_f64() > Some(2.0)), "{steps:?}");

        let game = experts::load(&fs::read(project.path(&format!("{name}/{name}.wasm"))).unwrap(), &json!({}));
        let (guesses, earned) = experts::play(&game, &Task::new("1", Prompt::Text(String::new())), 41);
        assert_eq!(guesses, ["50", "25", "37", "43", "40", "41", "42"], "{name}");
        assert_eq!(earned, 1.0);
    }

    // `test` builds what has changed, and a mistake in it is the author's.
    let source = project.read("rust-game/src/lib.rs");
    let test = r#""$engine" plugin test --set plugins.rust-game.timeout=60s"#;
    project.write("rust-game/src/lib.rs", source.replace("Higher.", "Up."));
    assert!(shell(&project, "rust-game", test, 1).contains(r#"turns[1].messages[0]: expected "Higher.""#));
    project.write("rust-game/src/lib.rs", source.replace("self.guesses += 1", "self.gusses += 1"));
    assert!(shell(&project, "rust-game", test, 2).contains("no field `gusses`"));
}

#[test]
fn one_reward_scores_alike_in_each_language_and_a_run_trains_on_all_three() {
    let project = Project::empty();
    author_in_each_language(&project, "reward", "");
    let names = LANGUAGES.map(|language| format!("{language}-reward"));
    let settings = names.clone().map(|name| format!("plugins.{name}.timeout = '60s'\n")).concat();
    let paths = names.clone().map(|name| format!("{name}/{name}.wasm"));
    project.write("engine.toml", format!("model = {TINY_MODEL:?}\nplugin_paths = {paths:?}\n{settings}"));

    // Languages differ on what white space is: U+0085, U+001C and U+FEFF are the usual quarrels.
    let mut replies: Vec<String> = (0..45).map(|words| "Paris ".repeat(words)).collect();
    let odd = [" \t\n", "Lyon", "Paris\u{a0}é\u{3000}😀", "Paris\u{85}b", "Paris\u{1c}b", "Paris\u{feff}b", "Paris\0b"];
    replies.extend(odd.map(String::from));
    let rows = [json!("Paris"), json!(""), json!(4), Value::Null].map(|answer| {
        replies.iter().map(|reply| format!("{}\n", json!({"completion": reply, "answer": answer}))).collect::<String>()
    });
    project.write("rows.jsonl", rows.concat());
    project.write("scores.jsonl", project.succeeds("score rows.jsonl").stdout);
    let scores = project.jsonl("scores.jsonl");
    assert_eq!(scores.len(), 4 * replies.len());
    for (score, reply) in scores.iter().zip(replies.iter().cycle()) {
        let [rust, js, python] = names.each_ref().map(|name| &score["plugins"][name]);
        assert!(rust["error"].is_null() && rust == js && rust == python, "{reply:?}: {score}");
    }
    let values = column(&scores, "/plugins/rust-reward/value");
    assert_eq!([&values[0], &values[20], &values[23], &values[46]], [0.0, 1.0, 20.0 / 23.0, 0.0]);

    project.write(
        "tasks.jsonl",
        ["a", "e", "o", "t"].map(|letter| format!("{}\n", json!({"prompt": "Say", "answer": letter}))).concat(),
    );
    let sizes = "--set prompts_per_step=2 --set num_generations=8 --set max_completion_length=6 --set eval_tasks=0";
    project.succeeds(&format!("run --data tasks.jsonl --steps 3 {sizes}"));
    let steps = project.jsonl("runs/default/metrics.jsonl");
    assert_eq!(steps.len(), 3);
    for step in &steps {
        let [rust, js, python] = names.each_ref().map(|name| step[format!("rewards/{name}/mean")].as_f64().unwrap());
        assert!(rust == js && rust == python, "{step}");
        assert!((step["reward"].as_f64().unwrap() - 3.0 * rust).abs() < 1e-9, "{step}");
    }
    assert!(steps.iter().any(|step| step["grad_norm"].as_f64().unwrap() > 0.0));
}
