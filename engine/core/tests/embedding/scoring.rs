use rollout_engine::{Config, Failure, FailureKind, FileScores, Message, Prompt, Rollout, RolloutScorer, Score, Task};

use crate::support::{letters, refused, set, task};

#[test]
fn plugins_and_closures_are_weighed_together() {
    let builder = Config::builder()
        .reward("length", |_, rollout| Ok(Score::new(rollout.text().len() as f64).with_metric("m", 3.0).with_note("n")))
        .reward("never", |_, _| Ok(None))
        .reward("off", |_, _| Ok(100.0))
        .plugins(["builtin:answer"]);
    let settings =
        [("plugins.length.weight", "-0.5"), ("plugins.answer.weight", "10"), ("plugins.off.enabled", "false")];
    let scorer = RolloutScorer::load(&set(builder, &settings).build().unwrap()).unwrap();
    assert_eq!(scorer.warnings(), [""; 0]);

    let scored = scorer.score(&task(7), &["#### 7", "#### 800"].map(Rollout::reply));
    assert_eq!([scored[0].reward, scored[1].reward], [Some(7.0), Some(-4.0)]);
    let values: Vec<_> = scored[0].outcomes.iter().map(|(name, outcome)| (name.as_str(), outcome.value())).collect();
    assert_eq!(values, [("answer", Some(1.0)), ("length", Some(6.0)), ("never", None)]);
    let score = scored[0].outcomes[1].1.score().unwrap();
    assert_eq!((&score.metrics[..], score.note.as_deref()), (&[("m".to_owned(), 3.0)][..], Some("n")));
    assert_eq!(scorer.score(&task(7), &[]), []);
}

#[test]
fn a_panic_an_error_and_a_nan_are_failures_of_their_rollout_alone() {
    let builder = Config::builder().reward("moody", |_, rollout| match rollout.text() {
        "panic" => panic!("no {}", rollout.text()),
        "down" => Err(Failure::new(FailureKind::Unavailable, "the database is down").into()),
        "metric" => Ok(Score::new(1.0).with_metric("m", f64::INFINITY)),
        number => Ok(Score::new(number.parse()?)),
    });
    let scorer = RolloutScorer::load(&builder.build().unwrap()).unwrap();
    let scored = scorer.score(&task(0), &["panic", "down", "metric", "NaN", "word", "2"].map(Rollout::reply));
    let expected = [
        (FailureKind::Trap, "no panic"),
        (FailureKind::Unavailable, "the database is down"),
        (FailureKind::Invalid, "`m` is inf"),
        (FailureKind::Invalid, "NaN"),
        (FailureKind::Plugin, "invalid float"),
    ];
    for (scored, (kind, words)) in scored.iter().zip(expected) {
        let failure = scored.outcomes[0].1.failure().unwrap();
        assert!(scored.reward.is_none() && failure.kind == kind && failure.message.contains(words), "{failure:?}");
    }
    assert_eq!(scored[5].reward, Some(2.0));
}

#[test]
fn a_file_is_scored_by_a_closure() {
    let file = tempfile::Builder::new().suffix(".jsonl").tempfile().unwrap();
    std::fs::write(&file, "{\"completion\": \"aB\"}\n").unwrap();
    let scores = FileScores::open(&file, &letters(Config::builder()).build().unwrap()).unwrap();
    assert_eq!(Vec::from_iter(scores.plugins().map(|(name, _)| name)), ["letters"]);
    assert_eq!(Vec::from_iter(scores.map(|row| row.reward)), [Some(0.5)]);
}

#[test]
fn bad_rewards_and_tasks_are_refused_by_name() {
    let named = |name| Config::builder().reward(name, |_, _| Ok(1.0));
    refused(named("").build(), "cannot name a reward");
    refused(named("a/b").build(), "\"a/b\" cannot name");
    refused(letters(named("letters")).build(), "two native rewards are named `letters`");
    refused(named("a").data([]).build(), "tasks is empty");
    refused(set(named("a").data([task(0)]), &[("data", "rows.jsonl")]).build(), "`data`");

    let load = |builder: rollout_engine::ConfigBuilder| RolloutScorer::load(&builder.build().unwrap());
    refused(load(named("answer").plugins(["builtin:answer"])), "both named `answer`");
    refused(load(set(named("a"), &[("plugins.a.enabled", "false")])), "plugins.a.enabled = true");
    refused(load(Config::builder()), "no plugin was given");
}

#[test]
fn rewards_get_the_system_prompt_and_the_prefill_as_in_a_run() {
    let builder = Config::builder().reward("seen", |task, rollout| {
        Ok(Score::new(0.0).with_note(serde_json::json!([task.prompt, rollout.prefill]).to_string()))
    });
    let scorer = RolloutScorer::load(&set(builder, &[("system_prompt", "Be brief.")]).build().unwrap()).unwrap();
    let chat = vec![Message::new("user", "Add."), Message::new("assistant", "It is")];
    let scored = scorer.score(&Task::new("1", Prompt::Chat(chat.clone())), &[Rollout::reply(" 4")]);
    let expected = serde_json::json!([[Message::new("system", "Be brief."), chat[0], chat[1]], "It is"]);
    assert_eq!(scored[0].outcomes[0].1.score().unwrap().note, Some(expected.to_string()));
}
