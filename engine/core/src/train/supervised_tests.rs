//! From a file's rows to new weights, against the runs of TRL's `SFTTrainer` that `tests/oracles/make_sft.py` made.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

use super::method_tests::{FIXTURES, relative_error, sketch};
use super::trainer::Trainer;
use crate::Config;
use crate::algo::batch::TrainBatch;
use crate::config::Dtype;
use crate::distributed::process_group::ProcessGroup;
use crate::events::Subscribers;
use crate::setup::checks::{Loaded, Setup, SetupFor};
use crate::tasks::repeats::TrainedOn;

#[derive(Deserialize)]
struct Oracle {
    /// For the tiny model. It writes tool calls.
    template: String,
    runs: Vec<Run>,
}

#[derive(Deserialize)]
struct Run {
    /// `None` is the tiny model.
    model: Option<String>,
    lora: bool,
    learning_rate: f64,
    rows: Vec<Value>,
    ids: Vec<Vec<u32>>,
    trained_ids: Vec<Vec<u32>>,
    /// The sketch of each step's gradient. The real model has none.
    gradients: Vec<Vec<f64>>,
    metrics: Vec<BTreeMap<String, f64>>,
}

impl Oracle {
    fn read() -> Self {
        serde_json::from_slice(&fs::read(format!("{FIXTURES}/expected/sft.json")).unwrap()).unwrap()
    }

    /// Every step has all of the rows.
    fn trainer(&self, run: &Run, micro_batch_tokens: usize) -> Trainer {
        let folder = TempDir::new().unwrap();
        for file in fs::read_dir(Path::new(FIXTURES).join("tiny-llama")).unwrap().map(Result::unwrap) {
            fs::write(folder.path().join(file.file_name()), fs::read(file.path()).unwrap()).unwrap();
        }
        fs::write(folder.path().join("chat_template.jinja"), &self.template).unwrap();
        let data = folder.path().join("rows.jsonl");
        fs::write(&data, String::from_iter(run.rows.iter().map(|row| format!("{row}\n")))).unwrap();
        let config = Config::builder().with(|settings| {
            settings.model(run.model.clone().unwrap_or(folder.path().display().to_string())).dtype(Dtype::Float32);
            settings.use_peft(run.lora).adapter(run.lora.then(|| Path::new(FIXTURES).join("peft-adapter")));
            settings.max_steps(0).eval_tasks(0).micro_batch_tokens(Some(micro_batch_tokens));
            // Neither has a part in a supervised step.
            settings.temperature(0.5).beta(0.1);
            settings.sft().data(Some(data)).steps(Some(3)).learning_rate(Some(run.learning_rate));
        });
        let subscribers = &mut Subscribers::default();
        let training = SetupFor::Training { task_plugins: None };
        let config = config.unwrap().build().unwrap();
        let mut setup = Setup::check(config, training, &TrainedOn::default(), subscribers).unwrap();
        let examples = setup.supervision.take().map(|supervision| supervision.examples);
        let Loaded { settings, policy, worker, training, .. } =
            setup.load(ProcessGroup::default(), subscribers).unwrap();
        let mut trainer = Trainer::new(policy, worker, training, &settings).unwrap();
        trainer.examples = examples;
        trainer
    }
}

#[test]
fn the_ids_and_the_tokens_that_carry_the_loss_are_trls() {
    let oracle = Oracle::read();
    for run in &oracle.runs {
        let examples = oracle.trainer(run, 10_000).examples.unwrap().training;
        assert_eq!(examples.len(), run.rows.len());
        for ((example, ids), trained_ids) in examples.iter().zip(&run.ids).zip(&run.trained_ids) {
            let [segment] = &example[..] else { panic!("{} segments", example.len()) };
            // TRL keeps the line break after the last EOS.
            assert!(ids.starts_with(&segment.ids) && ids.len() <= segment.ids.len() + 1, "{:?}", segment.ids);
            let trained = segment.ids.iter().zip(&segment.mask).filter(|(_, is_trained)| **is_trained);
            assert_eq!(Vec::from_iter(trained.map(|(id, _)| *id)), *trained_ids);
        }
    }
}

#[test]
fn each_steps_loss_and_gradient_are_trls_in_one_micro_batch_and_in_many() {
    let oracle = Oracle::read();
    for (run, micro_batch_tokens) in oracle.runs.iter().flat_map(|run| [(run, 10_000), (run, 37)]) {
        if run.model.is_some() && micro_batch_tokens == 37 {
            continue;
        }
        let mut trainer = oracle.trainer(run, micro_batch_tokens);
        let tokens = run.trained_ids.iter().flatten().count() as f64;
        for (expected, step) in run.metrics.iter().zip(0..) {
            if let Some(expected) = run.gradients.get(step as usize) {
                let mut copy = oracle.trainer(run, micro_batch_tokens);
                (0..step).for_each(|earlier| drop(copy.step(earlier).unwrap()));
                let batch = TrainBatch::of_examples(copy.examples.as_ref().unwrap().for_step(step));
                copy.learner.accumulate(&mut copy.policy, step, batch).unwrap();
                let found = Vec::from_iter(sketch(copy.policy.gradients().unwrap()).iter().map(|sum| sum / tokens));
                assert!(relative_error(&found, expected) < 1e-3, "the gradient of step {step}");
            }
            let found = trainer.step(step).unwrap().report.metrics;
            for (name, expected) in expected {
                let error = relative_error(&[found[name]], &[*expected]);
                assert!(error < 1e-3, "{name} is {}, not {expected}, in step {step}", found[name]);
            }
        }
    }
}

#[test]
fn the_held_out_loss_is_the_training_loss_and_leaves_no_gradient() {
    let oracle = Oracle::read();
    let run = &oracle.runs[0];
    let mut trainer = oracle.trainer(run, 10_000);
    let examples = trainer.examples.as_mut().unwrap();
    // More than one batch of them.
    examples.held_out = examples.training.iter().cycle().take(8 * run.rows.len()).cloned().collect();
    let loss = trainer.held_out_loss().unwrap().unwrap();
    assert!(relative_error(&[loss], &[run.metrics[0]["loss"]]) < 1e-5, "{loss}");
    let step = trainer.step(0).unwrap().report.metrics;
    assert!(relative_error(&[step["grad_norm"]], &[run.metrics[0]["grad_norm"]]) < 1e-3);
}
