//! Tests that need a process to themselves.

use std::{env, process::Command};

use crate::support::*;

/// Runs the calling test again in a new process, after the shell commands in `setup`. There it runs `test`.
fn alone(setup: &str, test: impl FnOnce()) {
    if env::var_os("ALONE").is_some() {
        return test();
    }
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{setup} exec \"$0\" --exact --nocapture \"$1\"")]).env("ALONE", "1");
    let output = shell.arg(env::current_exe().unwrap()).arg(thread::current().name().unwrap()).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
    print!("{text}");
}

fn resident_kib() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with("VmRSS:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

#[test]
fn ten_thousand_mixed_failures_leave_memory_flat() {
    alone("", || {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a"), "").unwrap();
        let grants = Grants { files: Some(folder.path().into()), models: Some(Arc::new(NoModels)), http: None };
        let plugin = load_bare(json!({}), Limits { memory: 32 * MIB, ..ROOMY }, grants).unwrap();
        let hurried = bare(Limits { timeout: Duration::from_millis(250), ..ROOMY });
        let quick = [
            ("log-kib 8; trap", FailureKind::Trap),
            ("recurse 100000000", FailureKind::Trap),
            ("leak-mib 33", FailureKind::Memory),
            ("fail-kib 20", FailureKind::Plugin),
            ("hold a; read ../a 0 1", FailureKind::Denied),
            ("embed a", FailureKind::Unavailable),
            ("out-kib 4; hold a; trap", FailureKind::Trap),
        ];
        let fail_a_thousand_times = || {
            for (commands, kind) in quick.iter().cycle().take(995) {
                assert_fails(&ask(&plugin, commands), *kind, "");
            }
            assert_fails(&ask(&plugin, "handles 1025"), FailureKind::Memory, "");
            assert_fails(&ask(&plugin, "say-kib 16385"), FailureKind::Invalid, "");
            assert_fails(&ask(&plugin, "out-lines 1000; trap"), FailureKind::Trap, "");
            assert_fails(&ask(&hurried, "loop"), FailureKind::Timeout, "");
            assert_fails(&ask(&hurried, "sleep 3600000"), FailureKind::Timeout, "");
            (resident_kib(), fs::read_dir("/proc/self/fd").unwrap().count())
        };
        fail_a_thousand_times();
        let (before, files_before) = fail_a_thousand_times();
        let (after, files_after) = (0..10).fold((0, 0), |_, _| fail_a_thousand_times());
        println!("resident: {before} KiB, then {after} KiB");
        // A leak of one page per failure would be 40 MiB.
        assert!(after < before + 4096);
        assert_eq!(files_after, files_before);
        assert_eq!(answer(&plugin, "count"), "1");
    });
}

#[test]
fn plugins_run_where_no_pool_can_be_reserved() {
    // Less than one slot of the pool. Every thread reserves address space too, so their number is pinned.
    alone("ulimit -v 3000000; export RAYON_NUM_THREADS=2;", || {
        let plugin = bare(Limits { memory: 64 * MIB, ..ROOMY });
        let mut episodes: Vec<_> = (0..20).map(|seed| plugin.episode(seed)).collect();
        assert!(episodes.iter_mut().all(|episode| episode.reset(&task()).is_ok()));
        assert_eq!(answer(&plugin, "count; leak-mib 40; count"), "2");
        assert_fails(&ask(&plugin, "leak-mib 65"), FailureKind::Memory, "64.00 MiB");
    });
}

#[test]
fn costly_components_are_refused_with_no_child_process() {
    alone("ulimit -d 1000000; ulimit -t 60; export RAYON_NUM_THREADS=2;", || {
        for (name, component) in crate::costly::all() {
            let error = load(&component, json!({}), ROOMY).err().unwrap();
            assert!(matches!(error, LoadError::TooCostly(_)), "{name}: {error}");
        }
    });
}

/// Its judge stops the whole process for three seconds.
struct Stopping;

impl Models for Stopping {
    fn embed(&self, texts: &[String], options: &JsonObject, caller: &Caller) -> Result<Vec<Vec<f32>>, Failure> {
        NoModels.embed(texts, options, caller)
    }

    fn entail(&self, claims: &[Claim], options: &JsonObject, caller: &Caller) -> Result<Vec<Entailment>, Failure> {
        NoModels.entail(claims, options, caller)
    }

    fn judge(&self, _: &[Message], _: &JsonObject, _: &Caller) -> Result<Message, Failure> {
        let pause = format!("sleep 0.1; kill -STOP {0}; sleep 3; kill -CONT {0}", std::process::id());
        assert!(Command::new("sh").args(["-c", &pause]).status().unwrap().success());
        Ok(Message::new("assistant", "fine"))
    }
}

#[test]
fn a_wait_for_a_model_is_not_charged_while_the_process_is_stopped() {
    alone("", || {
        let grants = Grants { models: Some(Arc::new(Stopping)), ..Grants::default() };
        let limits = Limits { models_timeout: Duration::from_secs(2), ..HURRIED };
        assert_eq!(answer(&load_bare(json!({}), limits, grants).unwrap(), "judge a; say done"), "done");
    });
}
