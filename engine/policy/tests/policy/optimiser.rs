use candle_core::{Device, Tensor};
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
    /// How far from PyTorch it may stray.
    tolerance: f64,
}

impl Trainer {
    fn new(recipe: &Recipe, in_8bit: bool) -> Self {
        Self::of("ragged", recipe, in_8bit)
    }

    fn of(case: &str, recipe: &Recipe, in_8bit: bool) -> Self {
        let case = Case::named(case);
        let policy = case.policy(Precision::F32, 2);
        let Recipe { beta1, beta2, epsilon, weight_decay, max_grad_norm, .. } = *recipe;
        let adam =
            AdamW::new(&policy, AdamSettings { beta1, beta2, epsilon, weight_decay, max_grad_norm, in_8bit }).unwrap();
        Self { case, policy, adam, tolerance: if in_8bit { 5e-2 } else { 1e-3 } }
    }

    fn train(&mut self, steps: &[Step]) -> Tensors {
        for step in steps {
            self.case.accumulate(&mut self.policy, &self.case.batch, step.scale);
            let update = self.adam.step(&mut self.policy, step.learning_rate, 1.0).unwrap();
            assert!(update.applied);
            assert!((update.grad_norm / step.grad_norm - 1.0).abs() < self.tolerance);
        }
        self.policy.parameters().unwrap()
    }
}

#[test]
fn clipped_and_unclipped_steps_match_pytorch() {
    let recipe: Recipe = expected("adamw");
    let clipped = recipe.steps.iter().map(|step| step.grad_norm > recipe.max_grad_norm);
    assert_eq!(Vec::from_iter(clipped), [true, false, true, false]);

    let mut trainer = Trainer::new(&recipe, false);
    let start = trainer.policy.parameters().unwrap();
    // The weights themselves would agree to 1e-3 after almost any small update, so compare the changes.
    let change = |mut end: Tensors| {
        end.values_mut().flatten().zip(start.values().flatten()).for_each(|(end, start)| *end -= start);
        end
    };
    assert!(worst_relative_error(&change(trainer.train(&recipe.steps)), &change(expected_tensors("adamw"))) < 1e-3);
}

#[test]
fn steps_in_8_bits_stay_near_pytorchs() {
    let recipe: Recipe = expected("adamw");
    let mut trainer = Trainer::new(&recipe, true);
    let start = trainer.policy.parameters().unwrap();
    let theirs = expected_tensors("adamw");
    let distance = |from: &Tensors| {
        let pairs = from.values().flatten().zip(theirs.values().flatten());
        pairs.map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt()
    };
    let share = distance(&trainer.train(&recipe.steps)) / distance(&start);
    // 32-bit moments would come nearer than the lower bound.
    assert!((1e-3..5e-2).contains(&share), "{share}");
}

#[test]
fn saved_state_resumes_bit_for_bit() {
    let recipe: Recipe = expected("adamw");
    let [wide, narrow] = [false, true].map(|in_8bit| {
        let folder = TempDir::new().unwrap();
        let state = folder.path().join("optimiser.safetensors");
        let mut first = Trainer::new(&recipe, in_8bit);
        first.train(&recipe.steps[..2]);
        first.policy.save_adapter(folder.path(), "ragged-llama").unwrap();
        first.adam.save(&state).unwrap();

        let mut second = Trainer::new(&recipe, in_8bit);
        second.policy.load_adapter(folder.path()).unwrap();
        second.adam.restore(&state).unwrap();
        assert!(second.train(&recipe.steps[2..]) == first.train(&recipe.steps[2..]), "{in_8bit}");
        state.metadata().unwrap().len()
    });
    assert!(3 * narrow < wide, "{narrow} and {wide} bytes");
}

#[test]
fn state_of_another_kind_or_size_is_refused() {
    let recipe: Recipe = expected("adamw");
    let folder = TempDir::new().unwrap();
    let state = folder.path().join("optimiser.safetensors");
    for (in_8bit, bits, optim) in [(false, "holds 32-bit", "adamw_torch"), (true, "holds 8-bit", "adamw_8bit")] {
        Trainer::new(&recipe, in_8bit).adam.save(&state).unwrap();
        let error = Trainer::new(&recipe, !in_8bit).adam.restore(&state).unwrap_err();
        assert!(error.is_input() && error.to_string().contains(bits) && error.to_string().contains(optim), "{error}");
        let error = Trainer::of("tiny", &recipe, in_8bit).adam.restore(&state).unwrap_err();
        assert!(error.is_input() && error.to_string().contains("first_moment holds"), "{error}");
    }
}

#[test]
fn only_the_released_format_is_read() {
    let recipe: Recipe = expected("adamw");
    let folder = TempDir::new().unwrap();
    let state = folder.path().join("optimiser.safetensors");
    let mut trainer = Trainer::new(&recipe, false);
    trainer.train(&recipe.steps[..2]);
    trainer.adam.save(&state).unwrap();
    let mut tensors = candle_core::safetensors::load(&state, &Device::Cpu).unwrap();
    let mut restore_version = |version: f64| {
        tensors.insert("format_version".into(), Tensor::new(version, &Device::Cpu).unwrap());
        candle_core::safetensors::save(&tensors, &state).unwrap();
        let mut adam = Trainer::new(&recipe, false).adam;
        adam.restore(&state).map(|()| adam)
    };
    assert!(restore_version(3.0).is_err_and(|error| error.to_string().contains("format version 3")));
    assert!(restore_version(1.0).is_err_and(|error| error.to_string().contains("format version 1")));
    trainer.adam = restore_version(2.0).unwrap();
    assert!(trainer.train(&recipe.steps[2..]) == Trainer::new(&recipe, false).train(&recipe.steps));
}

#[test]
fn non_finite_gradients_reach_neither_weights_nor_state() {
    let recipe: Recipe = expected("adamw");
    for in_8bit in [false, true] {
        let undisturbed = Trainer::new(&recipe, in_8bit).train(&recipe.steps);
        for poison in [f32::NAN, f32::INFINITY, f32::MAX] {
            let mut trainer = Trainer::new(&recipe, in_8bit);
            let before = trainer.train(&recipe.steps[..2]);
            trainer.case.accumulate(&mut trainer.policy, &trainer.case.batch, poison);
            assert!(!trainer.adam.step(&mut trainer.policy, 1e-3, 1.0).unwrap().applied, "{poison}");
            assert!(trainer.policy.parameters().unwrap() == before, "{poison}");
            assert!(trainer.train(&recipe.steps[2..]) == undisturbed, "{poison}");
        }
    }
}
