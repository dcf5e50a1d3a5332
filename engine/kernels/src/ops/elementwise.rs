//! A matmul's bias, and dropout.

use candle_core::Tensor;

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
    /// Adds the f32 `bias` to each row, in place.
    fn add_bias(&self, rows: &Tensor, bias: &Tensor) -> Result<()>;

    fn dropout(&self, x: &Tensor, mask: DropoutMask) -> Result<Tensor>;
}

impl Elementwise for Reference {
    fn add_bias(&self, rows: &Tensor, bias: &Tensor) -> Result<()> {
        rows.slice_set(&self.rounded(&to_f32(rows)?.broadcast_add(bias)?)?, 0, 0)
    }

    fn dropout(&self, x: &Tensor, mask: DropoutMask) -> Result<Tensor> {
        let (rows, width) = x.dims2()?;
        let factors = (0..rows).flat_map(|row| (0..width).map(mask.factors(row))).collect();
        self.rounded(&(to_f32(x)? * Tensor::from_vec(factors, (rows, width), x.device())?)?)
    }
}
