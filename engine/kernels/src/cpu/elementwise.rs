//! A matmul's bias, and dropout.

use candle_core::Tensor;

use super::Cpu;
use super::rowwise::add_to;
use super::storage::{read, row, write};
use crate::Result;
use crate::ops::{DropoutMask, Elementwise};

impl Elementwise for Cpu {
    fn add_bias(&self, rows: &Tensor, bias: &Tensor) -> Result<()> {
        let bias: &[f32] = &read(bias)?;
        write(rows, |rows| {
            self.each_row(rows, bias.len(), |_, row| add_to(row, bias));
            Ok(())
        })
    }

    fn dropout(&self, x: &Tensor, mask: DropoutMask) -> Result<Tensor> {
        let (rows, width) = x.dims2()?;
        let x: &[f32] = &read(x)?;
        self.map_rows(rows, width, |index, kept| {
            let factor = mask.factors(index);
            for (column, (kept, value)) in kept.iter_mut().zip(row(x, width, index)).enumerate() {
                *kept = value * factor(column);
            }
        })
    }
}
