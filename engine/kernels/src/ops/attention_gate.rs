//! A sigmoid gate on attention's output. The query projection is twice as wide: each head's query, and then its gate.

use candle_core::Tensor;

use super::{Heads, Reference, to_f32};
use crate::Result;

pub trait AttentionGate: Send + Sync {
    /// Parts `[rows, fused width + query width]` into a plain fused projection, and `[rows, query width]` of gates.
    fn split(&self, projected: &Tensor, heads: Heads) -> Result<(Tensor, Tensor)>;

    /// The inverse of [`Self::split`], and so its backward pass.
    fn join(&self, qkv: &Tensor, gate: &Tensor, heads: Heads) -> Result<Tensor>;

    /// `x · sigmoid(gate)`.
    fn forward(&self, x: &Tensor, gate: &Tensor) -> Result<Tensor>;

    /// The gradients of `x` and of `gate`.
    fn backward(&self, x: &Tensor, gate: &Tensor, dy: &Tensor) -> Result<(Tensor, Tensor)>;
}

fn sigmoid(gate: &Tensor) -> Result<Tensor> {
    (to_f32(gate)?.neg()?.exp()? + 1.0)?.recip()
}

impl AttentionGate for Reference {
    fn split(&self, projected: &Tensor, heads: Heads) -> Result<(Tensor, Tensor)> {
        let both = projected.narrow(1, 0, 2 * heads.query_width())?.reshape(((), heads.query, 2, heads.dim))?;
        let half = |index| both.get_on_dim(2, index)?.flatten_from(1);
        let keys_and_values = projected.narrow(1, 2 * heads.query_width(), 2 * heads.key_width())?;
        Ok((self.rounded(&Tensor::cat(&[half(0)?, keys_and_values], 1)?)?, self.rounded(&half(1)?)?))
    }

    fn join(&self, qkv: &Tensor, gate: &Tensor, heads: Heads) -> Result<Tensor> {
        let by_head = |x: &Tensor| x.narrow(1, 0, heads.query_width())?.reshape(((), heads.query, heads.dim));
        let both = Tensor::cat(&[by_head(qkv)?, by_head(gate)?], 2)?.flatten_from(1)?;
        self.rounded(&Tensor::cat(&[both, qkv.narrow(1, heads.query_width(), 2 * heads.key_width())?], 1)?)
    }

    fn forward(&self, x: &Tensor, gate: &Tensor) -> Result<Tensor> {
        self.rounded(&(to_f32(x)? * sigmoid(gate)?)?)
    }

    fn backward(&self, x: &Tensor, gate: &Tensor, dy: &Tensor) -> Result<(Tensor, Tensor)> {
        let sigmoid = sigmoid(gate)?;
        let dx = (to_f32(dy)? * &sigmoid)?;
        let d_gate = (&dx * to_f32(x)? * (1.0 - sigmoid)?)?;
        Ok((self.rounded(&dx)?, self.rounded(&d_gate)?))
    }
}
