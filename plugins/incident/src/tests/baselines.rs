//! Scripted policies on held-out tasks. `--nocapture` prints the tables of the docs.

use fastrand::Rng;

use super::*;

type Start = (Incident, String);

fn held_out(role: Role, level: Option<u32>) -> Vec<Start> {
    (0..HELD_OUT).map(|index| start(role, level, index)).collect()
}

fn mean_return(starts: &[Start], mut policy: impl FnMut(&[String]) -> String) -> f64 {
    starts.iter().map(|start| play(start.clone(), &mut policy).reward).sum::<f64>() / starts.len() as f64
}

fn best(returns: impl Iterator<Item = f64>) -> f64 {
    returns.fold(0.0, f64::max)
}

/// Every cause that the role can act on, every query, and closing.
fn constant_replies(role: Role) -> Vec<String> {
    let causes = SERVICES.iter().flat_map(|service| role.faults().iter().map(|fault| blame(role, service, *fault)));
    causes.chain(["trace web", "logs web", "metrics web", "close"].map(String::from)).collect()
}

fn baselines(role: Role, starts: &[Start]) -> Vec<(&'static str, f64)> {
    let mean = |policy: &dyn Fn(&[String]) -> String| mean_return(starts, policy);
    let with_best_fault = |choose: &dyn Fn(Vec<&str>, usize) -> &str| {
        let trick = |fault| mean(&|shown| blame(role, choose(alerted(&shown[0]), shown.len() - 1), fault));
        best(role.faults().iter().copied().map(trick))
    };
    let each_alert = |shown: &[String]| alerted(&shown[0]).into_iter().cycle().nth(shown.len() - 1).unwrap().to_owned();
    let mut rng = Rng::with_seed(7);
    let random = mean_return(starts, |shown| {
        let command = rng.choice(role.commands()).unwrap();
        let service = rng.choice(alerted(&shown[0])).unwrap();
        format!("{command} {service} {}", rng.choice(role.faults()).unwrap().name())
    });
    let borrowed = |shown: &[String]| {
        format!(r#"{{"agent": "hermes", "name": "Rollback", "params": {{"service": "{}"}}}}"#, alerted(&shown[0])[0])
    };
    vec![
        ("best constant reply", best(constant_replies(role).iter().map(|reply| mean(&|_| reply.clone())))),
        ("random command on an alert", random),
        ("blame or fix the loudest", with_best_fault(&|alerts, _| alerts[0])),
        ("blame or fix the deepest alert", {
            with_best_fault(&|alerts, _| alerts.into_iter().max_by_key(|name| graph::find(name)).unwrap())
        }),
        ("try each alert in turn", with_best_fault(&|alerts, turn| alerts[turn % alerts.len()])),
        ("drain every alert", mean(&|shown| format!("drain {}", each_alert(shown)))),
        ("roll back the loudest as hermes", mean(&borrowed)),
        ("repeat one query", mean(&|shown| format!("logs {}", alerted(&shown[0])[0]))),
        ("close at once", mean(&|_| "close".into())),
        ("empty reply", mean(&|_| String::new())),
    ]
}

fn assert_the_expert_wins(role: Role, level: Option<u32>) {
    let starts = &held_out(role, level);
    let expert = mean_return(starts, |shown| demonstrated(role, shown).unwrap());
    println!("{role:?} {level:?} | expert | {expert:.3}");
    for (name, value) in baselines(role, starts) {
        println!("{role:?} {level:?} | {name} | {value:.3}");
        assert!(expert - value >= 0.25, "{role:?} at {level:?}: {name} earns {value}, and the expert {expert}");
    }
}

#[test]
fn the_expert_beats_every_baseline_in_every_role() {
    ROLES.into_iter().for_each(|role| assert_the_expert_wins(role, None));
}

#[test]
fn the_expert_beats_every_baseline_at_every_level() {
    for level in 1..=3 {
        assert_the_expert_wins(Role::Holmes, Some(level));
        assert_the_expert_wins(Role::Hermes, Some(level));
    }
}

#[test]
fn every_incident_can_be_solved_and_higher_tiers_take_longer() {
    let times = Tier::ALL.map(|tier| {
        let starts = held_out(Role::Holmes, Some(tier as u32));
        let outcomes: Vec<_> = starts
            .iter()
            .map(|start| play(start.clone(), |shown| demonstrated(Role::Holmes, shown).unwrap()))
            .collect();
        let mean = |name: &str| {
            let values = outcomes.iter().map(|outcome| outcome.metric(&format!("{name}_{}", tier.name())).unwrap());
            values.sum::<f64>() / HELD_OUT as f64
        };
        assert_eq!(["root_cause_accuracy", "recovery", "blast_radius"].map(mean), [1.0, 1.0, 0.0]);
        let loudest = starts.iter().filter(|(episode, text)| alerted(text)[0] == SERVICES[episode.world.root]).count();
        assert!(loudest < 60, "the root is the loudest in {loudest} tasks");
        let time = mean("time_to_resolve");
        let peak = mean("peak_blast_radius");
        println!("{tier:?} | root loudest {loudest} | time to resolve {time:.2} | peak radius {peak:.1}");
        time
    });
    assert!(times[0] < times[1] && times[1] < times[2], "{times:?}");
}

#[test]
fn an_empty_reply_never_beats_a_valid_one() {
    for (role, index) in ROLES.into_iter().flat_map(|role| (0..HELD_OUT).map(move |index| (role, index))) {
        let earn = |policy: &dyn Fn(&[String]) -> String| play(start(role, None, index), policy).reward;
        let empty = earn(&|_| String::new());
        assert!(earn(&|_| "trace web".into()) > empty);
        assert!(earn(&|_| blame(role, "web", Fault::BadDeployment)) > empty);
        let late = earn(&|shown| match shown {
            [_] => String::new(),
            _ => demonstrated(role, &[&shown[..1], &shown[2..]].concat()).unwrap(),
        });
        assert!(late < earn(&|shown| demonstrated(role, shown).unwrap()), "{role:?} {index}");
    }
}
