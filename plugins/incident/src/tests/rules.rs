use rollout_plugin::{FailureKind, json};

use super::*;
use crate::evidence::Query;

#[test]
fn a_failure_reaches_only_callers_and_spreads_with_time() {
    let mut grew = 0;
    for index in 0..HELD_OUT {
        let (episode, opening) = start(Role::Holmes, None, index);
        let world = &episode.world;
        let radius = episode.world.blast_radius();
        assert_eq!(world.calls.len(), 70);
        assert!(world.dependencies(world.root).all(|call| !radius.contains(&call.dependency)));
        for &service in radius.iter().filter(|service| **service != world.root) {
            assert!(world.dependencies(service).any(|call| world.severity(call.dependency) > world.severity(service)));
        }
        let outcome = play((episode, opening), |_| "trace web".into());
        assert_eq!((outcome.metric("recovery"), outcome.metric("time_to_resolve")), (Some(0.0), None));
        grew += u32::from(outcome.metric("blast_radius").unwrap() > radius.len() as f64);
    }
    assert!(grew > 50, "{grew}");
}

#[test]
fn the_task_fixes_the_incident_and_the_splits_share_none() {
    let config = Config::default();
    let incident = |split, index, seed| {
        let world = Incident::reset(&config, &Incident::task(&config, split, index).unwrap(), seed).unwrap().0.world;
        world.calls.iter().map(|call| (call.caller, call.dependency)).collect::<Vec<_>>()
    };
    assert_eq!(incident(Split::Eval, 5, 1), incident(Split::Eval, 5, 2));
    let all = (0..1000).flat_map(|index| [Split::Train, Split::Eval].map(|split| incident(split, index, 0)));
    assert_eq!(all.collect::<BTreeSet<_>>().len(), 2000);
}

#[test]
fn a_role_cannot_borrow_a_command() {
    let (mut episode, _) = start(Role::Holmes, None, 0);
    let params = json!({"service": SERVICES[episode.world.root]});
    let reply = json!({"agent": "hermes", "category": "deployment", "name": "Rollback", "params": params});
    assert!(say(&mut episode, &reply.to_string()).unwrap().starts_with("Your role cannot rollback."));
    assert_eq!(episode.finish("turns").unwrap().reward, 0.0);
}

#[test]
fn wrong_fixes_cost_and_a_drained_service_is_not_recovered() {
    let after = |first: Option<Fault>, first_at_root: bool| {
        let mut starts = (0..).map(|index| start(Role::Forge, Some(1), index).0);
        let mut episode = starts.find(|episode| episode.world.fault == Fault::CpuSpike).unwrap();
        let root = SERVICES[episode.world.root];
        if let Some(fault) = first {
            say(&mut episode, &blame(Role::Forge, if first_at_root { root } else { "web" }, fault)).unwrap();
        }
        assert_eq!(say(&mut episode, &format!("scale {root}")), None);
        assert_eq!(say(&mut episode, "drain web"), None);
        episode.finish("stop").unwrap()
    };
    assert!((after(None, true).reward - 1.0).abs() < 1e-12);
    let wrong_type = after(Some(Fault::MemoryLeak), true);
    assert_eq!(["root_cause_accuracy", "recovery"].map(|name| wrong_type.metric(name)), [Some(0.5), Some(1.0)]);
    assert!((wrong_type.reward - (0.05 + 0.95 * 0.5 * (0.175 + 0.3 * 10.0 / 11.0 + 0.35))).abs() < 1e-12);
    let drained = after(Some(Fault::NetworkPartition), false);
    assert_eq!(["root_cause_accuracy", "blast_radius"].map(|name| drained.metric(name)), [Some(0.0), Some(1.0)]);
}

#[test]
fn only_a_canary_of_the_root_works() {
    let (mut episode, _) = start(Role::Hermes, None, 0);
    let root = SERVICES[episode.world.root];
    assert!(say(&mut episode, &format!("canary {root}")).unwrap().contains("works"));
    assert!(!say(&mut episode, "canary web").unwrap().contains("works"));
}

#[test]
fn a_reply_is_read_as_words_or_json_and_only_its_first_action_counts() {
    let parse = |reply| action::parse(reply, Role::Argus.commands());
    let cart = graph::find("cart").unwrap();
    for reply in [
        "Let me take a close look.\n`Logs cart-service`, then logs web\nclose",
        "<think>trace web</think>logs cart",
        r#"So: {"name": "QueryLogs", "params": {"service": "cart", "time_range": "3"}} done"#,
    ] {
        assert_eq!(parse(reply), Ok(Action::Query(Query::Logs, cart)), "{reply}");
    }
    let hypothesis = r#"{"name": "FormHypothesis", "params": {"failure_type": "cpu_spike", "service": "cart"}}"#;
    assert_eq!(parse(hypothesis), Ok(Action::Report(cart, Fault::CpuSpike)));
    assert!(parse("diagnose cart").unwrap_err().contains("cause"));
    assert!(parse("trace nowhere").unwrap_err().contains("service"));
}

#[test]
fn odd_replies_use_up_turns_and_earn_nothing() {
    let params = r#"{"name": "QueryLogs", "params": [3]}"#.to_owned();
    for reply in ["{\"a\":".repeat(5_000), "é\0<|im_end|>{".repeat(5_000), "trace\n".repeat(5_000), params] {
        let mut turns = 0;
        let outcome = play(start(Role::Forge, None, 0), |_| {
            turns += 1;
            reply.clone()
        });
        assert_eq!((turns, outcome.reward), (MAX_TURNS, 0.0));
    }
    assert_eq!(start(Role::Holmes, None, 0).0.finish("length").unwrap().reward, 0.0);
}

#[test]
fn bad_settings_and_tasks_are_named() {
    let failure = Incident::describe(&Config { level: Some(4), role: Role::Holmes }).unwrap_err();
    assert!(failure.kind == FailureKind::Config && failure.message.contains("`level` 4"));
    let plain = Task::new("1", "");
    let reset = |task: &Task| Incident::reset(&Config::default(), task, u64::MAX).err();
    assert_eq!(reset(&plain), None);
    for (task, cause) in [(plain.clone().with_level("dire"), "dire"), (plain.with_column("scenario", -1), "scenario")] {
        let failure = reset(&task).unwrap();
        assert!(failure.kind == FailureKind::Task && failure.message.contains(cause), "{failure}");
    }
}

#[test]
fn a_command_word_in_prose_gives_way_to_the_command() {
    let [cart, fraud] = ["cart", "fraud"].map(|name| graph::find(name).unwrap());
    let logs = Action::Query(Query::Logs, cart);
    let partition = Action::Report(fraud, Fault::NetworkPartition);
    for (role, reply, action) in [
        (Role::Holmes, "Based on the metrics, diagnose fraud network_partition", partition),
        (Role::Holmes, "Given the metrics, fraud is cut off.\ndiagnose fraud network_partition", partition),
        (Role::Holmes, "restart cart, or else logs cart", logs),
        (Role::Holmes, "Show the logs of cart", logs),
        (Role::Forge, "Before I restart anything: logs cart", logs),
        (Role::Forge, "The last deploy broke it, rollback cart", Action::Fix(cart, Fault::BadDeployment)),
    ] {
        assert_eq!(action::parse(reply, role.commands()), Ok(action), "{reply}");
    }
    let error = action::parse("Based on the metrics, diagnose fraud", Role::Holmes.commands()).unwrap_err();
    assert!(error.contains("cause"), "{error}");
}

#[test]
fn unfinished_reasoning_is_not_run() {
    let parse = |reply| action::parse(reply, Role::Forge.commands());
    assert!(parse("<think>I could restart cart").is_err());
    assert_eq!(parse("logs of cart <think>restart cart"), parse("logs cart"));
}

#[test]
fn the_root_of_an_easy_incident_sometimes_raises_no_alert() {
    let worlds = (0..1000).map(|index| start(Role::Holmes, Some(1), index).0.world);
    let quiet = worlds.filter(|world| world.alerts().iter().all(|(service, _)| *service != world.root)).count();
    assert!((110..170).contains(&quiet), "{quiet} of 1000");
}
