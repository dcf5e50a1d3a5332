//! Errors that a program can match on, and that name no command-line flag.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use rollout_engine::{Config, ConfigBuilder, Diagnostic, Error, ErrorKind, Event, Remedy, Result, Training};

use crate::support::{letters, set, tiny, train, without_tasks};

#[track_caller]
fn diagnostic<T>(result: Result<T>) -> Diagnostic {
    match result {
        Err(Error::Input(diagnostic)) => diagnostic,
        other => panic!("no input error: {:?}", other.err()),
    }
}

fn remedies(diagnostic: &Diagnostic) -> Vec<Remedy> {
    diagnostic.remedies().cloned().collect()
}

fn one_step(out: &Path) -> ConfigBuilder {
    set(letters(tiny(out)), &[("max_steps", "1"), ("eval_tasks", "0")])
}

#[test]
fn a_message_serves_as_a_string() {
    let error = Config::builder().set("top_p", "2").unwrap_err();
    let expected = "top_p = 2: it must be above 0 and at most 1";
    assert!(error.is_input() && matches!(error, Error::Input(_)));
    assert_eq!(error.to_string(), expected);
    let Error::Input(message) = error else { panic!() };
    let borrowed: &str = &message;
    assert_eq!([borrowed, message.as_str(), &format!("{message}")], [expected; 3]);
    assert!(message == expected && message.contains("top_p"));
    assert_eq!(String::from(message), expected);
    assert_eq!(Error::Input("mine".into()).to_string(), "mine");
}

#[test]
fn each_bad_setting_of_a_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("engine.toml");
    let missing = diagnostic(Config::builder().file(&file));
    assert_eq!((missing.kind(), missing.path()), (ErrorKind::UnreadableFile, Some(&*file)));

    fs::write(&file, "betta = 1\nlora_r = 'high'\nplugins.'sql.v2'.weight = nan").unwrap();
    let bad = diagnostic(Config::builder().file(&file));
    assert_eq!((bad.kind(), bad.path()), (ErrorKind::Setting, Some(&*file)));
    assert_eq!(bad.settings(), ["betta", "lora_r", "plugins.\"sql.v2\".weight"]);
    let lines: Vec<&str> = bad.lines().collect();
    assert_eq!(lines[0], format!("{}: `betta` is not a setting: the nearest is `beta`", file.display()));
    assert!(lines[1].ends_with("expected a whole number, 0 or more") && lines.len() == 3, "{bad}");
}

#[test]
fn a_bad_row_names_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let rows = folder.path().join("rows.jsonl");
    fs::write(&rows, "{\"prompt\": ").unwrap();
    let builder = set(letters(without_tasks(&folder.path().join("run"))), &[("data", rows.to_str().unwrap())]);
    let bad = diagnostic(train(builder).0);
    assert_eq!((bad.kind(), bad.path()), (ErrorKind::Data, Some(&*rows)));
}

#[test]
fn a_missing_grant_gives_the_setting_that_allows_it() {
    let builder = Config::builder().plugins(["builtin:coherence"]);
    let missing = diagnostic(rollout_engine::RolloutScorer::load(&builder.clone().build().unwrap()));
    assert_eq!((missing.kind(), missing.plugin()), (ErrorKind::Plugin, Some("coherence")));
    let Some(Remedy::Set { key, value, .. }) = missing.remedies().last() else { panic!("{missing}") };
    assert!(!missing.contains("engine.toml"), "{missing}");
    assert!(builder.set(key, value).unwrap().build().unwrap().settings().plugins["coherence"].models);
}

#[test]
fn a_reward_that_ends_the_run_is_named() {
    let out = tempfile::tempdir().unwrap();
    let builder = one_step(out.path()).reward("broken", |_, _| Err::<f64, _>("no".into()));
    let error = train(set(builder, &[("plugins.broken.on_failure", "stop")])).0.unwrap_err();
    assert!(matches!(error, Error::Plugin(_)), "{error}");
    assert_eq!(error.diagnostic().unwrap().plugin(), Some("broken"));
}

#[test]
fn a_run_that_cannot_go_on_has_remedies() {
    let out = tempfile::tempdir().unwrap();
    train(one_step(out.path())).0.unwrap();

    let changed = set(one_step(out.path()), &[("seed", "1")]);
    let refusal = diagnostic(train(changed.clone()).0);
    assert_eq!((refusal.kind(), refusal.path()), (ErrorKind::RunFolder, Some(out.path())));
    assert_eq!(refusal.settings(), ["seed"]);
    assert!(matches!(remedies(&refusal)[..], [Remedy::UndoChange, Remedy::Branch { .. }, Remedy::StartFresh]));
    assert!(refusal.ends_with("start over with `Training::fresh`"), "{refusal}");
    let phrase = |remedy: &Remedy| if *remedy == Remedy::StartFresh { "press Reset" } else { "wait" }.to_owned();
    assert!(refusal.render(phrase).ends_with("`seed` was 42 and is now 1. Wait; or wait; or press Reset"));

    let (sender, heard) = mpsc::channel();
    let again = Training::new(one_step(out.path()).build().unwrap()).subscribe(move |event| {
        if let Event::Remedies(remedies) = event {
            sender.send(remedies.to_vec()).unwrap();
        }
    });
    again.run().unwrap();
    assert_eq!(Vec::from_iter(heard.try_iter()), [[Remedy::RaiseMaxSteps, Remedy::StartFresh]]);
}

#[test]
fn a_saved_setting_that_is_unknown_is_refused() {
    let out = tempfile::tempdir().unwrap();
    train(one_step(out.path())).0.unwrap();
    let saved = out.path().join("config.toml");
    fs::write(&saved, format!("sapo = 1\n{}", fs::read_to_string(&saved).unwrap())).unwrap();
    let refusal = diagnostic(train(one_step(out.path())).0);
    assert!(refusal.contains("config.toml: `sapo` is not a setting"), "{refusal}");
}

#[test]
fn a_new_file_beside_a_named_plugin_gets_a_remedy() {
    let folder = tempfile::tempdir().unwrap();
    let add = |name: &str| {
        let file = folder.path().join(name);
        fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/builtin/format.wasm"), &file).unwrap();
        file.to_str().unwrap().to_owned()
    };
    let builder = letters(tiny(&folder.path().join("run"))).plugins([add("first.wasm")]).with(|settings| {
        settings.eval_tasks(0).swap_wait(Duration::from_secs(600));
    });
    let (sender, heard) = mpsc::channel();
    let training = Training::new(builder.unwrap().build().unwrap()).subscribe(move |event| {
        if let Event::Remedies([Remedy::ListPluginFolder { folder, .. }]) = event {
            sender.send(folder.clone()).unwrap();
        }
    });
    let mut run = training.start().unwrap();
    run.step().unwrap();
    add("second.wasm");
    run.finish().unwrap();
    assert_eq!(Vec::from_iter(heard.try_iter()), [folder.path()]);
}

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all = paths.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// Outside a string or a comment, Rust has neither `--word` nor a backtick.
fn names_flag_or_command(line: &str) -> bool {
    let code = line.split("// ").next().unwrap_or(line).split("//!").next().unwrap_or(line);
    let is_flag = |(at, _)| code[at + 2..].starts_with(|next: char| next.is_ascii_lowercase());
    code.match_indices("--").any(is_flag) || code.contains("`engine ")
}

#[test]
fn no_string_in_the_library_names_a_flag() {
    assert!(names_flag_or_command(r#""Pass --fresh""#) && names_flag_or_command(r#""use `engine eval`""#));
    // No user sees the argument by which the compiler's process knows itself.
    let is_exempt = |line: &str| line.contains("--compile-rollout-plugin");
    let engine = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let files = ["core", "policy", "sandbox"].map(|name| rust_files(&engine.join(name).join("src"))).concat();
    assert!(files.len() > 100);
    let mut found = Vec::new();
    // Tests give flags to the servers that they start.
    for file in files.iter().filter(|file| !file.ends_with("tests.rs")) {
        let source = fs::read_to_string(file).unwrap();
        let lines = source.lines().filter(|line| names_flag_or_command(line) && !is_exempt(line));
        found.extend(lines.map(|line| format!("{}: {line}", file.display())));
    }
    assert!(found.is_empty(), "give the advice as a `Remedy`:\n{}", found.join("\n"));
}

#[test]
fn an_empty_model_is_refused_as_a_setting() {
    let generation = rollout_engine::Generation::new(Config::default(), "Say 3:").model("");
    let refusal = diagnostic(generation.run());
    assert_eq!(refusal.kind(), ErrorKind::Setting);
    assert_eq!(refusal.settings(), ["model"]);
}

#[test]
fn a_comparison_of_no_runs_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("comparison.html");
    let runs: [&str; 0] = [];
    assert!(diagnostic(rollout_engine::compare_runs(&runs, &page)).contains("no run to compare"));
    assert!(!page.exists());
}
