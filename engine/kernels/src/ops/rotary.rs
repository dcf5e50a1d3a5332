//! Rotary position embedding of the queries and keys in a fused projection, after their norms if the model has any.

use candle_core::{Device, Tensor};

use super::{Heads, Reference, RmsNorm, to_f32};
use crate::Result;

/// RMSNorms of the queries and of the keys. Each is over one head at a time, or over all, as its weight's width says.
pub struct HeadNorms {
    pub query: RmsNorm,
    pub key: RmsNorm,
}

pub trait Rotary: Send + Sync {
    /// `[rows, 2 · frequencies]` in f32: each position's cosines and then its sines, times `scale`.
    fn angles(&self, positions: &[u32], frequencies: &[f32], scale: f32, device: &Device) -> Result<Tensor> {
        let mut table = Vec::with_capacity(positions.len() * frequencies.len() * 2);
        for &position in positions {
            // The product is rounded to f32, as in the code that the models were trained with.
            let angles = frequencies.iter().map(|frequency| position as f32 * frequency);
            table.extend(angles.clone().map(f32::cos).chain(angles.map(f32::sin)).map(|value| value * scale));
        }
        Tensor::from_vec(table, (positions.len(), frequencies.len() * 2), device)
    }

    /// Rotates the queries and keys of `qkv`, and passes its values through. Of each head, only as many leading
    /// elements are rotated as `angles` is wide.
    fn forward(&self, qkv: &Tensor, angles: &Tensor, heads: Heads, norms: Option<&HeadNorms>) -> Result<Tensor>;

    /// The gradient of `qkv`. Only the norms need the forward pass's input.
    fn backward(
        &self,
        d_qkv_rope: &Tensor,
        angles: &Tensor,
        heads: Heads,
        norms: Option<(&HeadNorms, &Tensor)>,
    ) -> Result<Tensor>;
}

/// Rotates `[rows, heads, dim]` forwards (`direction` 1) or back (-1). Element `i` pairs with `i + half`.
fn rotate(x: &Tensor, angles: &Tensor, direction: f64) -> Result<Tensor> {
    let half = angles.dim(1)? / 2;
    let angles = angles.unsqueeze(1)?;
    let cos = angles.narrow(2, 0, half)?;
    let sin = (angles.narrow(2, half, half)? * direction)?;
    let low = x.narrow(2, 0, half)?;
    let high = x.narrow(2, half, half)?;
    let new_low = (low.broadcast_mul(&cos)? - high.broadcast_mul(&sin)?)?;
    let new_high = (high.broadcast_mul(&cos)? + low.broadcast_mul(&sin)?)?;
    let mut parts = vec![new_low, new_high];
    if x.dim(2)? > 2 * half {
        parts.push(x.narrow(2, 2 * half, x.dim(2)? - 2 * half)?);
    }
    Tensor::cat(&parts, 2)
}

/// From `[rows, heads, dim]` to rows as wide as the norm.
fn rows_of(norm: &RmsNorm, x: &Tensor) -> Result<Tensor> {
    x.reshape(((), norm.weight.dim(0)?))
}

impl Rotary for Reference {
    fn forward(&self, qkv: &Tensor, angles: &Tensor, heads: Heads, norms: Option<&HeadNorms>) -> Result<Tensor> {
        let [mut q, mut k, v] = heads.split(&to_f32(qkv)?)?;
        if let Some(norms) = norms {
            let apply = |norm: &RmsNorm, x: Tensor| norm.apply(&rows_of(norm, &x)?)?.reshape(x.shape());
            q = apply(&norms.query, q)?;
            k = apply(&norms.key, k)?;
        }
        self.rounded(&Tensor::cat(&[rotate(&q, angles, 1.0)?, rotate(&k, angles, 1.0)?, v], 1)?.flatten_from(1)?)
    }

    fn backward(
        &self,
        d_qkv_rope: &Tensor,
        angles: &Tensor,
        heads: Heads,
        norms: Option<(&HeadNorms, &Tensor)>,
    ) -> Result<Tensor> {
        let [dq, dk, dv] = heads.split(&to_f32(d_qkv_rope)?)?;
        let mut dq = rotate(&dq, angles, -1.0)?;
        let mut dk = rotate(&dk, angles, -1.0)?;
        if let Some((norms, qkv)) = norms {
            let [q, k, _] = heads.split(&to_f32(qkv)?)?;
            let gradient = |norm: &RmsNorm, x: Tensor, dy: Tensor| {
                norm.gradient(&rows_of(norm, &x)?, &rows_of(norm, &dy)?)?.reshape(x.shape())
            };
            dq = gradient(&norms.query, q, dq)?;
            dk = gradient(&norms.key, k, dk)?;
        }
        self.rounded(&Tensor::cat(&[dq, dk, dv], 1)?.flatten_from(1)?)
    }
}
