//! Sums, a matmul's bias, dropout, and adding rows by index.

use candle_core::{Tensor, bail};

use super::{Downcast, Reference, to_f32};
use crate::Result;

/// Which elements are dropped. The same mask on a gradient is the backward pass.
#[derive(Clone, Copy)]
pub struct DropoutMask {
    pub key: u32,
    pub probability: f32,
}

impl DropoutMask {
    /// An element is dropped if its hash is below this.
    pub(crate) fn threshold(self) -> u32 {
        (f64::from(self.probability) * 2f64.powi(32)) as u32
    }

    pub(crate) fn gain(self) -> f32 {
        (1.0 - self.probability).recip()
    }

    /// For each column of a row: 0, or what keeps the mean. `cuda/elementwise.cuh` has the same hash.
    #[inline(always)]
    pub(crate) fn factors(self, row: usize) -> impl Fn(usize) -> f32 {
        let of_row = scramble(self.key ^ scramble(row as u32));
        let threshold = self.threshold();
        let gain = self.gain();
        move |column| if scramble(of_row ^ (column as u32).wrapping_mul(0x9e37_79b1)) < threshold { 0.0 } else { gain }
    }
}

#[inline(always)]
fn scramble(bits: u32) -> u32 {
    let bits = (bits ^ (bits >> 16)).wrapping_mul(0x85eb_ca6b);
    let bits = (bits ^ (bits >> 13)).wrapping_mul(0xc2b2_ae35);
    bits ^ (bits >> 16)
}

pub trait Elementwise: Downcast {
    /// Of two activations.
    fn add(&self, a: &Tensor, b: &Tensor) -> Result<Tensor>;

    /// Adds the f32 `bias` to each row, in place.
    fn add_bias(&self, rows: &Tensor, bias: &Tensor) -> Result<()>;

    fn dropout(&self, x: &Tensor, mask: DropoutMask) -> Result<Tensor>;

    /// Adds each of the f32 `rows`, in their order and in place, to the last columns of `target`'s row at its id.
    /// `target` is an activation, or in f32.
    fn index_add(&self, target: &Tensor, ids: &[u32], rows: &Tensor) -> Result<()>;
}

/// Checks the arguments of [`Elementwise::index_add`], and gives the first column that it adds to.
pub(crate) fn check_index_add(target: &Tensor, ids: &[u32], rows: &Tensor) -> Result<usize> {
    let (target_rows, stride) = target.dims2()?;
    let (count, width) = rows.dims2()?;
    if count != ids.len() || width > stride || ids.iter().any(|&id| id as usize >= target_rows) {
        bail!("rows of {:?} cannot be added to {:?} at these ids", rows.dims(), target.dims());
    }
    Ok(stride - width)
}

impl Elementwise for Reference {
    fn add(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        a + b
    }

    fn add_bias(&self, rows: &Tensor, bias: &Tensor) -> Result<()> {
        rows.slice_set(&self.rounded(&to_f32(rows)?.broadcast_add(bias)?)?, 0, 0)
    }

    fn dropout(&self, x: &Tensor, mask: DropoutMask) -> Result<Tensor> {
        let (rows, width) = x.dims2()?;
        let factors = (0..rows).flat_map(|row| (0..width).map(mask.factors(row))).collect();
        self.rounded(&(to_f32(x)? * Tensor::from_vec(factors, (rows, width), x.device())?)?)
    }

    fn index_add(&self, target: &Tensor, ids: &[u32], rows: &Tensor) -> Result<()> {
        let rows = rows.pad_with_zeros(1, check_index_add(target, ids, rows)?, 0)?.contiguous()?;
        // On a GPU, candle would apply a view's offset to its own copy as well.
        let sum = to_f32(target)?.force_contiguous()?.index_add(&Tensor::new(ids, target.device())?, &rows, 0)?;
        target.slice_set(&sum.to_dtype(target.dtype())?, 0, 0)
    }
}
