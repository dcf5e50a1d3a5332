use rollout_plugin::testing::play_blind_expert;

use super::*;

#[test]
fn demonstrations_resolve_training_incidents_in_every_role_and_tier() {
    for config in ROLES.into_iter().flat_map(|role| (1..=3).map(move |level| Config { level: Some(level), role })) {
        let mut total = 0.0;
        for task in (0..200).map(|index| Incident::task(&config, Split::Train, index).unwrap()) {
            let played = play_blind_expert::<Incident>(&config, &task, 0).unwrap().unwrap();
            let metrics = ["root_cause_accuracy", "resolved", "valid"].map(|name| played.outcome.metric(name));
            assert_eq!(metrics, [Some(1.0); 3], "{:?} on {}", config.role, task.id);
            total += played.reward;
        }
        assert!(total / 200.0 > 0.9, "{:?} at {:?}: {total}", config.role, config.level);
    }
}

#[test]
fn the_expert_has_no_reply_to_what_it_cannot_read() {
    let reply = |shown: &[&str]| demonstrated(Role::Holmes, &shown.iter().map(|&text| text.into()).collect::<Vec<_>>());
    for opening in ["", "Find the cause.", "Error alerts: ", "Error alerts: édge 50%"] {
        assert_eq!(reply(&[opening]), None, "{opening}");
    }
    let opening = "Error alerts: cart 70%.";
    assert_eq!(reply(&[opening]).as_deref(), Some("trace cart"));
    for observation in ["", "Note: the heap", "cart: , calls nothing", "cart: cpu 5%", "cart: requests succeed."] {
        assert_eq!(reply(&[opening, observation]), None, "{observation}");
    }
}
