//! Against the runs of TRL's own trainer that `tests/oracles/make_methods.py` made.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;

use super::episode::{Episode, Group, Piece, advantages};
use super::gradient::{Lesson, judged};
use super::judge::Rewards;
use super::metrics::Metrics;
use super::tests::{task, trainer};
use super::trainer::Trainer;
use crate::config::Settings;
use crate::grpo::schedule::learning_rate;
use crate::scoring::{Outcome, Score};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures");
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

    /// Each piece trains the next `piece_length` tokens after all that came before, so the log-probs are the same.
    fn groups(&self, piece_length: usize) -> Vec<Group> {
        let episode = |row: usize| {
            let (prompt, completion) = (&self.prompt_ids[row], &self.completion_ids[row]);
            let mut ids = prompt.clone();
            let piece = |own: &[u32]| {
                let mask = [vec![false; ids.len()], vec![true; own.len()]].concat();
                ids.extend(own);
                Piece { ids: ids.clone(), mask, log_probs: vec![0.0; own.len()] }
            };
            Episode {
                pieces: completion.chunks(piece_length).map(piece).collect(),
                entropies: vec![0.0; completion.len()],
                truncated: completion.last() != Some(&EOS),
                ..Episode::default()
            }
        };
        let outcome = |score: &Option<f64>| Outcome::new(Ok(score.map_or_else(Score::not_applicable, Score::new)));
        let group = |rows: &[usize]| Group {
            task: Arc::new(task("a")),
            episodes: rows.iter().copied().map(episode).collect(),
            rollouts: Vec::new(),
            outcomes: rows.iter().map(|&row| self.scores[row].iter().map(outcome).collect()).collect(),
        };
        Vec::from_iter(0..self.scores.len()).chunks(4).map(group).collect()
    }

    fn rewards(&self) -> Rewards {
        Rewards::weighted(&self.weights)
    }
}

impl Run {
    fn trainer(&self, micro_batch_tokens: usize) -> Trainer {
        let settings: Settings = serde_json::from_value(self.settings.clone()).unwrap();
        trainer(Settings {
            // TRL's default, also for cispo.
            epsilon_high: settings.epsilon_high.or(Some(settings.epsilon)),
            adapter: Some(Path::new(FIXTURES).join("peft-adapter")),
            micro_batch_tokens: Some(micro_batch_tokens),
            ..settings
        })
    }

    #[track_caller]
    fn assert_near(&self, found: &[f64], expected: &[f64]) {
        let squares = |values: &mut dyn Iterator<Item = f64>| values.map(|value| value * value).sum::<f64>();
        let gaps = squares(&mut found.iter().zip(expected).map(|(a, b)| a - b));
        let error = (gaps / squares(&mut expected.iter().copied())).sqrt();
        println!("relative error {error:.1e}");
        assert!(error < 1e-3, "off by {error} with {}", self.settings);
    }
}

/// A count sketch, which keeps the distance between two vectors.
fn sketch(tensors: BTreeMap<String, Vec<f32>>) -> Vec<f64> {
    let (mut sums, mut state) = (vec![0.0; BUCKETS], 0u64);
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
        let Trainer { settings, mut policy, mut optimizer, .. } = run.trainer(10_000);
        let advantages = advantages(&groups, &oracle.rewards(), &settings);
        assert!(run.gradients.len() >= 5);
        for (gradients, step) in run.gradients.chunks(settings.num_iterations).zip(0..) {
            let mut lesson = Lesson::new(judged(&groups, &advantages), &settings);
            for (expected, iteration) in gradients.iter().zip(0..) {
                let divisor = lesson.accumulate(&mut policy, 0).unwrap().divisor(&settings);
                let found = Vec::from_iter(sketch(policy.gradients().unwrap()).iter().map(|sum| sum / divisor));
                run.assert_near(&found, expected);
                optimizer.step(&mut policy, learning_rate(&settings, step, iteration), divisor).unwrap();
            }
        }
    }
}

fn assert_runs_match(piece_length: usize, micro_batch_tokens: usize) {
    let oracle = Oracle::read();
    let groups = oracle.groups(piece_length);
    for run in &oracle.runs {
        let mut trainer = run.trainer(micro_batch_tokens);
        let advantages = advantages(&groups, &oracle.rewards(), &trainer.settings);
        let start = sketch(trainer.policy.parameters().unwrap());
        for (expected, step) in run.metrics.iter().zip(0..) {
            let mut metrics = Metrics::default();
            trainer.learn(step, &groups, &advantages, &mut metrics).unwrap();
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
fn so_it_does_with_episodes_in_pieces_across_micro_batches() {
    assert_runs_match(3, 14);
}
