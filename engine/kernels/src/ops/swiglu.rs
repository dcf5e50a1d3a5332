//! The gated activation of the MLP.

use candle_core::Tensor;

use super::{Reference, to_f32};
use crate::Result;

pub trait SwiGlu: Send + Sync {
    /// `silu(gate) · up`, where each row of `gate_up` holds its gate and then its up.
    fn forward(&self, gate_up: &Tensor) -> Result<Tensor>;

    /// The gradient of `gate_up`.
    fn backward(&self, gate_up: &Tensor, dy: &Tensor) -> Result<Tensor>;
}

/// The gate, its sigmoid, and the up half.
fn parts(gate_up: &Tensor) -> Result<(Tensor, Tensor, Tensor)> {
    let width = gate_up.dim(1)? / 2;
    let gate_up = to_f32(gate_up)?;
    let gate = gate_up.narrow(1, 0, width)?;
    let sigmoid = (gate.neg()?.exp()? + 1.0)?.recip()?;
    Ok((gate, sigmoid, gate_up.narrow(1, width, width)?))
}

impl SwiGlu for Reference {
    fn forward(&self, gate_up: &Tensor) -> Result<Tensor> {
        let (gate, sigmoid, up) = parts(gate_up)?;
        self.rounded(&(gate * sigmoid * up)?)
    }

    fn backward(&self, gate_up: &Tensor, dy: &Tensor) -> Result<Tensor> {
        let (gate, sigmoid, up) = parts(gate_up)?;
        let silu = (gate * &sigmoid)?;
        let dy = to_f32(dy)?;
        let d_silu = (&sigmoid + (&silu * (1.0 - &sigmoid)?)?)?;
        self.rounded(&Tensor::cat(&[(&dy * up * d_silu)?, (dy * silu)?], 1)?)
    }
}
