//! Times the CPU's bf16 matmuls at the shapes of SmolLM2-135M, as shares of one that stays in the caches.

use std::time::Instant;

use candle_core::{DType, Device, Tensor};
use rollout_kernels::ops::LoraWeights;
use rollout_kernels::{Isa, Kernels, Precision, Result, random};

/// Outputs, inputs, the adapter's rank, and copies: enough that no weight stays in a cache.
const SHAPES: [[usize; 4]; 5] =
    [[960, 576, 48, 90], [576, 576, 16, 120], [3072, 576, 32, 30], [576, 1536, 16, 60], [49152, 576, 0, 2]];

fn draw(rows: usize, width: usize) -> Result<Tensor> {
    Tensor::from_vec(random::symmetric(1, rows * width, 1.0), (rows, width), &Device::Cpu)
}

fn gigaflops(operations: usize, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(2.0 * operations as f64 / start.elapsed().as_secs_f64() / 1e9)
}

fn time(kernels: &Kernels) -> Result<()> {
    let linear = &kernels.linear;
    let matrix = |outputs, inputs| linear.prepare(&draw(outputs, inputs)?.to_dtype(DType::BF16)?);
    let small = matrix(1024, 512)?;
    let small_x = draw(96, 512)?;
    let in_cache =
        || gigaflops(200 * 96 * 1024 * 512, || (0..200).try_for_each(|_| linear.logits(&small_x, &small).map(drop)));
    for [outputs, inputs, rank, copies] in SHAPES {
        let adapter = || Result::Ok(LoraWeights { down: matrix(rank, inputs)?, up: matrix(outputs, rank)? });
        let layer = |_| Ok((matrix(outputs, inputs)?, (rank > 0).then(adapter).transpose()?));
        let layers = (0..copies).map(layer).collect::<Result<Vec<_>>>()?;
        let many = if rank > 0 { 768 } else { 96 };
        for (is_forward, rows) in [(true, 16), (true, many), (false, many)] {
            let x = draw(rows, if is_forward { inputs } else { outputs })?;
            let operations = copies * rows * (outputs * inputs + rank * (outputs + inputs));
            let mut best = 0.0f64;
            let mut ceiling = 0.0f64;
            for _ in 0..3 {
                let run = |(weight, adapter): &(_, Option<LoraWeights>)| match is_forward {
                    true => linear.forward(&x, weight, adapter.as_ref()).map(drop),
                    false => linear.backward(&x, weight, adapter.as_ref()).map(drop),
                };
                best = best.max(gigaflops(operations, || layers.iter().try_for_each(run))?);
                ceiling = ceiling.max(in_cache()?);
            }
            let direction = if is_forward { "forward" } else { "backward" };
            let share = 100.0 * best / ceiling;
            println!("{outputs} x {inputs}, {direction}, {rows} rows: {best:.0} GFLOP/s, {share:.0}% of {ceiling:.0}");
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let kernels = Kernels::cpu(Isa::best(), Precision::Bf16, 0)?;
    kernels.run(|| time(&kernels))
}
