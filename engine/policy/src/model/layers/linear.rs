//! A linear layer, with its LoRA adapters.

use candle_core::Tensor;
use rollout_kernels::gpu::Projected;
use rollout_kernels::ops::{DropoutMask, LinearOutput, LoraWeights};
use rollout_kernels::{Kernels, random};

use super::{Backward, Context, Declarations, Dropout, Forward};
use crate::error::Result;
use crate::model::activations::Slot;
use crate::params::list::{LinearConfig, LinearId};
use crate::params::lora::LoraBackward;

/// One or more projections of the same input, with their LoRA adapters: `y = x · Wᵀ + s · dropout(x) · Aᵀ · Bᵀ + bias`.
///
/// `s` is `lora_alpha / lora_r`. In the kernels' `LoraWeights`, `down` is `A`, and `up` is `s · B`.
pub(super) struct Linear {
    id: LinearId,
    /// `dropout(x) · Aᵀ`, where there is an adapter.
    low_rank: Slot,
}

impl Linear {
    pub fn new(declared: &mut Declarations, config: LinearConfig) -> Self {
        Self { id: declared.parameters.linear(config), low_rank: declared.activations.declare_narrow() }
    }

    fn adapter<'a>(&self, context: Context<'a>) -> Option<&'a LoraWeights> {
        context.adapters.get(self.id.0).and_then(Option::as_ref)
    }

    fn dropout_mask(&self, context: Context) -> Option<DropoutMask> {
        let Dropout { probability, key } = context.dropout?;
        Some(DropoutMask { key: random::key(&[key, self.id.0 as u64]) as u32, probability })
    }

    pub fn forward(&self, pass: &mut Forward, x: &Tensor) -> Result<Projected> {
        if pass.may_fuse()
            && let Some(Some(fused)) = pass.context.fused.get(self.id.0)
            && let Some(deferred) = fused.forward(x)?
        {
            return Ok(deferred);
        }
        let LinearOutput { output, low_rank } = self.compute(pass.context, x)?;
        if let Some(low_rank) = &low_rank {
            pass.save(self.low_rank, low_rank)?;
        }
        Ok(Projected::Whole(output))
    }

    pub fn compute(&self, context: Context, x: &Tensor) -> Result<LinearOutput> {
        let Kernels { linear, elementwise, .. } = context.kernels;
        let weights = &context.weights.linears[self.id.0];
        let result = match (self.adapter(context), self.dropout_mask(context)) {
            // The fused kernel has one input, and here the adapter's differs from the base's.
            (Some(LoraWeights { down, up }), Some(mask)) => {
                let matmul = |x: &Tensor, weight| linear.forward(x, weight, None).map(|result| result.output);
                let low_rank = matmul(&elementwise.dropout(x, mask)?, down)?;
                let output = (matmul(x, &weights.weight)? + matmul(&low_rank, up)?)?;
                LinearOutput { output, low_rank: Some(low_rank) }
            }
            (adapter, _) => linear.forward(x, &weights.weight, adapter)?,
        };
        if let Some(bias) = &weights.bias {
            elementwise.add_bias(&result.output, bias)?;
        }
        Ok(result)
    }

    /// Asks for its `input` only if something here is trained.
    pub fn backward(&self, pass: &mut Backward, dy: &Tensor, input: impl Fn() -> Result<Tensor>) -> Result<Tensor> {
        let kernels = pass.context.kernels;
        let Kernels { linear, elementwise, .. } = kernels;
        let weight = &pass.context.weights.linears[self.id.0].weight;
        let mask = self.dropout_mask(pass.context);
        let LinearOutput { output: dx, low_rank: d_low_rank } = match (self.adapter(pass.context), mask) {
            (Some(LoraWeights { down, up }), Some(mask)) => {
                let through = |dy: &Tensor, weight| linear.backward(dy, weight, None).map(|result| result.output);
                let d_low_rank = through(dy, up)?;
                let output = (through(dy, weight)? + elementwise.dropout(&through(&d_low_rank, down)?, mask)?)?;
                LinearOutput { output, low_rank: Some(d_low_rank) }
            }
            (adapter, _) => linear.backward(dy, weight, adapter)?,
        };

        if let (Some(lora), Some(d_low_rank)) = (pass.trained.layout.lora(), &d_low_rank) {
            let low_rank = pass.take(self.low_rank)?;
            let x = match mask {
                Some(mask) => elementwise.dropout(&input()?, mask)?,
                None => input()?,
            };
            // `dA += d_low_rankᵀ · x` and `dB += s · dyᵀ · low_rank`, where `d_low_rank = s · dy · B`.
            let values = LoraBackward { x: &x, low_rank: &low_rank, dy, d_low_rank };
            lora.add_gradient(kernels, &pass.trained.gradient, self.id, values)?;
        }
        if let Some(gradient) = pass.trained.full_gradient(kernels) {
            gradient.add_linear(&pass.parameters.linears[self.id.0], dy, &input()?)?;
        }
        Ok(dx)
    }
}
