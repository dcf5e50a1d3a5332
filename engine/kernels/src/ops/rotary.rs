//! Rotary position embedding of the queries and keys in a fused projection, after their norms if the model has any.

use candle_core::{Device, Tensor};

use super::{Heads, Reference, RmsNorm, wide};
use crate::Result;

/// RMSNorms over each query head and each key head.
pub struct HeadNorms {
    pub query: RmsNorm,
    pub key: RmsNorm,
}

/// `[rows, head_dim]` in f32: each position's cosines, then its sines.
pub fn rotary_angles(positions: &[u32], frequencies: &[f32], device: &Device) -> Result<Tensor> {
    let mut table = Vec::with_capacity(positions.len() * frequencies.len() * 2);
    for &position in positions {
        // The product is rounded to f32, as in the code that the models were trained with.
        let angles = frequencies.iter().map(|frequency| position as f32 * frequency);
        table.extend(angles.clone().map(f32::cos).chain(angles.map(f32::sin)));
    }
    Tensor::from_vec(table, (positions.len(), frequencies.len() * 2), device)
}

pub trait Rotary: Send + Sync {
    /// Turns the queries and keys of `qkv`, and passes its values through.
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

/// Turns `[rows, heads, dim]` forwards (`direction` 1) or back (-1). Element `i` pairs with `i + dim / 2`.
fn turn(x: &Tensor, angles: &Tensor, direction: f64) -> Result<Tensor> {
    let half = x.dim(2)? / 2;
    let angles = angles.unsqueeze(1)?;
    let (cos, sin) = (angles.narrow(2, 0, half)?, (angles.narrow(2, half, half)? * direction)?);
    let (low, high) = (x.narrow(2, 0, half)?, x.narrow(2, half, half)?);
    let new_low = (low.broadcast_mul(&cos)? - high.broadcast_mul(&sin)?)?;
    let new_high = (high.broadcast_mul(&cos)? + low.broadcast_mul(&sin)?)?;
    Tensor::cat(&[new_low, new_high], 2)
}

impl Rotary for Reference {
    fn forward(&self, qkv: &Tensor, angles: &Tensor, heads: Heads, norms: Option<&HeadNorms>) -> Result<Tensor> {
        let [mut q, mut k, v] = heads.split(&wide(qkv)?)?;
        if let Some(norms) = norms {
            (q, k) = (norms.query.apply(&q)?, norms.key.apply(&k)?);
        }
        self.rounded(&Tensor::cat(&[turn(&q, angles, 1.0)?, turn(&k, angles, 1.0)?, v], 1)?.flatten_from(1)?)
    }

    fn backward(
        &self,
        d_qkv_rope: &Tensor,
        angles: &Tensor,
        heads: Heads,
        norms: Option<(&HeadNorms, &Tensor)>,
    ) -> Result<Tensor> {
        let [dq, dk, dv] = heads.split(&wide(d_qkv_rope)?)?;
        let (mut dq, mut dk) = (turn(&dq, angles, -1.0)?, turn(&dk, angles, -1.0)?);
        if let Some((norms, qkv)) = norms {
            let [q, k, _] = heads.split(&wide(qkv)?)?;
            (dq, dk) = (norms.query.gradient(&q, &dq)?, norms.key.gradient(&k, &dk)?);
        }
        self.rounded(&Tensor::cat(&[dq, dk, dv], 1)?.flatten_from(1)?)
    }
}
