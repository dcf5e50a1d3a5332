//! AdamW.

use candle_core::DType::F32;
use candle_core::Tensor;

use super::{Argument, Gpu, expect};
use crate::Result;
use crate::ops::{AdamState, AdamStep, Optimiser};

const THREADS: usize = 256;

impl Optimiser for Gpu {
    fn sum_of_squares(&self, gradient: &Tensor) -> Result<f64> {
        let count = gradient.elem_count();
        expect([gradient], &[count], F32)?;
        // Short sums for each thread keep the rounding small.
        let blocks = count.div_ceil(32 * THREADS);
        let sums = self.output(&[blocks], F32)?;
        // SAFETY: there is a sum for each block.
        unsafe { launch!(self, "sum_squares", [blocks, 1], THREADS, [&sums, gradient, Argument::Size(count)]) }?;
        Ok(sums.to_vec1::<f32>()?.into_iter().map(f64::from).sum())
    }

    fn update(&self, state: &AdamState, gradient: &Tensor, step: &AdamStep) -> Result<()> {
        let (&AdamState { parameters, first_moment, second_moment }, count) = (state, gradient.elem_count());
        expect([parameters, first_moment, second_moment, gradient], &[count], F32)?;
        let &AdamStep { gradient_scale, first_rate, second_rate, decay, step_size, second_correction, epsilon } = step;
        // SAFETY: all four have `count` elements.
        unsafe {
            launch!(
                self,
                "adamw",
                [count.div_ceil(THREADS), 1],
                THREADS,
                [
                    parameters,
                    first_moment,
                    second_moment,
                    gradient,
                    Argument::Size(count),
                    gradient_scale,
                    first_rate,
                    second_rate,
                    decay,
                    step_size,
                    second_correction,
                    epsilon,
                ]
            )
        }
    }
}
