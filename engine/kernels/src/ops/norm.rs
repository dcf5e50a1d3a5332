//! RMSNorm, fused with the addition to the residual stream that comes before it.

use candle_core::{D, Tensor};

use super::{Reference, to_f32};
use crate::Result;

/// The f32 weight of an RMSNorm, and its epsilon.
#[derive(Clone)]
pub struct RmsNorm {
    pub weight: Tensor,
    pub epsilon: f32,
}

pub trait Norm: Send + Sync {
    /// Returns `sum = residual + branch` and its normalised form.
    fn forward(&self, residual: &Tensor, branch: Option<&Tensor>, norm: &RmsNorm) -> Result<(Tensor, Tensor)>;

    /// The gradient of `sum`: through the norm from `d_normed`, plus what the stream already has.
    fn backward(&self, sum: &Tensor, norm: &RmsNorm, d_normed: &Tensor, d_residual: Option<&Tensor>) -> Result<Tensor>;
}

impl RmsNorm {
    fn inverse_rms(&self, x: &Tensor) -> Result<Tensor> {
        (x.sqr()?.mean_keepdim(D::Minus1)? + f64::from(self.epsilon))?.sqrt()?.recip()
    }

    pub(super) fn apply(&self, x: &Tensor) -> Result<Tensor> {
        x.broadcast_mul(&self.inverse_rms(x)?)?.broadcast_mul(&self.weight)
    }

    pub(super) fn gradient(&self, x: &Tensor, dy: &Tensor) -> Result<Tensor> {
        let inverse_rms = self.inverse_rms(x)?;
        let unit = x.broadcast_mul(&inverse_rms)?;
        let d_unit = dy.broadcast_mul(&self.weight)?;
        let along = (&d_unit * &unit)?.mean_keepdim(D::Minus1)?;
        (d_unit - unit.broadcast_mul(&along)?)?.broadcast_mul(&inverse_rms)
    }
}

impl Norm for Reference {
    fn forward(&self, residual: &Tensor, branch: Option<&Tensor>, norm: &RmsNorm) -> Result<(Tensor, Tensor)> {
        let sum = branch.map_or_else(|| Ok(residual.clone()), |branch| residual + branch)?;
        let normed = self.rounded(&norm.apply(&to_f32(&sum)?)?)?;
        Ok((sum, normed))
    }

    fn backward(&self, sum: &Tensor, norm: &RmsNorm, d_normed: &Tensor, d_residual: Option<&Tensor>) -> Result<Tensor> {
        let through = norm.gradient(&to_f32(sum)?, &to_f32(d_normed)?)?;
        match d_residual {
            Some(d_residual) => self.rounded(&(through + to_f32(d_residual)?)?),
            None => self.rounded(&through),
        }
    }
}
