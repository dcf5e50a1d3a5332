//! The operations, each as a trait with its reference version.

mod attention;
mod attention_gate;
mod delta_net;
mod downcast;
pub(crate) mod dynamic_map;
mod elementwise;
mod linear;
mod log_softmax;
mod norm;
mod optimiser;
mod packing;
mod paged_attention;
mod rotary;
mod runs;
mod sampler;
mod stack;
mod swiglu;

use candle_core::{DType, Device, Tensor};

pub(crate) use attention::visible_positions;
pub use attention::{Attention, AttentionGradient, AttentionInput, AttentionOutput, Heads};
pub use attention_gate::AttentionGate;
pub(crate) use delta_net::L2_EPSILON;
pub use delta_net::{DeltaBackward, DeltaGradient, DeltaHeads, DeltaInput, DeltaNet, DeltaWeights};
pub use downcast::Downcast;
pub(crate) use elementwise::check_index_add;
pub use elementwise::{DropoutMask, Elementwise};
pub(crate) use linear::Weights;
pub use linear::{Columns, Linear, LinearOutput, LoraWeights, Matrix};
pub use log_softmax::LogSoftmax;
pub use norm::{Norm, RmsNorm};
pub use optimiser::{AdamState, AdamState8Bit, AdamStep, MOMENT_BLOCK, Moment8Bit, Optimiser};
pub use packing::Packing;
pub(crate) use packing::Segment;
pub use paged_attention::{BLOCK_TOKENS, KvCache, PagedAttention, Paging, PromptId, Span};
pub use rotary::{HeadNorms, Rotary};
pub use runs::{Run, Runs, States};
pub(crate) use sampler::reaching;
pub use sampler::{GREEDY_DRAW, Sampled, Sampler, SamplingParams};
pub use stack::Part;
pub(crate) use stack::{DevicePart, Stack};
pub use swiglu::{Activation, SwiGlu};

use crate::Result;

/// A version that has every operation.
pub(crate) trait All:
    Linear
    + Elementwise
    + Norm
    + Rotary
    + SwiGlu
    + Attention
    + PagedAttention
    + AttentionGate
    + DeltaNet
    + LogSoftmax
    + Sampler
    + Optimiser
    + 'static
{
}

/// Computes in f32 with plain candle operations, and rounds results to the activations' type.
pub(crate) struct Reference {
    pub device: Device,
    pub activations: DType,
}

impl All for Reference {}

impl Reference {
    fn rounded(&self, result: &Tensor) -> Result<Tensor> {
        result.to_dtype(self.activations)?.contiguous()
    }
}

fn to_f32(tensor: &Tensor) -> Result<Tensor> {
    tensor.to_dtype(DType::F32)
}

/// `log(sum(exp(x)))` over the last dimension, which is kept.
fn log_sum_exp(x: &Tensor) -> Result<Tensor> {
    let last = x.rank() - 1;
    let max = x.max_keepdim(last)?;
    x.broadcast_sub(&max)?.exp()?.sum_keepdim(last)?.log()? + max
}
