//! The sub-layers of a block, each with its forward and its backward pass.
//!
//! A sub-layer holds no tensor. Its `new` declares its parameters and the activations that it saves, and that is the
//! only statement of them. So the policy and its reference run the same layers on different weights.
//!
//! Each `backward` takes the gradient of the layer's output, adds to that of the trained parameters, and returns that
//! of the layer's input. Inputs that are cheap to compute again are not saved, and come as closures.

mod attention;
mod delta_net;
mod linear;
mod mlp;
mod norm;

use candle_core::Tensor;
use rollout_kernels::Kernels;
use rollout_kernels::gpu::{FusedLora, Projected};
use rollout_kernels::ops::{KvCache, LoraWeights, Packing, Paging, RmsNorm};

pub(super) use self::attention::Attention;
pub(super) use self::delta_net::DeltaNet;
pub(super) use self::mlp::Mlp;
pub(super) use self::norm::{OutputNorm, Residual, StreamReader};
use super::activations::{ActivationList, Activations, Save, Slot};
use super::architecture::Architecture;
use super::past::Past;
use crate::error::Result;
use crate::params::list::{NormConfig, NormId, ParameterList};
use crate::params::trained::Trained;
use crate::params::weights::Weights;

/// Collects what the sub-layers declare.
#[derive(Default)]
pub(crate) struct Declarations {
    pub parameters: ParameterList,
    pub activations: ActivationList,
    /// How many layers keep keys and values in the KV cache.
    pub kv_layers: usize,
    /// How many keep a recurrent state.
    pub state_layers: usize,
}

impl Declarations {
    /// A norm of the model's usual kind.
    pub fn norm(&mut self, architecture: &Architecture, module: &str, width: usize) -> NormId {
        let config = NormConfig { offset: architecture.norm_offset, ..NormConfig::plain(architecture.norm_eps) };
        self.parameters.norm(module, width, config)
    }
}

/// What the layers compute with: the kernels, and the weights of the policy or of its reference.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub kernels: &'a Kernels,
    pub weights: &'a Weights,
    /// For each linear layer. Empty without LoRA.
    pub adapters: &'a [Option<LoraWeights>],
    /// The same, for decoding. Empty where the kernels have no such form.
    pub fused: &'a [Option<FusedLora>],
    pub dropout: Option<Dropout>,
}

/// Of the adapters' inputs.
#[derive(Clone, Copy)]
pub(crate) struct Dropout {
    pub probability: f32,
    pub key: u64,
}

/// Which rows belong to which sequence, and where their earlier tokens are.
pub(crate) enum Sequences<'a> {
    /// For training: a micro-batch of a prefix tree.
    Packed { packing: &'a Packing, past: &'a mut Past },
    /// For generation: the next tokens of sequences that are in the cache. `states` is the pool of recurrent states.
    Paged { cache: &'a KvCache, states: Option<&'a Tensor>, paging: &'a Paging },
}

/// A forward pass in progress.
pub(crate) struct Forward<'a> {
    pub context: Context<'a>,
    /// Of each row, in each of the model's rotary embeddings.
    pub angles: &'a [Tensor],
    pub sequences: Sequences<'a>,
    pub activations: &'a mut Activations,
}

impl Forward<'_> {
    fn save(&mut self, slot: Slot, tensor: &Tensor) -> Result<()> {
        self.activations.put(self.context.kernels, slot, tensor)
    }

    /// Only a pass that saves nothing has deferred outputs.
    fn save_output(&mut self, slot: Slot, output: &Projected) -> Result<()> {
        match output {
            Projected::Whole(tensor) => self.save(slot, tensor),
            Projected::Deferred(_) => Ok(()),
        }
    }

    /// Log-probs for the loss must be computed alike with and without a backward pass, so only generation fuses.
    fn may_fuse(&self) -> bool {
        matches!(self.sequences, Sequences::Paged { .. }) && self.activations.save == Save::Nothing
    }
}

/// A backward pass in progress.
pub(crate) struct Backward<'a> {
    pub context: Context<'a>,
    pub angles: &'a [Tensor],
    pub packing: &'a Packing,
    pub past: &'a mut Past,
    pub activations: &'a mut Activations,
    pub parameters: &'a ParameterList,
    pub trained: &'a Trained,
}

impl Backward<'_> {
    pub fn take(&mut self, slot: Slot) -> Result<Tensor> {
        self.activations.take(self.context.kernels, slot)
    }

    /// Only full fine-tuning trains norms.
    fn add_norm_gradient(&self, id: NormId, input: &Tensor, d_normed: &Tensor) -> Result<()> {
        if let Some(gradient) = self.trained.full_gradient(self.context.kernels) {
            gradient.add_norm(&self.parameters.norms[id.0], input, d_normed)?;
        }
        Ok(())
    }
}

impl<'a> Context<'a> {
    fn norm(self, id: NormId) -> &'a RmsNorm {
        &self.weights.norms[id.0]
    }
}
