//! The gated MLP.

use candle_core::Tensor;
use rollout_kernels::gpu::Projected;
use rollout_kernels::ops::Activation;

use super::linear::Linear;
use super::{Backward, Declarations, Forward};
use crate::error::Result;
use crate::model::activations::{ActivationKind, Slot};
use crate::model::architecture::Architecture;
use crate::params::list::LinearConfig;
use crate::params::projection::Projection;

/// `down(activation(gate(x)) · up(x))`.
pub(crate) struct Mlp {
    activation: Activation,
    gate_up_proj: Linear,
    down_proj: Linear,
    gate_up: Slot,
}

impl Mlp {
    pub fn new(declared: &mut Declarations, architecture: &Architecture, module: &str) -> Self {
        let &Architecture { hidden, intermediate, biases, activation, .. } = architecture;
        let (gate_up, down): (&[_], _) = match architecture.has_shared_mlp {
            true => (&[(Projection::InputLinear, 2 * intermediate)], Projection::OutputLinear),
            false => (&[(Projection::Gate, intermediate), (Projection::Up, intermediate)], Projection::Down),
        };
        let gate_up_proj = LinearConfig { parent: module, inputs: hidden, outputs: gate_up, bias: biases.mlp };
        let down_proj =
            LinearConfig { parent: module, inputs: intermediate, outputs: &[(down, hidden)], bias: biases.mlp };
        Self {
            activation,
            gate_up_proj: Linear::new(declared, gate_up_proj),
            down_proj: Linear::new(declared, down_proj),
            gate_up: declared.activations.declare(ActivationKind::Recomputable, 2 * intermediate),
        }
    }

    pub fn forward(&self, pass: &mut Forward, x: &Tensor) -> Result<Projected> {
        let gate_up = self.gate_up_proj.forward(pass, x)?;
        pass.save_output(self.gate_up, &gate_up)?;
        let gated = gate_up.swiglu(pass.context.kernels, self.activation)?;
        self.down_proj.forward(pass, &gated)
    }

    pub fn backward(&self, pass: &mut Backward, dy: &Tensor, input: impl Fn() -> Result<Tensor>) -> Result<Tensor> {
        let kernels = pass.context.kernels;
        let gate_up = match pass.activations.take_optional(kernels, self.gate_up)? {
            Some(saved) => saved,
            // Rounded as a saved activation is, so that the gradient does not depend on which it was.
            None => kernels.elementwise.round_trip(&self.gate_up_proj.compute(pass.context, &input()?)?.output)?,
        };
        let d_gated = self.down_proj.backward(pass, dy, || Ok(kernels.swiglu.forward(&gate_up, self.activation)?))?;
        let d_gate_up = kernels.swiglu.backward(&gate_up, self.activation, &d_gated)?;
        // These are a block's widest tensors.
        drop(gate_up);
        drop(d_gated);
        self.gate_up_proj.backward(pass, &d_gate_up, input)
    }
}
