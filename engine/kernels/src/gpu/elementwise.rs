//! A matmul's bias, and dropout.

use candle_core::DType::{BF16, F32};
use candle_core::Tensor;

use super::{Argument, Gpu, expect, threads_for};
use crate::Result;
use crate::ops::{DropoutMask, Elementwise};

impl Elementwise for Gpu {
    fn add_bias(&self, rows: &Tensor, bias: &Tensor) -> Result<()> {
        let (count, width) = rows.dims2()?;
        expect([rows], &[count, width], BF16)?;
        expect([bias], &[width], F32)?;
        // SAFETY: the shapes were checked above.
        unsafe { launch!(self, "add_bias", [count, 1], threads_for(width), [rows, bias, width]) }
    }

    fn dropout(&self, x: &Tensor, mask: DropoutMask) -> Result<Tensor> {
        let (rows, width) = x.dims2()?;
        expect([x], &[rows, width], BF16)?;
        let kept = self.activation(rows, width)?;
        let [key, threshold] = [mask.key, mask.threshold()].map(|word| Argument::Size(word as usize));
        // SAFETY: the shape was checked above.
        unsafe {
            launch!(self, "drop_out", [rows, 1], threads_for(width), [&kept, x, key, threshold, mask.gain(), width])
        }?;
        Ok(kept)
    }
}
