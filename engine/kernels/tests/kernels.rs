use candle_core::{D, Device, Tensor, Var};
use rollout_kernels::check::{AttentionVariant, Sizes, compare};
use rollout_kernels::ops::{
    Activation, AttentionInput, DeltaHeads, HeadNorms, Heads, LoraWeights, Packing, RmsNorm, SamplingParams,
};
use rollout_kernels::{Isa, Kernels, Precision, Result, random};

const RAGGED: Sizes = Sizes {
    hidden: 37,
    intermediate: 75,
    vocab: 301,
    rank: 3,
    heads: Heads { query: 6, key_value: 2, dim: 10 },
    variant: AttentionVariant::all(4),
    delta_heads: Some(DeltaHeads { key: 2, value: 6, key_dim: 11, value_dim: 37, taps: 4 }),
    prompt: 45,
};
/// Past the blocks that a matmul is cut into, in rows and in depth.
const LARGE: Sizes = Sizes {
    hidden: 96,
    intermediate: 2112,
    vocab: 4096,
    rank: 48,
    heads: Heads { query: 4, key_value: 4, dim: 64 },
    variant: AttentionVariant::all(16),
    delta_heads: Some(DeltaHeads { key: 1, value: 1, key_dim: 64, value_dim: 48, taps: 1 }),
    prompt: 128,
};

fn draw(seed: u64, shape: &[usize]) -> Tensor {
    Tensor::from_vec(random::symmetric(seed, shape.iter().product(), 1.0), shape, &Device::Cpu).unwrap()
}

fn largest_gap(a: &Tensor, b: &Tensor) -> Result<f32> {
    (a - b)?.abs()?.max_all()?.to_scalar()
}

#[test]
fn every_instruction_set_agrees_with_the_reference() -> Result<()> {
    for isa in Isa::available() {
        for precision in [Precision::F32, Precision::Bf16] {
            for sizes in [RAGGED, LARGE] {
                for comparison in compare(&Kernels::cpu(isa, precision, 3)?, sizes)? {
                    assert!(comparison.agrees(), "{isa:?} {precision:?} {sizes:?}: {comparison:?}");
                }
            }
        }
    }
    Ok(())
}

#[test]
fn the_comparison_notices_a_coarser_kernel() -> Result<()> {
    let mut kernels = Kernels::cpu(Isa::best(), Precision::F32, 1)?;
    struct Off(Kernels);
    impl rollout_kernels::ops::SwiGlu for Off {
        fn forward(&self, gate_up: &Tensor, activation: Activation) -> Result<Tensor> {
            self.0.swiglu.forward(gate_up, activation)
        }
        fn backward(&self, gate_up: &Tensor, activation: Activation, dy: &Tensor) -> Result<Tensor> {
            self.0.swiglu.backward(gate_up, activation, dy)? * 1.001
        }
    }
    kernels.swiglu = std::sync::Arc::new(Off(kernels.clone()));
    let failed: Vec<_> = compare(&kernels, RAGGED)?.into_iter().filter(|v| !v.agrees()).map(|v| v.operation).collect();
    assert_eq!(failed, ["swiglu"]);
    Ok(())
}

/// The references' hand-written gradients, against candle's autograd through their forward passes.
#[test]
fn reference_gradients_match_autograd() -> Result<()> {
    let kernels = Kernels::reference(&Device::Cpu, Precision::F32);
    let heads = RAGGED.heads;
    let rows = 11;
    let x = Var::from_tensor(&draw(1, &[rows, heads.fused_width()]))?;
    let check = |name: &str, y: Tensor, backward: &dyn Fn(&Tensor) -> Result<Tensor>| -> Result<()> {
        let dy = draw(2, y.dims());
        let expected = (y * &dy)?.sum_all()?.backward()?.get(&x).unwrap().clone();
        let gap = largest_gap(&backward(&dy)?, &expected)?;
        assert!(gap < 1e-5, "{name}: {gap}");
        Ok(())
    };
    let scale = |seed, width| RmsNorm { weight: draw(seed, &[width]), epsilon: 0.01 };

    let whole = scale(3, heads.fused_width());
    check("norm", kernels.norm.forward(&x, None, &whole)?.1, &|dy| kernels.norm.backward(&x, &whole, dy, None))?;
    for activation in [Activation::Silu, Activation::GeluTanh] {
        check("swiglu", kernels.swiglu.forward(&x, activation)?, &|dy| kernels.swiglu.backward(&x, activation, dy))?;
    }
    let [gated, gate] = [0, 1].map(|half| x.narrow(1, half * 50, 50).unwrap());
    check("attention gate", kernels.attention_gate.forward(&gated, &gate)?, &|dy| {
        Tensor::cat(&<[Tensor; 2]>::from(kernels.attention_gate.backward(&gated, &gate, dy)?), 1)
    })?;

    let packing = &Packing::new((0..9).chain(4..6).collect());
    let after_past = &Packing::new((3..6).chain(4..7).chain(1..3).collect());
    for window in [None, Some(3)] {
        let input = AttentionInput { qkv: &x, past: None, packing, heads, window };
        let attended = kernels.attention.forward(input)?;
        let backward = |dy: &Tensor| Ok(kernels.attention.backward(input, &attended, dy)?.qkv);
        check("attention", attended.output.clone(), &backward)?;

        // The keys and values of the first three rows serve as the past of the others.
        let past = x.narrow(0, 0, 3)?.narrow(1, heads.query_width(), 2 * heads.key_width())?;
        let input = AttentionInput { qkv: &x.narrow(0, 3, 8)?, past: Some(&past), packing: after_past, heads, window };
        let attended = kernels.attention.forward(input)?;
        let backward = |dy: &Tensor| {
            let gradient = kernels.attention.backward(input, &attended, dy)?;
            Tensor::cat(&[gradient.past.unwrap().pad_with_zeros(1, heads.query_width(), 0)?, gradient.qkv], 0)
        };
        check("attention after a past", attended.output.clone(), &backward)?;
    }

    let angles = kernels.rotary.angles(packing.positions(), &[1.0, 0.5, 0.2, 0.1, 0.01], 1.0, &Device::Cpu)?;
    let norms = HeadNorms { query: scale(4, heads.dim), key: scale(5, heads.dim) };
    let qkv_rope = kernels.rotary.forward(&x, &angles, heads, Some(&norms))?;
    check("rotary", qkv_rope, &|dy| kernels.rotary.backward(dy, &angles, heads, Some((&norms, &x))))?;

    let angles = kernels.rotary.angles(packing.positions(), &[1.0, 0.2], 1.0, &Device::Cpu)?;
    let norms = HeadNorms { query: scale(4, heads.query_width()), key: scale(5, heads.key_width()) };
    let qkv_rope = kernels.rotary.forward(&x, &angles, heads, Some(&norms))?;
    check("partial rotary", qkv_rope, &|dy| kernels.rotary.backward(dy, &angles, heads, Some((&norms, &x))))?;

    let (target_log_probs, dlogp_dlogits) =
        kernels.log_softmax.target_log_probs(&x, &Tensor::arange(0, rows as u32, &Device::Cpu)?, 0.7)?;
    check("log-softmax", target_log_probs, &|dy| dlogp_dlogits.broadcast_mul(&dy.unsqueeze(D::Minus1)?))
}

#[test]
fn a_row_has_the_same_bits_in_any_batch_on_any_threads() -> Result<()> {
    for isa in Isa::available() {
        for precision in [Precision::F32, Precision::Bf16] {
            let matmul = |threads, x: &Tensor| -> Result<Vec<Vec<f32>>> {
                let linear = Kernels::cpu(isa, precision, threads)?.linear;
                let matrix = |seed, shape: [usize; 2]| linear.prepare(&draw(seed, &shape).to_dtype(precision.dtype())?);
                let adapter = LoraWeights { down: matrix(1, [5, 70])?, up: matrix(2, [131, 5])? };
                linear.forward(x, &matrix(3, [131, 70])?, Some(&adapter))?.output.to_vec2()
            };
            let x = draw(4, &[110, 70]);
            assert_eq!(matmul(3, &x)?[97..100], matmul(1, &x.narrow(0, 97, 3)?)?, "{isa:?} {precision:?}");
        }
    }
    Ok(())
}

#[test]
fn samples_follow_the_filtered_distribution() -> Result<()> {
    const DRAWS: usize = 20_000;
    let kernels = Kernels::cpu(Isa::best(), Precision::F32, 2)?;
    let logits =
        Tensor::new(&[[0.1f32, 0.4, 0.05, 0.25, 0.2]], &Device::Cpu)?.log()?.repeat((DRAWS, 1))?.contiguous()?;
    let draws =
        Tensor::from_iter((0..DRAWS as u64).map(|sample| random::uniform(random::key(&[7, sample]), 3)), &Device::Cpu)?;
    let plain = SamplingParams { temperature: 1.0, top_p: 1.0, top_k: 0, min_p: 0.0 };
    for (sampling, weights) in [
        (plain, [0.1, 0.4, 0.05, 0.25, 0.2]),
        (SamplingParams { temperature: 0.5, ..plain }, [0.01, 0.16, 0.0025, 0.0625, 0.04]),
        (SamplingParams { temperature: 0.0, ..plain }, [0.0, 1.0, 0.0, 0.0, 0.0]),
        (SamplingParams { top_k: 2, ..plain }, [0.0, 0.4, 0.0, 0.25, 0.0]),
        (SamplingParams { top_p: 0.7, ..plain }, [0.0, 0.4, 0.0, 0.25, 0.2]),
        (SamplingParams { min_p: 0.2, ..plain }, [0.1, 0.4, 0.0, 0.25, 0.2]),
        // Top-p sees the distribution that top-k left: 0.65 of 0.85 is past 0.7.
        (SamplingParams { top_k: 3, top_p: 0.7, ..plain }, [0.0, 0.4, 0.0, 0.25, 0.0]),
    ] {
        let tokens = kernels.sampler.sample(&logits, &draws, &sampling)?.tokens.to_vec1::<u32>()?;
        for (token, weight) in weights.iter().enumerate() {
            let share = tokens.iter().filter(|&&drawn| drawn as usize == token).count() as f64 / DRAWS as f64;
            let expected = weight / weights.iter().sum::<f64>();
            let four_sigma = 4.0 * (expected * (1.0 - expected) / DRAWS as f64).sqrt();
            assert!((share - expected).abs() <= four_sigma, "{sampling:?}: token {token} has {share}, not {expected}");
        }
    }
    Ok(())
}

#[test]
fn an_adapters_zero_blocks_and_deep_matmuls_keep_their_place() -> Result<()> {
    // Past a task's rows and a block's depth in both directions. Each panel of `up` reads other ranks, or none.
    let rows = 200;
    let inputs = 1601;
    let outputs = 1603;
    let rank = 7;
    let is_used = |at: usize| u8::from(at % rank / 2 == at / rank / 32 % 5);
    let blocks = Tensor::from_iter((0..outputs * rank).map(is_used), &Device::Cpu)?.reshape((outputs, rank))?;
    let up = (draw(2, &[outputs, rank]) * blocks.to_dtype(candle_core::DType::F32)?)?;
    let results = |kernels: Kernels| -> Result<[Tensor; 2]> {
        let matrix = |weight: &Tensor| kernels.linear.prepare(&weight.to_dtype(kernels.precision.dtype())?);
        let adapter = LoraWeights { down: matrix(&draw(1, &[rank, inputs]))?, up: matrix(&up)? };
        let weight = matrix(&draw(3, &[outputs, inputs]))?;
        Ok([
            kernels.linear.forward(&draw(4, &[rows, inputs]), &weight, Some(&adapter))?.output,
            kernels.linear.backward(&draw(5, &[rows, outputs]), &weight, Some(&adapter))?.output,
        ])
    };
    // The sums reach about 60.
    for (precision, tolerance) in [(Precision::F32, 1e-3), (Precision::Bf16, 0.5)] {
        let expected = results(Kernels::reference(&Device::Cpu, precision))?;
        // The portable code takes minutes at this size under an emulator.
        for isa in Isa::available().into_iter().filter(|&isa| isa != Isa::Portable || isa == Isa::best()) {
            for (ours, theirs) in results(Kernels::cpu(isa, precision, 3)?)?.iter().zip(&expected) {
                assert!(largest_gap(ours, theirs)? < tolerance, "{isa:?} {precision:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn matmuls_of_small_integers_are_exact_at_the_edges_of_every_register() -> Result<()> {
    let integers = |seed, shape: [usize; 2]| (draw(seed, &shape) * 4.0)?.round();
    for isa in Isa::available() {
        let linear = Kernels::cpu(isa, Precision::Bf16, 1)?.linear;
        for [outputs, inputs] in [[1, 1], [16, 32], [17, 31], [33, 33], [49, 75]] {
            let weight = integers(1, [outputs, inputs])?;
            let matrix = linear.prepare(&weight.to_dtype(Precision::Bf16.dtype())?)?;
            for rows in [1, 15, 16, 17, 32, 33, 49] {
                let x = integers(2, [rows, inputs])?;
                let dy = integers(3, [rows, outputs])?;
                let forward = largest_gap(&linear.forward(&x, &matrix, None)?.output, &x.matmul(&weight.t()?)?)?;
                let backward = largest_gap(&linear.backward(&dy, &matrix, None)?.output, &dy.matmul(&weight)?)?;
                assert_eq!([forward, backward], [0.0; 2], "{isa:?}: {rows} rows by {outputs} x {inputs}");
            }
        }
    }
    Ok(())
}

#[test]
fn an_aarch64_processor_takes_neon() {
    assert_eq!(Isa::best() == Isa::Neon, cfg!(target_arch = "aarch64"));
}
