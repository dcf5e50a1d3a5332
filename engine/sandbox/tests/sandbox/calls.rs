use sha2::{Digest, Sha256};

use crate::support::*;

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
        let plugin = Sandbox::new().unwrap().load(&PROBE, &Default::default(), HURRIED, Default::default()).unwrap();
        assert_eq!(values(&ask_all(&plugin, &["sleep-ms 0", "sleep-ms 5"])), [Some(1.0); 2]);
        assert_fails(&ask(&plugin, "loop"), FailureKind::Timeout, "500ms");
    });
    runtime.block_on(work).unwrap();
}
