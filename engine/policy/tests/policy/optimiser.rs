use rollout_policy::{AdamSettings, AdamW, Policy, Precision};
use serde::Deserialize;
use tempfile::TempDir;

use crate::support::*;

/// Steps of PyTorch's AdamW on the "ragged" case.
#[derive(Deserialize)]
struct Recipe {
    beta1: f64,
    beta2: f64,
    epsilon: f64,
    weight_decay: f64,
    max_grad_norm: f64,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Step {
    scale: f32,
    learning_rate: f64,
    grad_norm: f64,
}

struct Trainer {
    case: Case,
    policy: Policy,
    adam: AdamW,
}

impl Trainer {
    fn new(recipe: &Recipe) -> Self {
        let case = Case::named("ragged");
        let policy = case.policy(Precision::F32, 2);
        let Recipe { beta1, beta2, epsilon, weight_decay, max_grad_norm, .. } = *recipe;
        let adam = AdamW::new(&policy, AdamSettings { beta1, beta2, epsilon, weight_decay, max_grad_norm }).unwrap();
        Self { case, policy, adam }
    }

    fn train(&mut self, steps: &[Step]) -> Tensors {
        for step in steps {
            self.case.accumulate(&mut self.policy, &self.case.batch, step.scale);
            let update = self.adam.step(&mut self.policy, step.learning_rate).unwrap();
            assert!(update.applied);
            assert!((update.grad_norm / step.grad_norm - 1.0).abs() < 1e-3);
        }
        self.policy.parameters().unwrap()
    }
}

#[test]
fn clipped_and_unclipped_steps_match_pytorch() {
    let recipe: Recipe = expected("adamw");
    let clipped = recipe.steps.iter().map(|step| step.grad_norm > recipe.max_grad_norm);
    assert_eq!(Vec::from_iter(clipped), [true, false, true, false]);

    let mut trainer = Trainer::new(&recipe);
    let start = trainer.policy.parameters().unwrap();
    // The weights themselves would agree to 1e-3 after almost any small update, so compare the changes.
    let change = |mut end: Tensors| {
        end.values_mut().flatten().zip(start.values().flatten()).for_each(|(end, start)| *end -= start);
        end
    };
    assert!(worst_relative_error(&change(trainer.train(&recipe.steps)), &change(expected_tensors("adamw"))) < 1e-3);
}

#[test]
fn saved_state_resumes_bit_for_bit() {
    let recipe: Recipe = expected("adamw");
    let folder = TempDir::new().unwrap();
    let state = folder.path().join("optimiser.safetensors");
    let mut first = Trainer::new(&recipe);
    first.train(&recipe.steps[..2]);
    first.policy.save_adapter(folder.path(), "ragged-llama").unwrap();
    first.adam.save(&state).unwrap();

    let mut second = Trainer::new(&recipe);
    second.policy.load_adapter(folder.path()).unwrap();
    second.adam.restore(&state).unwrap();
    assert!(second.train(&recipe.steps[2..]) == first.train(&recipe.steps[2..]));
}

#[test]
fn non_finite_gradients_reach_neither_weights_nor_state() {
    let recipe: Recipe = expected("adamw");
    let undisturbed = Trainer::new(&recipe).train(&recipe.steps);
    for poison in [f32::NAN, f32::INFINITY, f32::MAX] {
        let mut trainer = Trainer::new(&recipe);
        let before = trainer.train(&recipe.steps[..2]);
        trainer.case.accumulate(&mut trainer.policy, &trainer.case.batch, poison);
        assert!(!trainer.adam.step(&mut trainer.policy, 1e-3).unwrap().applied, "{poison}");
        assert!(trainer.policy.parameters().unwrap() == before, "{poison}");
        assert!(trainer.train(&recipe.steps[2..]) == undisturbed, "{poison}");
    }
}
