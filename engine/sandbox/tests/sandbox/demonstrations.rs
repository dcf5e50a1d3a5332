use crate::support::*;

/// Built from the first release's contract, which had no demonstrations.
const RELEASED: &[u8] = include_bytes!("../../../../tests/fixtures/c-plugin/vowels.wasm");

fn expert(limits: Limits) -> Plugin {
    probe(json!({"demonstrations": true}), limits)
}

fn showing(demonstration: Value) -> Task {
    task().with_data(json!({"demonstration": demonstration}).as_object().unwrap().clone())
}

#[test]
fn a_reply_arrives_with_its_tool_calls_or_there_is_none() {
    let plugin = expert(ROOMY);
    assert!(plugin.info().demonstrates());
    assert_eq!(plugin.demonstrate(&showing(json!("é")), &[], 0), Ok(Some(Message::new("assistant", "é"))));
    assert_eq!(plugin.demonstrate(&task(), &[], 0), Ok(None));
    let call = json!({"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "look"}}]});
    let reply = plugin.demonstrate(&showing(call.clone()), &[], 0).unwrap().unwrap();
    assert_eq!(json!(reply), call);
}

#[test]
fn each_call_gives_a_fresh_instance_the_task_the_transcript_and_the_seed() {
    let plugin = expert(ROOMY);
    let transcript = [Message::new("assistant", "one"), Message::new("user", "two")];
    for _ in 0..2 {
        let reply = plugin.demonstrate(&showing(json!("echo")), &transcript, u64::MAX).unwrap().unwrap();
        let seen: Value = serde_json::from_str(&reply.content).unwrap();
        assert_eq!(seen["prompt"], "prompt");
        assert_eq!(seen["messages"], json!([["assistant", "one"], ["user", "two"]]));
        assert_eq!(seen["seed"], u64::MAX);
        assert_eq!(seen["calls"], 1);
    }
}

#[test]
fn an_expert_that_fails_or_hangs_fails_that_call_alone() {
    let plugin = expert(HURRIED);
    let kind = |word: &str| plugin.demonstrate(&showing(json!(word)), &[], 0).err().map(|failure| failure.kind);
    assert_eq!(["fail", "hang", "well"].map(kind), [Some(FailureKind::Plugin), Some(FailureKind::Timeout), None]);
}

#[test]
fn a_plugin_that_does_not_list_demonstrations_is_not_asked() {
    let released = load(RELEASED, json!({}), ROOMY).unwrap();
    assert!(ask(&released, "banana").value().is_some());
    for plugin in [released, probe(json!({}), ROOMY)] {
        assert!(!plugin.info().demonstrates());
        assert_eq!(plugin.demonstrate(&showing(json!("fail")), &[], 0), Ok(None));
    }
}

#[test]
fn a_missing_or_mistyped_export_shows_at_load() {
    let missing = load_bare(json!({"provides": ["reward", "demonstrations"]}), ROOMY, Grants::default());
    assert!(matches!(missing, Err(LoadError::Export(_))));

    // The seed becomes an `s64`, which leaves the component valid.
    let mut mistyped = PROBE.clone();
    for (start, _) in PROBE.windows(11).enumerate().filter(|(_, name)| name == b"\x0atranscript") {
        let seed = PROBE[start..].windows(6).position(|parameter| parameter == b"\x04seed\x77").unwrap();
        mistyped[start + seed + 5] = 0x78;
    }
    assert!(load(&mistyped, json!({}), ROOMY).is_ok());
    assert!(matches!(load(&mistyped, json!({"demonstrations": true}), ROOMY), Err(LoadError::Export(_))));
}
