//! Every version of AdamW, against what `tests/oracles/make_adam8.py` wrote.

use std::collections::HashMap;
use std::sync::Arc;

use candle_core::Device::Cpu;
use candle_core::{DType, Tensor};
use rollout_emulator::Emulator;
use rollout_kernels::check::{AttentionVariant, Sizes};
use rollout_kernels::gpu::KernelStatus;
use rollout_kernels::ops::{AdamState, AdamState8Bit, AdamStep, Heads, MOMENT_BLOCK, Moment8Bit};
use rollout_kernels::{Isa, Kernels, Precision, Result, random};

fn cpu(isa: Isa, threads: usize) -> Kernels {
    Kernels::cpu(isa, Precision::F32, threads).unwrap()
}

fn versions() -> [(&'static str, Kernels); 3] {
    let heads = Heads { query: 2, key_value: 1, dim: 8 };
    let sizes = Sizes {
        hidden: 40,
        intermediate: 72,
        vocab: 301,
        rank: 3,
        heads,
        variant: AttentionVariant::PLAIN,
        delta_heads: None,
        prompt: 5,
    };
    let (gpu, choices) = Kernels::gpu(Arc::new(Emulator::default()), Precision::Bf16, sizes).unwrap();
    assert!(
        choices.iter().any(|choice| choice.operation == "optimiser" && matches!(choice.status, KernelStatus::Tuned(_)))
    );
    [("reference", Kernels::reference(&Cpu, Precision::F32)), ("CPU", cpu(Isa::best(), 2)), ("GPU", gpu)]
}

fn oracle() -> Result<HashMap<String, Tensor>> {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/expected/adam8.safetensors");
    candle_core::safetensors::load(path, &Cpu)
}

/// The oracle's settings. `number` counts from 1.
fn step(number: i32, decayed: usize) -> AdamStep {
    AdamStep {
        gradient_scale: 1.0,
        one_minus_beta1: 0.1,
        one_minus_beta2: 0.001,
        decay: 0.999,
        decayed,
        step_size: (1e-2 / (1.0 - 0.9f64.powi(number))) as f32,
        second_correction: (1.0 - 0.999f64.powi(number)).powf(-0.5) as f32,
        epsilon: 1e-8,
    }
}

/// Two copies of the parameters: one for each width of the moments.
struct OptimiserBuffers {
    wide: [Tensor; 3],
    parameters: Tensor,
    first: Moment8Bit,
    second: Moment8Bit,
}

impl OptimiserBuffers {
    fn new(start: &Tensor) -> Result<Self> {
        let zeros = || Moment8Bit::zeros(start.elem_count(), &Cpu);
        let wide = [start.copy()?, start.zeros_like()?, start.zeros_like()?];
        Ok(Self { wide, parameters: start.copy()?, first: zeros()?, second: zeros()? })
    }

    fn update(&self, kernels: &Kernels, gradient: &Tensor, step: AdamStep) -> Result<()> {
        let state =
            AdamState8Bit { parameters: &self.parameters, first_moment: &self.first, second_moment: &self.second };
        kernels.optimiser.update_8bit(&state, gradient, &step)?;
        let [parameters, first_moment, second_moment] = &self.wide;
        kernels.optimiser.update(&AdamState { parameters, first_moment, second_moment }, gradient, &step)
    }

    fn values(&self) -> Result<Vec<Vec<f32>>> {
        let narrow = [&self.parameters, &self.first.codes, &self.first.absmax, &self.second.codes, &self.second.absmax];
        self.wide.iter().chain(narrow).map(|tensor| tensor.to_dtype(DType::F32)?.to_vec1()).collect()
    }
}

/// The length of the difference, as a share of the length of `expected`.
fn distance(actual: &Tensor, expected: &Tensor) -> Result<f32> {
    ((actual - expected)?.sqr()?.sum_all()? / expected.sqr()?.sum_all()?)?.sqrt()?.to_scalar()
}

#[test]
fn a_hundred_steps_follow_bitsandbytes_and_pytorch() -> Result<()> {
    let oracle = oracle()?;
    for (name, kernels) in versions() {
        let state = OptimiserBuffers::new(&oracle["start"])?;
        for done in 0..100 {
            let gradient = (&oracle["scale"] * (&oracle["drift"] + oracle["noise"].roll(-131 * done, 0)?)?)?;
            state.update(&kernels, &gradient, step(done + 1, 4096))?;
        }
        let gap = |ours: &Tensor, theirs: &str| {
            distance(&(ours - &oracle["start"])?, &(&oracle[&format!("{theirs}.parameters")] - &oracle["start"])?)
        };
        for (what, gap, tolerance) in [
            ("32 bits against PyTorch", gap(&state.wide[0], "pytorch")?, 1e-4),
            ("8 bits against PyTorch", gap(&state.parameters, "pytorch")?, 5e-2),
            ("8 bits against bitsandbytes", gap(&state.parameters, "stock")?, 1.5e-2),
            ("8 bits against bitsandbytes with nearest codes", gap(&state.parameters, "nearest")?, 1e-3),
        ] {
            println!("{name}, {what}: {gap:e}");
            assert!(gap < tolerance, "{name}, {what}: {gap}");
        }
        for (number, moment) in [(1, &state.first), (2, &state.second)] {
            let other_codes = moment.codes.ne(&oracle[&format!("nearest.state{number}")])?;
            let share: f32 = other_codes.to_dtype(DType::F32)?.mean_all()?.to_scalar()?;
            let absmax = distance(&moment.absmax, &oracle[&format!("nearest.absmax{number}")])?;
            println!("{name}, moment {number}: {share:e} of the codes differ, and absmax by {absmax:e}");
            assert!(share < 5e-3 && absmax < 1e-4, "{name}, moment {number}: {share}, {absmax}");
        }
    }
    Ok(())
}

#[test]
fn each_level_of_the_maps_of_bitsandbytes_gets_its_own_code() -> Result<()> {
    let oracle = oracle()?;
    let all_codes = Vec::from_iter(0..=255u8);
    let forgetful = AdamStep { one_minus_beta1: 1.0, one_minus_beta2: 1.0, ..step(1, 0) };
    for (name, kernels) in versions() {
        let [signed, unsigned] =
            [OptimiserBuffers::new(&oracle["signed"])?, OptimiserBuffers::new(&oracle["unsigned"])?];
        signed.update(&kernels, &oracle["signed"], forgetful)?;
        unsigned.update(&kernels, &oracle["unsigned"].sqrt()?, forgetful)?;
        assert_eq!(signed.first.codes.to_vec1::<u8>()?, all_codes, "{name}");
        assert_eq!(unsigned.second.codes.to_vec1::<u8>()?, all_codes, "{name}");
    }
    Ok(())
}

#[test]
fn only_the_leading_parameters_decay() -> Result<()> {
    const COUNT: usize = 9001;
    let start = Tensor::ones(COUNT, DType::F32, &Cpu)?;
    for (name, kernels) in versions() {
        for decayed in [0, 1, MOMENT_BLOCK, 8200, COUNT] {
            let state = OptimiserBuffers::new(&start)?;
            state.update(&kernels, &start.zeros_like()?, step(1, decayed))?;
            let expected = Vec::from_iter((0..COUNT).map(|index| if index < decayed { 0.999f32 } else { 1.0 }));
            for parameters in [&state.wide[0], &state.parameters] {
                assert!(parameters.to_vec1::<f32>()? == expected, "{name}, {decayed}");
            }
        }
    }
    Ok(())
}

/// With its second moment rounded to 0, the second parameter would move by a hundred times the learning rate.
#[test]
fn a_small_gradient_beside_a_large_one_does_not_leap_when_it_stops() -> Result<()> {
    for (name, kernels) in versions() {
        let state = OptimiserBuffers::new(&Tensor::zeros(2, DType::F32, &Cpu)?)?;
        state.update(&kernels, &Tensor::new(&[1e-1f32, 1e-5], &Cpu)?, step(1, 0))?;
        state.update(&kernels, &Tensor::new(&[1e-1f32, 0.0], &Cpu)?, step(2, 0))?;
        let moved = -state.parameters.to_vec1::<f32>()?[1];
        assert!((1e-2..2e-2).contains(&moved), "{name}: {moved}");
    }
    Ok(())
}

#[test]
fn the_bits_are_the_references_on_any_threads_and_instructions() -> Result<()> {
    // More than the reference takes at once.
    const COUNT: usize = (1 << 20) + 9001;
    let draw = |seed| Tensor::from_vec(random::symmetric(seed, COUNT, 1.0), COUNT, &Cpu);
    let trained = |kernels: Kernels| {
        let state = OptimiserBuffers::new(&draw(0)?)?;
        for number in 1..3 {
            state.update(&kernels, &draw(number as u64)?, step(number, COUNT - 500))?;
        }
        state.values()
    };
    let expected = trained(Kernels::reference(&Cpu, Precision::F32))?;
    for isa in Isa::available() {
        for threads in [1, 3] {
            assert!(trained(cpu(isa, threads))? == expected, "{isa:?}, {threads}");
        }
    }
    Ok(())
}

#[test]
fn moments_of_another_size_are_refused() -> Result<()> {
    let start = Tensor::ones(300, DType::F32, &Cpu)?;
    for (name, kernels) in versions() {
        let state = OptimiserBuffers { second: Moment8Bit::zeros(299, &Cpu)?, ..OptimiserBuffers::new(&start)? };
        let error = state.update(&kernels, &start, step(1, 0)).unwrap_err().to_string();
        assert!(error.contains("needs [300] of U8, and got [299]"), "{name}: {error}");
    }
    Ok(())
}
