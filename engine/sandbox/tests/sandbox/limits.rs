use crate::support::*;

#[test]
fn time() {
    let outcomes = ask_all(&probe(json!({}), HURRIED), &["loop", "sleep-ms 3600000", "sleep-ms 20", "value 2"]);
    assert_fails(&outcomes[0], FailureKind::Timeout, "500ms");
    assert_fails(&outcomes[1], FailureKind::Timeout, "`timeout`");
    assert_eq!(values(&outcomes[2..]), [Some(1.0), Some(2.0)]);
    assert_eq!(ask(&probe(json!({}), ROOMY), "sleep-ms 600").value(), Some(1.0));
}

#[test]
fn short_sleeps_add_up() {
    let plugin = bare(Limits { timeout: Duration::from_millis(200), ..ROOMY });
    assert_fails(&ask(&plugin, &["sleep 2"; 200].join("; ")), FailureKind::Timeout, "200ms");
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
    assert_fails(&outcomes[0], FailureKind::Trap, "call stack exhausted: it went over its limit of 512 KiB");
    assert_eq!(outcomes[1].value(), Some(1000.0));
}

#[test]
fn log() {
    let outcomes = ask_all(&probe(json!({}), ROOMY), &["log 2", "log 10000"]);
    let lines = |index: usize| outcomes[index].log.iter().map(ToString::to_string).collect::<Vec<_>>();
    assert_eq!(lines(0), ["info: line 0", "info: line 1"]);
    assert_eq!(
        lines(1)[255..],
        ["info: line 255", "warn: log lines dropped over the limit of 256 lines or 64 KiB: 9744"]
    );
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

#[test]
fn returned_bytes() {
    let plugin = bare(Limits { memory: 128 * MIB, ..ROOMY });
    assert_eq!(answer(&plugin, "say-kib 16000").len(), 16000 << 10);
    assert_fails(&ask(&plugin, "say-kib 16385"), FailureKind::Invalid, "limit of 16 MiB");
    assert_eq!(answer(&plugin, "log-kib 16000; log-kib 16000; say done"), "done");
    assert_fails(&ask(&plugin, "log-kib 16385"), FailureKind::Invalid, "limit of 16 MiB");
}

#[test]
fn long_texts_are_cut() {
    let plugin = bare(ROOMY);
    let whole = "x".repeat(16 << 10);
    let cut = "x".repeat(16 << 10) + " [cut at 16 KiB]";
    for (kib, expected) in [(16, whole), (500, cut)] {
        assert_eq!(ask(&plugin, &format!("log-kib {kib}")).log[0].text, expected);
        assert_eq!(ask(&plugin, &format!("out-kib {kib}")).log[0].text, expected);
        assert_eq!(ask(&plugin, &format!("fail-kib {kib}")).failure().unwrap().message, expected);
    }
}

#[test]
fn a_flood_of_output_is_dropped_and_hides_no_crash() {
    let plugin = bare(ROOMY);
    assert_eq!(lines(&ask(&plugin, "out-lines 256").log), ["info: x"; 256]);
    let outcome = ask(&plugin, "out-lines 1000; log-error last words; trap");
    assert_eq!(lines(&outcome.log[256..]), ["warn: log lines dropped over the limit of 256 lines or 64 KiB: 745"]);
    assert_fails(&outcome, FailureKind::Trap, "last words");
    let log = ask(&plugin, &["log-kib 15"; 6].join("; ")).log;
    assert_eq!(lines(&log[4..]), ["warn: log lines dropped over the limit of 256 lines or 64 KiB: 2"]);
    assert_fails(&ask(&plugin, "out-zeroes 1000000000000"), FailureKind::Trap, "");
}

#[test]
fn handles() {
    let plugin = bare(ROOMY);
    assert_eq!(answer(&plugin, "handles 1024"), "");
    assert_fails(&ask(&plugin, "handles 1025"), FailureKind::Memory, "limit of 1024 WASI handles");
}

#[test]
fn random_bytes() {
    let plugin = bare(ROOMY);
    assert_eq!(answer(&plugin, "random-kib 1024"), "");
    assert_fails(&ask(&plugin, "random-kib 1025"), FailureKind::Trap, "1048576");
}

#[test]
fn component_size() {
    let mut bytes = vec![0; MAX_COMPONENT_BYTES as usize + 1];
    assert!(load(&bytes, json!({}), ROOMY).err().unwrap().to_string().contains("limit of 128 MiB"));
    // Padded to the limit with one custom section: its id, its size in five bytes, and zeros.
    bytes.pop();
    let size = bytes.len() - PROBE.len() - 6;
    let header = [0, size | 0x80, size >> 7 | 0x80, size >> 14 | 0x80, size >> 21 | 0x80, size >> 28];
    bytes[..PROBE.len() + 6].copy_from_slice(&[&PROBE[..], &header.map(|byte| byte as u8)].concat());
    assert_eq!(ask(&load(&bytes, json!({}), ROOMY).unwrap(), "value 3").value(), Some(3.0));
}
