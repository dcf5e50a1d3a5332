//! Sums, a matmul's bias, dropout, and adding rows by index.

use candle_core::Tensor;

use super::Cpu;
use super::rowwise::add_to;
use super::storage::{read, row, write};
use crate::Result;
use crate::ops::{DropoutMask, Elementwise, check_index_add};

impl Elementwise for Cpu {
    fn add(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let (rows, width) = a.dims2()?;
        let a: &[f32] = &read(a)?;
        let b: &[f32] = &read(b)?;
        self.map_copies([rows, width], |index| row(a, width, index), |index, sum| add_to(sum, row(b, width, index)))
    }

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

    fn index_add(&self, target: &Tensor, ids: &[u32], rows: &Tensor) -> Result<()> {
        let first_column = check_index_add(target, ids, rows)?;
        let stride = target.dim(1)?;
        let width = stride - first_column;
        let rows: &[f32] = &read(rows)?;
        write(target, |target| {
            for (index, &id) in ids.iter().enumerate() {
                add_to(&mut target[id as usize * stride + first_column..][..width], row(rows, width, index));
            }
            Ok(())
        })
    }
}
