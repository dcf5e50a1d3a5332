//! What a forward pass saves for the backward pass.
//!
//! Each sub-layer declares the activations that it saves, and gets a [`Slot`] for each. Checkpointing, the activation
//! cache and the memory estimate follow from those declarations.

use candle_core::Tensor;
use rollout_kernels::Kernels;

use super::activation_cache::{CacheLevel, CachedRows};
use crate::error::Result;

/// When an activation is saved, and in what precision.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ActivationKind {
    /// The residual stream where a block begins, from which checkpointing computes the rest. It is downcast.
    BlockInput,
    /// The residual stream after the last block. No block can be run again to give it, so checkpointing saves it too.
    FinalInput,
    /// It needs no more precision than the weights have.
    Downcast,
    /// The same, and its layer computes it again if an activation cache that was short of room left it out.
    Recomputable,
    FullPrecision,
    /// In full precision, and so narrow that a block's size leaves it out.
    Narrow,
}

impl ActivationKind {
    fn is_downcast(self) -> bool {
        matches!(self, Self::BlockInput | Self::Downcast | Self::Recomputable)
    }
}

/// The place of one activation among those of a pass.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub index: usize,
    kind: ActivationKind,
}

/// How many numbers a block saves of one token.
#[derive(Clone, Copy, Default)]
pub(crate) struct BlockSize {
    pub input: usize,
    pub downcast: usize,
    pub recomputable: usize,
    pub full_precision: usize,
}

impl BlockSize {
    pub fn total(&self) -> usize {
        self.input + self.downcast + self.recomputable + self.full_precision
    }
}

/// The activations that a decoder's sub-layers have declared.
#[derive(Default)]
pub(crate) struct ActivationList {
    pub blocks: Vec<BlockSize>,
    current_block: BlockSize,
    slots: usize,
}

impl ActivationList {
    pub fn declare(&mut self, kind: ActivationKind, width: usize) -> Slot {
        let size = &mut self.current_block;
        match kind {
            ActivationKind::BlockInput => size.input += width,
            ActivationKind::Downcast => size.downcast += width,
            ActivationKind::Recomputable => size.recomputable += width,
            ActivationKind::FullPrecision => size.full_precision += width,
            ActivationKind::FinalInput | ActivationKind::Narrow => {}
        }
        self.slots += 1;
        Slot { index: self.slots - 1, kind }
    }

    pub fn declare_narrow(&mut self) -> Slot {
        self.declare(ActivationKind::Narrow, 0)
    }

    pub fn finish_block(&mut self) {
        self.blocks.push(std::mem::take(&mut self.current_block));
    }
}

/// Which activations a forward pass saves.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Save {
    Nothing,
    /// Gradient checkpointing: the backward pass computes the rest again.
    Checkpoints,
    All,
    /// During generation, for the activation cache.
    ForCache(CacheLevel),
}

/// The saved activations of one pass.
pub(crate) struct Activations {
    pub save: Save,
    /// By slot.
    tensors: Vec<Option<Tensor>>,
    /// Where they come from, if generation has computed them.
    pub cached: Option<CachedRows>,
}

impl Activations {
    pub fn new(list: &ActivationList, save: Save) -> Self {
        let slots = if save == Save::Nothing { 0 } else { list.slots };
        Self { save, tensors: vec![None; slots], cached: None }
    }

    pub fn from_cache(list: &ActivationList, rows: CachedRows) -> Self {
        Self { cached: Some(rows), ..Self::new(list, Save::All) }
    }

    pub fn saves(&self, slot: Slot) -> bool {
        match self.save {
            Save::Nothing => false,
            Save::Checkpoints => matches!(slot.kind, ActivationKind::BlockInput | ActivationKind::FinalInput),
            Save::ForCache(CacheLevel::Minimal) => slot.kind != ActivationKind::Recomputable,
            Save::All | Save::ForCache(_) => true,
        }
    }

    /// Does nothing unless the pass [saves](Self::saves) that slot.
    pub fn put(&mut self, kernels: &Kernels, slot: Slot, tensor: &Tensor) -> Result<()> {
        if self.saves(slot) {
            let downcasts = matches!(self.save, Save::ForCache(_)) && slot.kind.is_downcast();
            let saved = if downcasts { kernels.elementwise.downcast(tensor)? } else { tensor.clone() };
            self.tensors[slot.index] = Some(saved);
        }
        Ok(())
    }

    /// Takes an activation out, so that it is freed after its last use.
    ///
    /// One that training computed is rounded as the cache would have rounded it, so the cache changes no result.
    pub fn take_optional(&mut self, kernels: &Kernels, slot: Slot) -> Result<Option<Tensor>> {
        match (self.tensors[slot.index].take(), &self.cached) {
            (Some(tensor), _) if slot.kind.is_downcast() => Ok(Some(kernels.elementwise.round_trip(&tensor)?)),
            (Some(tensor), _) => Ok(Some(tensor)),
            (None, Some(rows)) => rows.activation(kernels, slot.index),
            (None, None) => Ok(None),
        }
    }

    /// The same for one that is always saved.
    pub fn take(&mut self, kernels: &Kernels, slot: Slot) -> Result<Tensor> {
        Ok(self.take_optional(kernels, slot)?.expect("the forward pass saves this activation"))
    }

    /// A block's input with all of its bits, so that the block computes the same again.
    pub fn take_checkpoint(&mut self, slot: Slot) -> Tensor {
        self.tensors[slot.index].take().expect("checkpointing saves each block's input")
    }

    /// By slot.
    pub fn into_tensors(self) -> Vec<Option<Tensor>> {
        self.tensors
    }
}
