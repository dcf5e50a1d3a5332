//! AdamW.

use candle_core::DType::F32;
use candle_core::Tensor;

use super::{Argument, Gpu, expect};
use crate::Result;
use crate::ops::dynamic_map::{SIGNED, UNSIGNED};
use crate::ops::{AdamState, AdamState8Bit, AdamStep, MOMENT_BLOCK, Optimiser};

const THREADS: usize = 256;

impl Gpu {
    /// Launches a kernel whose parameters are `buffers`, the gradient, its length and the step's constants.
    ///
    /// # Safety
    /// The buffers must be the kernel's, and as large as it takes them to be for this gradient.
    unsafe fn launch_update(
        &self,
        kernel: &str,
        parameters_per_block: usize,
        buffers: &[&Tensor],
        gradient: &Tensor,
        step: &AdamStep,
    ) -> Result<()> {
        let count = gradient.elem_count();
        let &AdamStep {
            gradient_scale,
            one_minus_beta1,
            one_minus_beta2,
            decay,
            decayed,
            step_size,
            second_correction,
            epsilon,
        } = step;
        let mut arguments = Vec::from_iter(buffers.iter().copied().chain([gradient]).map(Argument::from));
        arguments.extend([count, decayed].map(Argument::Size));
        let constants =
            [gradient_scale, one_minus_beta1, one_minus_beta2, decay, step_size, second_correction, epsilon];
        arguments.extend(constants.map(Argument::Float));
        // SAFETY: the caller's promise.
        unsafe { self.driver.launch(kernel, [count.div_ceil(parameters_per_block), 1], THREADS, &arguments) }
    }
}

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
        let &AdamState { parameters, first_moment, second_moment } = state;
        let count = gradient.elem_count();
        expect([parameters, first_moment, second_moment, gradient], &[count], F32)?;
        // SAFETY: all four have `count` elements.
        unsafe { self.launch_update("adamw", THREADS, &[parameters, first_moment, second_moment], gradient, step) }
    }

    fn update_8bit(&self, state: &AdamState8Bit, gradient: &Tensor, step: &AdamStep) -> Result<()> {
        state.count(gradient)?;
        let &AdamState8Bit { parameters, first_moment: first, second_moment: second } = state;
        let maps =
            Tensor::new(&[SIGNED.levels, SIGNED.bounds, UNSIGNED.levels, UNSIGNED.bounds], self.driver.device())?;
        let buffers = [parameters, &first.codes, &first.absmax, &second.codes, &second.absmax, &maps];
        // SAFETY: `count` checked the sizes.
        unsafe { self.launch_update("adamw_8bit", THREADS / 32 * MOMENT_BLOCK, &buffers, gradient, step) }
    }
}
