//! Times the CPU's matmuls with 4-bit and with bf16 weights, at the shapes of a layer of SmolLM2-1.7B.

use std::time::Instant;

use candle_core::{DType, Device, Tensor};
use rollout_kernels::nf4::Nf4;
use rollout_kernels::ops::Part;
use rollout_kernels::{Isa, Kernels, Precision, Result, random};

const SHAPES: [(usize, usize); 4] = [(6144, 2048), (2048, 2048), (16384, 2048), (2048, 8192)];

fn draw(rows: usize, width: usize) -> Result<Tensor> {
    Tensor::from_vec(random::symmetric(1, rows * width, 1.0), (rows, width), &Device::Cpu)
}

fn main() -> Result<()> {
    for isa in Isa::available().into_iter().filter(|&isa| isa == Isa::best() || isa == Isa::Avx2) {
        let linear = Kernels::cpu(isa, Precision::Bf16, 1)?.linear;
        let mut layer = Vec::new();
        for (outputs, inputs) in SHAPES {
            let weight = draw(outputs, inputs)?.to_dtype(DType::BF16)?;
            let in_4bit = linear.prepare_4bit(vec![Part::Nf4(Nf4::quantise(&weight)?)], DType::BF16)?;
            layer.push([linear.prepare(&weight)?, in_4bit]);
        }
        for (direction, rows) in [("forward", 8), ("forward", 192), ("backward", 192)] {
            // The best of several turns for each matrix, which a busy machine disturbs least.
            let mut best = [[f64::INFINITY; SHAPES.len()]; 2];
            for _ in 0..6 {
                for (form, best) in best.iter_mut().enumerate() {
                    for ((best, forms), (outputs, inputs)) in best.iter_mut().zip(&layer).zip(SHAPES) {
                        let x = draw(rows, if direction == "forward" { inputs } else { outputs })?;
                        let start = Instant::now();
                        match direction {
                            "forward" => linear.forward(&x, &forms[form], None)?,
                            _ => linear.backward(&x, &forms[form], None)?,
                        };
                        *best = best.min(start.elapsed().as_secs_f64() * 1e3);
                    }
                }
            }
            let [bf16, nf4] = best.map(|times| times.iter().sum::<f64>());
            println!(
                "{}, {direction}, {rows} rows: bf16 {bf16:.1} ms, NF4 {nf4:.1} ms, {:.2}x",
                isa.name(),
                nf4 / bf16
            );
        }
    }
    Ok(())
}
