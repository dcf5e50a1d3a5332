//! Real components in the real sandbox. `scripts/build-guests` builds the probe.

use std::{fs, sync::LazyLock, thread, time::Duration};

use rollout_sandbox::{
    FailureKind, Limits, LoadError, Message, Outcome, Plugin, Prompt, Rollout, Sandbox, Split, StopReason, Task,
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

static SANDBOX: LazyLock<Sandbox> = LazyLock::new(|| Sandbox::new().unwrap());
static PROBE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/guests/probe.wasm")).expect("run scripts/build-guests")
});

const MIB: u64 = 1 << 20;
/// Enough time for a busy machine.
const ROOMY: Limits =
    Limits { timeout: Duration::from_secs(60), memory: 16 * MIB, models_timeout: Duration::from_secs(60) };
const HURRIED: Limits = Limits { timeout: Duration::from_millis(500), ..ROOMY };

fn load(bytes: &[u8], config: Value, limits: Limits) -> Result<Plugin, LoadError> {
    SANDBOX.load(bytes, config.as_object().unwrap(), limits, Default::default())
}

fn probe(config: Value, limits: Limits) -> Plugin {
    load(&PROBE, config, limits).unwrap()
}

fn task() -> Task {
    Task::new("1", Prompt::Text("prompt".into()))
}

fn ask_all(plugin: &Plugin, commands: &[&str]) -> Vec<Outcome> {
    plugin.evaluate(&task(), &commands.iter().map(|command| Rollout::reply(*command)).collect::<Vec<_>>())
}

fn ask(plugin: &Plugin, command: &str) -> Outcome {
    ask_all(plugin, &[command]).remove(0)
}

#[track_caller]
fn assert_fails(outcome: &Outcome, kind: FailureKind, words: &str) {
    let failure = outcome.failure().unwrap_or_else(|| panic!("no failure: {outcome:?}"));
    assert!(failure.kind == kind && failure.message.contains(words), "{failure}");
}

fn values(outcomes: &[Outcome]) -> Vec<Option<f64>> {
    outcomes.iter().map(Outcome::value).collect()
}

mod calls {
    use super::*;

    #[test]
    fn a_plugin_describes_itself_and_scores() {
        let plugin = probe(json!({"letter": "a"}), ROOMY);
        assert_eq!(plugin.sha256(), format!("{:x}", Sha256::digest(&*PROBE)));
        assert_eq!((plugin.info().name.as_str(), plugin.info().columns.as_slice()), ("probe", &["answer".into()][..]));
        let outcomes = ask_all(&plugin, &["aébc", ""]);
        assert_eq!(values(&outcomes), [Some(0.25), Some(0.0)]);
        assert_eq!(outcomes[0].score().unwrap().metrics, [("share".into(), 0.25)]);
    }

    #[test]
    fn the_task_and_the_rollout_arrive_intact() {
        let answer = json!({"nested": [1, 2.5, null, "é\u{0}"]});
        let task = Task::new("id", Prompt::Chat(vec![Message::new("user", "hi")]))
            .with_level("hard")
            .with_data(json!({"answer": answer}).as_object().unwrap().clone());
        let rollout = Rollout::reply("echo").with_prefill("<think>").with_stop_reason(StopReason::Length);
        let outcomes = probe(json!({}), ROOMY).evaluate(&task, &[rollout.with_tokens(7).with_seed(u64::MAX)]);
        let seen: Value = serde_json::from_str(outcomes[0].score().unwrap().note.as_ref().unwrap()).unwrap();
        let expected = json!({
            "id": "id", "prompt": [["user", "hi"]], "level": "hard", "answer": answer, "completion": null,
            "messages": [["assistant", "echo"]], "prefill": "<think>", "stop_reason": "length", "tokens": 7,
            "seed": u64::MAX,
        });
        assert_eq!(seen, expected);
    }

    #[test]
    fn each_rollout_has_a_fresh_instance_unless_the_plugin_is_groupwise() {
        assert_eq!(values(&ask_all(&probe(json!({}), ROOMY), &["calls"; 3])), [Some(1.0); 3]);
        let groupwise = probe(json!({"groupwise": true}), ROOMY);
        for _ in 0..2 {
            assert_eq!(values(&ask_all(&groupwise, &["calls"; 3])), [Some(1.0), Some(2.0), Some(3.0)]);
        }
        assert_eq!(ask_all(&groupwise, &[]), []);
    }

    #[test]
    fn a_plugin_brings_tasks_only_if_it_says_so() {
        let plugin = probe(json!({"tasks": 5}), ROOMY);
        assert_eq!(plugin.task_count(Split::Eval), Ok(5));
        let expected = Task::new("eval-3", Prompt::Chat(vec![Message::new("user", "Say eval-3")]))
            .with_level("1")
            .with_data(json!({"answer": "eval-3"}).as_object().unwrap().clone());
        assert_eq!(plugin.task(Split::Eval, 3), Ok(expected));

        let without = probe(json!({}), ROOMY);
        assert_eq!(without.task_count(Split::Train), Ok(0));
        assert_eq!(without.task(Split::Train, 0).unwrap_err().kind, FailureKind::Config);
    }

    #[test]
    fn a_bad_answer_fails_that_call_alone() {
        let plugin = probe(json!({}), ROOMY);
        for (command, kind, words) in [
            ("value NaN", FailureKind::Invalid, "NaN"),
            ("value -inf", FailureKind::Invalid, "-inf"),
            ("metric inf", FailureKind::Invalid, "`probed`"),
            ("count 0", FailureKind::Invalid, "0 scores where 1"),
            ("count 2", FailureKind::Invalid, "2 scores where 1"),
            ("fail on purpose", FailureKind::Plugin, "on purpose"),
            ("broken-task no gold", FailureKind::Task, "no gold"),
            ("panic out of ideas", FailureKind::Trap, "out of ideas"),
        ] {
            let outcomes = ask_all(&plugin, &["value 0.5", command, "skip"]);
            assert_fails(&outcomes[1], kind, words);
            assert_eq!((outcomes[0].value(), outcomes[2].score().unwrap().value), (Some(0.5), None));
        }
    }

    #[test]
    fn in_a_group_a_bad_score_fails_alone_and_a_bad_call_fails_all() {
        let plugin = probe(json!({"groupwise": true}), ROOMY);
        assert_eq!(values(&ask_all(&plugin, &["value 1", "value NaN", "fail"])), [Some(1.0), None, None]);
        let outcomes = ask_all(&plugin, &["value 1", "count 0"]);
        assert_eq!(outcomes.len(), 2);
        outcomes.iter().for_each(|outcome| assert_fails(outcome, FailureKind::Invalid, "1 scores where 2"));
    }

    #[test]
    fn a_failure_cannot_steer_the_terminal() {
        let outcome = ask(&probe(json!({}), ROOMY), "fail \x1b[2Jé\n");
        assert_eq!(outcome.failure().unwrap().to_string(), "\\u{1b}[2Jé\\n (plugin)");
    }

    #[test]
    fn threads_with_small_stacks_share_a_plugin() {
        let plugin = &probe(json!({}), ROOMY);
        thread::scope(|scope| {
            for index in 0..4 {
                let work = move || {
                    assert_fails(&ask(plugin, "recurse 100000000"), FailureKind::Trap, "stack");
                    assert_eq!(ask(plugin, &format!("value {index}")).value(), Some(index.into()));
                };
                thread::Builder::new().stack_size(128 << 10).spawn_scoped(scope, work).unwrap();
            }
        });
    }

    #[test]
    fn everything_works_inside_a_tokio_task() {
        // This runtime has no timers, and its only thread is blocked by the calls.
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let work = runtime.spawn(async {
            let plugin =
                Sandbox::new().unwrap().load(&PROBE, &Default::default(), HURRIED, Default::default()).unwrap();
            assert_eq!(values(&ask_all(&plugin, &["sleep-ms 0", "sleep-ms 5"])), [Some(1.0); 2]);
            assert_fails(&ask(&plugin, "loop"), FailureKind::Timeout, "500ms");
        });
        runtime.block_on(work).unwrap();
    }
}

mod limits {
    use super::*;

    #[test]
    fn time() {
        let outcomes = ask_all(&probe(json!({}), HURRIED), &["loop", "sleep-ms 3600000", "sleep-ms 20", "value 2"]);
        assert_fails(&outcomes[0], FailureKind::Timeout, "500ms");
        assert_fails(&outcomes[1], FailureKind::Timeout, "`timeout`");
        assert_eq!(values(&outcomes[2..]), [Some(1.0), Some(2.0)]);
        assert_eq!(ask(&probe(json!({}), ROOMY), "sleep-ms 600").value(), Some(1.0));
    }

    #[test]
    fn time_covers_loading_and_tasks() {
        let error = load(&PROBE, json!({"on_init": "loop"}), HURRIED).err().unwrap();
        assert!(matches!(error, LoadError::Start(failure) if failure.kind == FailureKind::Timeout));
        let spinning = stub("(func $spin (loop br 0)) (start $spin)");
        let error = load(&spinning, json!({}), HURRIED).err().unwrap();
        assert!(matches!(error, LoadError::Start(failure) if failure.kind == FailureKind::Timeout));
        let plugin = probe(json!({"tasks": 1, "on_task": "loop"}), HURRIED);
        assert_eq!(plugin.task(Split::Train, 0).unwrap_err().kind, FailureKind::Timeout);
    }

    #[test]
    fn memory() {
        let outcomes = ask_all(&probe(json!({}), ROOMY), &["allocate-mib 12", "allocate-mib 17", "allocate-mib 12"]);
        assert_fails(&outcomes[1], FailureKind::Memory, "limit of 16.00 MiB");
        assert_eq!(values(&outcomes), [Some(12.0), None, Some(12.0)]);
    }

    #[test]
    fn memory_is_the_sum_of_all_memories_and_tables() {
        // 6 MiB, 6 MiB and 8 MiB: any two fit in 16.
        let parts = ["(memory 96)", "(memory 96)", "(table 1048576 funcref)"];
        let error = |parts: &[&str]| load(&stub(&parts.concat()), json!({}), ROOMY).err().unwrap();
        assert!(matches!(error(&parts[..2]), LoadError::Export(_)));
        assert!(matches!(error(&parts[1..]), LoadError::Export(_)));
        assert!(matches!(error(&parts), LoadError::Start(failure) if failure.kind == FailureKind::Memory));
    }

    #[test]
    fn stack() {
        let outcomes = ask_all(&probe(json!({}), ROOMY), &["recurse 100000000", "recurse 1000"]);
        assert_fails(&outcomes[0], FailureKind::Trap, "call stack exhausted");
        assert_eq!(outcomes[1].value(), Some(1000.0));
    }

    #[test]
    fn log() {
        let outcomes = ask_all(&probe(json!({}), ROOMY), &["log 2", "log 10000"]);
        let lines = |index: usize| outcomes[index].log.iter().map(ToString::to_string).collect::<Vec<_>>();
        assert_eq!(lines(0), ["info: line 0", "info: line 1"]);
        assert_eq!(lines(1)[255..], ["info: line 255", "warn: log lines dropped over the limit of 256 lines or 64 KiB: 9744"]);
        assert_eq!(values(&outcomes), [Some(1.0); 2]);
    }

    #[test]
    fn nothing_is_granted() {
        let outcomes = ask_all(&probe(json!({}), ROOMY), &["grants", "variables", "clock"]);
        assert_eq!(outcomes[0].score().unwrap().note, Some(["denied"; 6].join(" ")));
        assert_eq!(values(&outcomes[1..]), [Some(0.0); 2]);
    }

    #[test]
    fn randomness_follows_the_seed() {
        let rollouts = [1, 2, 1].map(|seed| Rollout::reply("random").with_seed(seed));
        let draws = values(&probe(json!({}), ROOMY).evaluate(&task(), &rollouts));
        assert!(draws[0].is_some() && draws[0] == draws[2] && draws[0] != draws[1], "{draws:?}");
    }
}

/// A component whose `lifecycle` has the right names and the wrong types, around a module that also holds `items`.
fn stub(items: &str) -> Vec<u8> {
    wat::parse_str(format!(
        r#"(component
            (core module $module (func (export "nothing")) {items})
            (core instance $core (instantiate $module))
            (func $nothing (canon lift (core func $core "nothing")))
            (instance $lifecycle (export "describe" (func $nothing)) (export "init" (func $nothing)))
            (export "rollout:plugin/lifecycle@0.1.0" (instance $lifecycle)))"#
    ))
    .unwrap()
}

mod loading {
    use super::*;

    #[test]
    fn a_file_that_is_no_plugin_is_told_the_cause_and_the_fix() {
        let wat = |text| wat::parse_str(text).unwrap();
        let other_world = wat(r#"(component (instance $i) (export "wasi:cli/run@0.2.0" (instance $i)))"#);
        let other_version = wat(r#"(component (instance $i) (export "rollout:plugin/lifecycle@0.2.0" (instance $i)))"#);
        let unknown_import = wat(r#"(component
            (import "acme:gpu/compute" (instance (export "run" (func))))
            (instance $i) (export "rollout:plugin/lifecycle@0.1.0" (instance $i)))"#);
        for (bytes, cause, fix) in [
            (Vec::new(), "empty", "Build or copy it again"),
            (b"def reward(): pass".to_vec(), "not WebAssembly", "give the .wasm file"),
            (wat("(module)"), "core WebAssembly module", "wasm-tools component new"),
            (PROBE[..PROBE.len() / 2].to_vec(), "not a valid component", "copy it again"),
            (other_world, "wasi:cli/run@0.2.0", "plugin SDK"),
            (other_version, "lifecycle@0.2.0", "plugin SDK"),
            (unknown_import, "acme:gpu/compute", "may import"),
            (stub(""), "exports do not match", "plugin.wit"),
        ] {
            let message = load(&bytes, json!({}), ROOMY).err().unwrap().to_string();
            assert!(message.contains(cause) && message.contains(fix), "{message}");
        }
    }

    #[test]
    fn a_plugin_that_cannot_start_fails_at_load() {
        for (config, words) in [
            (json!({"leter": "a"}), "unknown field `leter`"),
            (json!({"on_init": "fail no such level"}), "no such level"),
            (json!({"on_init": "panic no such level"}), "no such level"),
        ] {
            let message = load(&PROBE, config, ROOMY).err().unwrap().to_string();
            assert!(message.contains(words), "{message}");
        }
    }
}
