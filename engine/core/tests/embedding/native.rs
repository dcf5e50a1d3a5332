//! Training with closures as rewards.

use rollout_engine::{Error, Event, Sample, Training};
use tempfile::TempDir;

use crate::support::{jsonl, letter_share, letters, refused, set, tiny, train, without_tasks};

#[test]
fn a_closure_alone_teaches_the_model() {
    let out = TempDir::new().unwrap();
    let settings = [("max_steps", "30"), ("num_generations", "8"), ("learning_rate", "0.02"), ("eval_tasks", "0")];
    let (summary, heard) = train(set(letters(tiny(out.path())), &settings));
    assert_eq!(summary.unwrap().steps, 30);
    let mean = |steps: &[Vec<Sample>]| steps.iter().flatten().map(|sample| sample.reward.unwrap()).sum::<f64>() / 80.0;
    let first = mean(&heard.steps[..5]);
    let last = mean(&heard.steps[25..]);
    assert!(last > first + 0.15, "{first} to {last}");
}

#[test]
fn subscribers_read_the_samples_that_the_folder_records() {
    let out = TempDir::new().unwrap();
    let seeds = letters(tiny(out.path())).reward("seed", |_, rollout| Ok((rollout.seed % 1000) as f64));
    let weights = [("plugins.letters.weight", "3"), ("plugins.seed.weight", "0"), ("plugins.answer.weight", "0")];
    let (summary, heard) = train(set(seeds.plugins(["builtin:answer"]), &weights));
    summary.unwrap();
    let [before, after] = &heard.evaluations[..] else { panic!("there are two evaluations") };
    let samples: Vec<&Sample> = before.iter().chain(&heard.steps).chain(after).flatten().collect();
    let lines = jsonl(&out.path().join("samples.jsonl"));
    assert_eq!((samples.len(), lines.len()), (24, 24));
    for (sample, line) in samples.into_iter().zip(lines) {
        assert_eq!(Vec::from_iter(sample.outcomes.iter().map(|(name, _)| name)), ["answer", "letters", "seed"]);
        assert_eq!(sample.reward, Some(3.0 * letter_share(&sample.completion)));
        assert_eq!(sample.outcomes[2].1.value(), Some((sample.seed % 1000) as f64));
        assert_eq!(sample.advantage.is_some(), line["phase"] == "train");
        assert!(line["task"]["id"] == *sample.task.id && line["completion"] == *sample.completion, "{line}");
        assert!(line["seed"] == sample.seed && line["prefill"] == "" && line.get("state").is_none(), "{line}");
    }
}

#[test]
fn a_closure_scores_beside_an_environment_and_sees_its_state() {
    let out = TempDir::new().unwrap();
    let builder = without_tasks(out.path()).reward("keys", |_, rollout| Ok(rollout.state.len() as f64));
    let settings = [("max_steps", "1"), ("max_turns", "1"), ("eval_tasks", "0"), ("plugins.incident.timeout", "60s")];
    let (summary, heard) = train(set(builder.plugins(["builtin:incident"]), &settings));
    summary.unwrap();
    let sample = &heard.steps[0][0];
    let line = &jsonl(&out.path().join("samples.jsonl"))[0];
    assert_eq!(Vec::from_iter(sample.outcomes.iter().map(|(name, _)| name)), ["keys", "incident"]);
    assert_eq!(sample.outcomes[0].1.value(), Some(sample.state.len() as f64));
    assert_eq!(line["state"].as_object(), Some(&sample.state));
}

#[test]
fn a_failing_closure_follows_its_policy() {
    let run = |policy: &str, always: bool| {
        let out = TempDir::new().unwrap();
        let flaky = tiny(out.path()).reward("flaky", move |_, rollout| match always || rollout.seed % 2 == 0 {
            true => panic!("bad luck"),
            false => Ok(1.0),
        });
        train(set(flaky, &[("plugins.flaky.on_failure", policy), ("max_steps", "4"), ("eval_tasks", "0")]))
    };
    let (summary, heard) = run("0", false);
    let (failed, scored): (Vec<_>, Vec<_>) = heard.steps.iter().flatten().partition(|sample| sample.reward.is_none());
    assert_eq!(summary.unwrap().failures["flaky"], failed.len() as u64);
    assert!(failed.iter().any(|sample| sample.advantage < Some(0.0)));
    assert!(scored.iter().all(|sample| sample.advantage >= Some(0.0)));
    assert!(heard.warnings.iter().any(|warning| warning.contains("`flaky`") && warning.contains("bad luck")));

    for (policy, always, words) in [("stop", false, "plugins.flaky.on_failure"), ("worst", true, "keeps failing")] {
        let error = run(policy, always).0.unwrap_err();
        assert!(matches!(&error, Error::Plugin(message) if message.contains(words)), "{error:?}");
    }
}

#[test]
fn a_plugin_is_swapped_beside_a_closure_which_itself_cannot_be() {
    let out = TempDir::new().unwrap();
    let training = Training::new(letters(tiny(out.path())).plugins(["builtin:answer"]).build().unwrap());
    let swapper = training.swapper();
    let format = include_bytes!("../../builtin/format.wasm");
    let training = training.subscribe(move |event| {
        if matches!(event, Event::Stepped(report) if report.step == 1) {
            assert!(swapper.swap("letters", format).unwrap_err().to_string().contains("a native reward"));
            swapper.swap("answer", format).unwrap();
        }
    });
    training.run().unwrap();
    let steps = jsonl(&out.path().join("metrics.jsonl"));
    assert_ne!(steps[0]["plugins"]["answer"], steps[1]["plugins"]["answer"]);
    let samples = jsonl(&out.path().join("samples.jsonl"));
    assert!(samples.iter().all(|line| line["plugins"]["letters"]["value"].is_number()));
}

#[test]
fn an_edit_of_a_closures_settings_is_not_passed_over_in_silence() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("engine.toml");
    std::fs::write(&file, "plugins.one.weight = 2").unwrap();
    let builder = tiny(&folder.path().join("out")).file(&file).unwrap();
    let edit = std::sync::Once::new();
    let (summary, heard) = train(builder.reward("one", move |_, _| {
        edit.call_once(|| std::fs::write(&file, "plugins.one.weight = 50").unwrap());
        Ok(1.0)
    }));
    summary.unwrap();
    assert!(heard.steps.iter().flatten().all(|sample| sample.reward == Some(2.0)));
    assert!(heard.warnings.iter().any(|warning| warning.contains("`one` keeps the settings")), "{:?}", heard.warnings);
}

#[test]
fn the_programs_tasks_refuse_a_prompt_template_that_they_would_ignore() {
    let builder = rollout_engine::Config::builder().data([crate::support::task(0)]);
    refused(set(builder, &[("prompt_template", "Q: {{ answer }}")]).build(), "`prompt_template` makes prompts from");
}
