//! The RMSNorms on either side of a sub-layer.

use candle_core::Tensor;
use rollout_kernels::gpu::Projected;

use super::{Backward, Context, Declarations, Forward};
use crate::error::Result;
use crate::model::activations::{ActivationKind, Slot};
use crate::model::architecture::Architecture;
use crate::params::list::NormId;

/// The residual stream between two sub-layers. The norm that follows adds the branch to it, in one kernel.
pub(crate) struct Residual {
    pub stream: Tensor,
    pub branch: Option<Projected>,
}

/// Reads the residual stream, through a norm if the model has one there.
pub(crate) struct StreamReader {
    norm: Option<NormId>,
    pub input: Slot,
}

impl StreamReader {
    pub fn new(
        declared: &mut Declarations,
        architecture: &Architecture,
        norm: Option<NormId>,
        input: ActivationKind,
    ) -> Self {
        Self { norm, input: declared.activations.declare(input, architecture.hidden) }
    }

    /// Adds the branch to the stream, and returns what it reads of the sum.
    pub fn forward(&self, pass: &mut Forward, residual: &mut Residual) -> Result<Tensor> {
        let kernels = pass.context.kernels;
        let stream = &residual.stream;
        let (sum, read) = match (residual.branch.take(), self.norm) {
            (Some(branch), Some(norm)) => branch.add_and_norm(kernels, stream, pass.context.norm(norm))?,
            (Some(branch), None) => {
                let sum = kernels.elementwise.add(stream, &branch.whole()?)?;
                (sum.clone(), sum)
            }
            (None, _) => (stream.clone(), self.recompute(pass.context, stream)?),
        };
        pass.save(self.input, &sum)?;
        residual.stream = sum;
        Ok(read)
    }

    /// Its output, from its saved input.
    pub fn recompute(&self, context: Context, input: &Tensor) -> Result<Tensor> {
        let Some(norm) = self.norm else { return Ok(input.clone()) };
        let (_, normed) = context.kernels.norm.forward(input, None, context.norm(norm))?;
        Ok(normed)
    }

    /// `d_stream` is the gradient that reaches its input around it, along the residual stream.
    pub fn backward(&self, pass: &Backward, input: &Tensor, dy: &Tensor, d_stream: Option<&Tensor>) -> Result<Tensor> {
        match (self.norm, d_stream) {
            (Some(norm), _) => through_norm(pass, norm, input, dy, d_stream),
            (None, Some(d_stream)) => Ok(pass.context.kernels.elementwise.add(dy, d_stream)?),
            (None, None) => Ok(dy.clone()),
        }
    }
}

fn through_norm(
    pass: &Backward,
    norm: NormId,
    input: &Tensor,
    dy: &Tensor,
    d_stream: Option<&Tensor>,
) -> Result<Tensor> {
    pass.add_norm_gradient(norm, input, dy)?;
    Ok(pass.context.kernels.norm.backward(input, pass.context.norm(norm), dy, d_stream)?)
}

/// A norm of a sub-layer's output, before that joins the stream.
pub(crate) struct OutputNorm {
    norm: NormId,
    input: Slot,
}

impl OutputNorm {
    pub fn new(declared: &mut Declarations, architecture: &Architecture, module: &str) -> Self {
        Self {
            norm: declared.norm(architecture, module, architecture.hidden),
            input: declared.activations.declare(ActivationKind::Downcast, architecture.hidden),
        }
    }

    pub fn forward(&self, pass: &mut Forward, x: &Tensor) -> Result<Tensor> {
        pass.save(self.input, x)?;
        let (_, normed) = pass.context.kernels.norm.forward(x, None, pass.context.norm(self.norm))?;
        Ok(normed)
    }

    pub fn backward(&self, pass: &mut Backward, dy: &Tensor) -> Result<Tensor> {
        let input = pass.take(self.input)?;
        through_norm(pass, self.norm, &input, dy, None)
    }
}
