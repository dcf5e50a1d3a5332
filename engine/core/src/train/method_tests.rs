//! Against the runs of TRL's own trainer that `tests/oracles/make_methods.py` made.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;

use super::learner::{AccumulateRequest, ForwardBackward};
use super::metrics::Metrics;
use super::tests::{task, trainer, update};
use super::trainer::Trainer;
use crate::algo::advantages::advantages;
use crate::algo::batch::TrainBatch;
use crate::algo::schedule::LearningRateSchedule;
use crate::config::Settings;
use crate::reward::spec::RewardSpec;
use crate::types::{Group, Outcome, Score, Segment, Trajectory};

pub(super) const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures");
const EOS: u32 = 1;
const BUCKETS: usize = 48;

#[derive(Deserialize)]
struct Oracle {
    prompt_ids: Vec<Vec<u32>>,
    completion_ids: Vec<Vec<u32>>,
    scores: Vec<Vec<Option<f64>>>,
    weights: Vec<f64>,
    runs: Vec<Run>,
}

#[derive(Deserialize)]
struct Run {
    settings: serde_json::Value,
    /// The sketch of each update's gradient.
    gradients: Vec<Vec<f64>>,
    /// One for each step.
    metrics: Vec<BTreeMap<String, f64>>,
    /// The sketch of how far the weights moved.
    change: Vec<f64>,
}

impl Oracle {
    fn read() -> Self {
        serde_json::from_slice(&std::fs::read(format!("{FIXTURES}/expected/methods.json")).unwrap()).unwrap()
    }

    /// Each segment trains the next `segment_length` tokens after all that came before, so the log-probs are the same.
    fn groups(&self, segment_length: usize) -> Vec<Group> {
        let trajectory = |row: usize| {
            let prompt = &self.prompt_ids[row];
            let completion = &self.completion_ids[row];
            let mut ids = prompt.clone();
            let segment = |own: &[u32]| {
                let mask = [vec![false; ids.len()], vec![true; own.len()]].concat();
                ids.extend(own);
                Segment { ids: ids.clone(), mask, log_probs: vec![0.0; own.len()] }
            };
            Trajectory {
                segments: completion.chunks(segment_length).map(segment).collect(),
                entropies: vec![0.0; completion.len()],
                truncated: completion.last() != Some(&EOS),
                ..Trajectory::default()
            }
        };
        let outcome = |score: &Option<f64>| Outcome::new(Ok(score.map_or_else(Score::not_applicable, Score::new)));
        let group = |rows: &[usize]| Group {
            task: Arc::new(task("a")),
            trajectories: rows.iter().copied().map(trajectory).collect(),
            rollouts: Vec::new(),
            outcomes: rows.iter().map(|&row| self.scores[row].iter().map(outcome).collect()).collect(),
        };
        Vec::from_iter(0..self.scores.len()).chunks(4).map(group).collect()
    }

    fn rewards(&self) -> Vec<RewardSpec> {
        RewardSpec::weighted(&self.weights)
    }
}

impl Run {
    fn settings(&self, micro_batch_tokens: usize) -> Settings {
        let mut settings = Settings::from_toml(&toml::to_string(&self.settings).unwrap()).unwrap();
        // TRL's default, also for cispo.
        settings.loss.epsilon_high.get_or_insert(settings.loss.epsilon);
        settings.policy.adapter = Some(Path::new(FIXTURES).join("peft-adapter"));
        settings.hardware.micro_batch_tokens = Some(micro_batch_tokens);
        settings
    }

    #[track_caller]
    fn assert_near(&self, found: &[f64], expected: &[f64]) {
        let error = relative_error(found, expected);
        assert!(error < 1e-3, "off by {error} with {}", self.settings);
    }
}

pub(super) fn relative_error(found: &[f64], expected: &[f64]) -> f64 {
    let squares = |values: &mut dyn Iterator<Item = f64>| values.map(|value| value * value).sum::<f64>();
    let gaps = squares(&mut found.iter().zip(expected).map(|(a, b)| a - b));
    let error = (gaps / squares(&mut expected.iter().copied())).sqrt();
    println!("relative error {error:.1e}");
    error
}

/// A count sketch, which keeps the distance between two vectors.
pub(super) fn sketch(tensors: BTreeMap<String, Vec<f32>>) -> Vec<f64> {
    let mut sums = vec![0.0; BUCKETS];
    let mut state = 0u64;
    for value in tensors.into_values().flatten() {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        sums[(state >> 32) as usize % BUCKETS] += f64::from(if state >> 63 == 1 { -value } else { value });
    }
    sums
}

#[test]
fn every_gradient_of_each_variant_is_trls() {
    let oracle = Oracle::read();
    let groups = oracle.groups(usize::MAX);
    for run in &oracle.runs {
        let settings = run.settings(10_000);
        let Trainer { mut policy, mut learner, .. } = trainer(settings.clone());
        let schedule = LearningRateSchedule::new(&settings.optimizer, &settings.training);
        let mut passes = ForwardBackward::new(&settings);
        let advantages = advantages(&groups, &oracle.rewards(), &settings.loss);
        assert!(run.gradients.len() >= 5);
        for (gradients, step) in run.gradients.chunks(settings.training.num_iterations).zip(0..) {
            for (expected, iteration) in gradients.iter().zip(0..) {
                let batch = TrainBatch::new(0, &groups, &advantages, &settings.loss);
                let stats = passes.run(&mut policy, &AccumulateRequest { batch, step, iteration }).unwrap();
                let divisor = learner.objective().divisor(stats.trajectories.len(), stats.tokens());
                let found = Vec::from_iter(sketch(policy.gradients().unwrap()).iter().map(|sum| sum / divisor));
                run.assert_near(&found, expected);
                learner.optimizer.step(&mut policy, schedule.at(step, iteration), divisor).unwrap();
            }
        }
    }
}

fn assert_runs_match(segment_length: usize, micro_batch_tokens: usize) {
    let oracle = Oracle::read();
    let groups = oracle.groups(segment_length);
    for run in &oracle.runs {
        let mut trainer = trainer(run.settings(micro_batch_tokens));
        let advantages = advantages(&groups, &oracle.rewards(), trainer.learner.objective().settings());
        let start = sketch(trainer.policy.parameters().unwrap());
        for (expected, step) in run.metrics.iter().zip(0..) {
            let mut metrics = Metrics::default();
            update(&mut trainer, step, &groups, &advantages, &mut metrics);
            let found = metrics.into_values();
            for (name, expected) in expected {
                let is_near = (found[name] - expected).abs() <= 1e-3 * expected.abs() + 1e-6;
                assert!(is_near, "{name} is {}, not {expected}, in step {step} of {}", found[name], run.settings);
            }
        }
        let end = sketch(trainer.policy.parameters().unwrap());
        run.assert_near(&end.iter().zip(start).map(|(end, start)| end - start).collect::<Vec<_>>(), &run.change);
    }
}

#[test]
fn each_variant_ends_at_trls_weights_with_its_metrics() {
    assert_runs_match(usize::MAX, 10_000);
}

#[test]
fn so_it_does_with_trajectories_in_segments_across_micro_batches() {
    assert_runs_match(3, 14);
}
