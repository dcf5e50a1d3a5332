//! The gated activation of the MLP.

use candle_core::Tensor;

use super::{Reference, to_f32};
use crate::Result;

/// What the gate goes through. Both are `x · sigmoid(a·x + b·x³)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Silu,
    /// GELU in its approximation by tanh, which makes the whole a GeGLU.
    GeluTanh,
}

impl Activation {
    /// `a` and `b`.
    pub(crate) fn coefficients(self) -> [f32; 2] {
        // 2 · √(2 / π), since `(1 + tanh(y)) / 2` is `sigmoid(2y)`.
        const GELU: f32 = 1.595_769_2;
        match self {
            Self::Silu => [1.0, 0.0],
            Self::GeluTanh => [GELU, GELU * 0.044_715],
        }
    }
}

pub trait SwiGlu: Send + Sync {
    /// `activation(gate) · up`, where each row of `gate_up` holds its gate and then its up.
    fn forward(&self, gate_up: &Tensor, activation: Activation) -> Result<Tensor>;

    /// The gradient of `gate_up`.
    fn backward(&self, gate_up: &Tensor, activation: Activation, dy: &Tensor) -> Result<Tensor>;
}

/// The gate, the sigmoid that it is multiplied by, and the up half.
fn parts(gate_up: &Tensor, activation: Activation) -> Result<(Tensor, Tensor, Tensor)> {
    let [a, b] = activation.coefficients().map(f64::from);
    let width = gate_up.dim(1)? / 2;
    let gate_up = to_f32(gate_up)?;
    let gate = gate_up.narrow(1, 0, width)?;
    let sigmoid = ((gate.sqr()?.affine(-b, -a)? * &gate)?.exp()? + 1.0)?.recip()?;
    Ok((gate, sigmoid, gate_up.narrow(1, width, width)?))
}

impl SwiGlu for Reference {
    fn forward(&self, gate_up: &Tensor, activation: Activation) -> Result<Tensor> {
        let (gate, sigmoid, up) = parts(gate_up, activation)?;
        self.rounded(&(gate * sigmoid * up)?)
    }

    fn backward(&self, gate_up: &Tensor, activation: Activation, dy: &Tensor) -> Result<Tensor> {
        let [a, b] = activation.coefficients().map(f64::from);
        let (gate, sigmoid, up) = parts(gate_up, activation)?;
        let activated = (&gate * &sigmoid)?;
        let dy = to_f32(dy)?;
        let slope = (&sigmoid + (&activated * (1.0 - &sigmoid)? * gate.sqr()?.affine(3.0 * b, a)?)?)?;
        self.rounded(&Tensor::cat(&[(&dy * up * slope)?, (dy * activated)?], 1)?)
    }
}
