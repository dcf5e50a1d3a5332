//! The keys and values that carry over from one micro-batch of a prefix tree to the next, and their gradient.

use candle_core::{DType, Tensor};
use rollout_kernels::Kernels;
use rollout_kernels::ops::{Heads, Packing};

use super::carried_states::CarriedStates;
use crate::error::Result;

/// A path from the tree's root, with a piece for each micro-batch on it. The last is that of the pass at work.
#[derive(Default)]
pub(crate) struct Past {
    pieces: Vec<Piece>,
    /// What the layers without keys and values carry.
    pub(super) states: CarriedStates,
}

/// The rows of one micro-batch that later ones read.
struct Piece {
    /// That of the first.
    position: usize,
    /// Among the micro-batch's rows.
    rows: Vec<u32>,
    /// By layer: `[rows, 2 · key width]`.
    keys_and_values: Vec<Tensor>,
    /// The same in f32: what the later micro-batches have added so far.
    gradients: Vec<Option<Tensor>>,
}

impl Past {
    /// Begins a micro-batch. Later ones will read its `carried_rows`, and part from them at the positions of `forks`.
    pub fn push(&mut self, packing: &Packing, carried_rows: Vec<u32>, forks: Vec<usize>) {
        self.states.push(packing.positions(), &carried_rows, forks);
        let position = packing.past();
        self.pieces.push(Piece { position, rows: carried_rows, keys_and_values: Vec::new(), gradients: Vec::new() });
    }

    /// Ends the last micro-batch.
    pub fn pop(&mut self) {
        self.pieces.pop();
        self.states.pop();
    }

    /// Those rows of the pass at work that later ones read.
    pub fn carried_rows(&self) -> &[u32] {
        self.pieces.last().map_or(&[], |piece| &piece.rows)
    }

    /// Where the last micro-batch starts, if there is one.
    pub fn last_position(&self) -> Option<usize> {
        self.pieces.last().map(|piece| piece.position)
    }

    /// Keeps a layer's keys and values of the rows that later micro-batches read. `qkv` gives their fused projection.
    pub fn carry(&mut self, layer: usize, heads: Heads, qkv: impl FnOnce(&[u32]) -> Result<Tensor>) -> Result<()> {
        // A layer that checkpointing runs again has them already.
        let is_due = |piece: &&mut Piece| !piece.rows.is_empty() && piece.keys_and_values.len() == layer;
        if let Some(piece) = self.pieces.last_mut().filter(is_due) {
            let both = qkv(&piece.rows)?.narrow(1, heads.query_width(), 2 * heads.key_width())?;
            piece.keys_and_values.push(both.contiguous()?);
            piece.gradients.push(None);
        }
        Ok(())
    }

    /// A layer's keys and values at all positions before the pass at work.
    pub fn keys_and_values(&self, layer: usize) -> Result<Option<Tensor>> {
        let part = |pair: &[Piece]| pair[0].keys_and_values[layer].narrow(0, 0, pair[1].position - pair[0].position);
        let parts = self.pieces.windows(2).map(part).collect::<candle_core::Result<Vec<_>>>()?;
        Ok((!parts.is_empty()).then(|| Tensor::cat(&parts, 0)).transpose()?)
    }

    /// Adds the gradient of [`Self::keys_and_values`] to those of the micro-batches that they came from.
    pub fn add_gradient(&mut self, layer: usize, gradient: &Tensor) -> Result<()> {
        let mut end = gradient.dim(0)?;
        for piece in self.pieces.iter_mut().rev().skip(1) {
            let len = end - piece.position;
            let term = gradient.narrow(0, piece.position, len)?.to_dtype(DType::F32)?;
            let term = term.pad_with_zeros(0, 0, piece.rows.len() - len)?;
            piece.gradients[layer] = Some(match &piece.gradients[layer] {
                Some(sum) => (sum + term)?,
                // A view would keep all of `gradient` alive.
                None => term.force_contiguous()?,
            });
            end = piece.position;
        }
        Ok(())
    }

    /// Adds what later micro-batches found for its keys and values to the gradient of the pass at work.
    pub fn add_carried_gradient(&mut self, kernels: &Kernels, layer: usize, d_qkv: &Tensor) -> Result<()> {
        if let Some(piece) = self.pieces.last_mut()
            && let Some(gradient) = piece.gradients.get_mut(layer).and_then(Option::take)
        {
            kernels.elementwise.index_add(d_qkv, &piece.rows, &gradient)?;
        }
        Ok(())
    }
}
