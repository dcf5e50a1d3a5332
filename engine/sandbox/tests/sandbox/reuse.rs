//! Plugins that list "reusable".

use crate::support::*;

fn reusable(limits: Limits) -> Plugin {
    load_bare(json!({"provides": ["reward", "reusable"], "on_init": "count"}), limits, Grants::default()).unwrap()
}

#[test]
fn an_instance_is_kept_until_it_traps_or_passes_a_limit() {
    let plugin = reusable(HURRIED);
    assert_eq!([answer(&plugin, "count"), answer(&plugin, "count")], ["2", "3"]);
    assert_fails(&ask(&plugin, "fail-kib 1"), FailureKind::Plugin, "x");
    assert_eq!(answer(&plugin, "count"), "4");
    for command in ["trap", "loop", "leak-mib 17"] {
        assert!(ask(&plugin, command).failure().is_some());
        assert_eq!(answer(&plugin, "count"), "2");
    }
}

#[test]
fn each_call_has_its_own_seed_and_log() {
    let plugin = reusable(ROOMY);
    let outcomes = plugin.evaluate(&task(), &[1, 2, 1].map(|seed| Rollout::reply("out a; random").with_seed(seed)));
    assert!(outcomes[0] == outcomes[2] && outcomes[0] != outcomes[1], "{outcomes:?}");
    assert_eq!(lines(&outcomes[2].log), ["info: a"]);
}

#[test]
fn a_rollout_does_not_pay_for_what_others_leaked() {
    assert_eq!(values(&ask_all(&reusable(ROOMY), &["leak-mib 6"; 8])), [Some(1.0); 8]);
}
