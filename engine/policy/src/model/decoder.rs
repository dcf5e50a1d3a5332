//! The decoder: an embedding, a stack of blocks, a norm and a head.
//!
//! Generation and training run the same forward pass. The backward pass is written out, with no autograd: it walks the
//! blocks in reverse, and frees each one's activations on the way.

use candle_core::Tensor;
use rollout_kernels::Kernels;
use rollout_kernels::ops::{DeltaHeads, Matrix, Packing};

use super::activation_cache::CachedRows;
use super::activations::{ActivationKind, Activations, Save};
use super::architecture::{Architecture, Rope};
use super::block::Block;
use super::layers::{Backward, Context, Declarations, Forward, Residual, Sequences, StreamReader};
use super::past::Past;
use crate::error::Result;
use crate::params::list::{NormConfig, Parameter, TableId};
use crate::params::lora::PeftNaming;
use crate::params::projection::Projection;
use crate::params::trained::{Layout, Method, Trained};
use crate::params::weights::Weights;

pub(crate) const EMBEDDING: &str = "model.embed_tokens.weight";
pub(crate) const HEAD: &str = "lm_head.weight";

impl Architecture {
    /// The kinds of linear layer that it has, which are what PEFT's `all-linear` picks.
    pub fn projections(&self) -> Vec<Projection> {
        let parameters = Decoder::new(self).declared.parameters;
        Projection::ALL.into_iter().filter(|&one| parameters.projections().any(|spec| spec.projection == one)).collect()
    }
}

/// The tokens of one pass, a row each.
pub(crate) struct Rows {
    pub ids: Tensor,
    /// Of each rotary embedding, at each token's position.
    pub angles: Vec<Tensor>,
}

pub(crate) struct DecoderOutput {
    /// Each row's final hidden state, which the head turns into logits.
    pub hidden: Tensor,
    pub activations: Activations,
}

/// A training pass between its two halves.
pub(crate) struct SavedPass {
    pub rows: Rows,
    pub packing: Packing,
    pub activations: Activations,
}

/// The model's structure. It holds no weights, so it can be built before any are loaded.
pub(crate) struct Decoder {
    pub architecture: Architecture,
    pub declared: Declarations,
    embed_tokens: TableId,
    blocks: Vec<Block>,
    norm: StreamReader,
    lm_head: TableId,
}

impl Decoder {
    pub fn new(architecture: &Architecture) -> Self {
        let &Architecture { vocab, hidden, tied_head, norm_eps, norm_offset, logit_scale, .. } = architecture;
        let mut declared = Declarations::default();
        let embed_tokens = declared.parameters.table(EMBEDDING, vocab, hidden);
        let lm_head = if tied_head { embed_tokens } else { declared.parameters.table(HEAD, vocab, hidden) };
        let blocks =
            (0..architecture.layers.len()).map(|index| Block::new(&mut declared, architecture, index)).collect();
        // The head is linear, so the norm before it can scale the logits.
        let config = NormConfig { epsilon: norm_eps, offset: norm_offset, gain: logit_scale };
        let final_norm = declared.parameters.norm("model.norm", hidden, config);
        let norm = StreamReader::new(&mut declared, architecture, Some(final_norm), ActivationKind::FinalInput);
        Self { architecture: architecture.clone(), declared, embed_tokens, blocks, norm, lm_head }
    }

    /// Of the parameters that `method` trains.
    pub fn layout(&self, method: &Method) -> Result<Layout> {
        let naming = if self.architecture.is_text_tower { PeftNaming::TextTower } else { PeftNaming::TextOnly };
        Layout::new(&self.declared.parameters, method, naming)
    }

    pub fn head<'a>(&self, weights: &'a Weights) -> &'a Matrix {
        &weights.tables[self.lm_head.0]
    }

    pub fn head_parameter(&self) -> &Parameter {
        &self.declared.parameters.tables[self.lm_head.0]
    }

    pub fn angles(&self, kernels: &Kernels, positions: &[u32]) -> Result<Vec<Tensor>> {
        let angles =
            |rope: &Rope| Ok(kernels.rotary.angles(positions, &rope.frequencies, rope.scale, &kernels.device)?);
        self.architecture.ropes.iter().map(angles).collect()
    }

    /// The bytes of one sequence's recurrent state, in all layers.
    pub fn state_bytes(&self) -> usize {
        let layer_len = self.architecture.delta_heads().map_or(0, DeltaHeads::state_len);
        self.declared.state_layers * layer_len * size_of::<f32>()
    }

    pub fn rows(&self, kernels: &Kernels, ids: &[u32], positions: &[u32]) -> Result<Rows> {
        Ok(Rows { ids: Tensor::new(ids, &kernels.device)?, angles: self.angles(kernels, positions)? })
    }

    pub fn forward(&self, context: Context, rows: &Rows, sequences: Sequences, save: Save) -> Result<DecoderOutput> {
        let mut activations = Activations::new(&self.declared.activations, save);
        let mut pass = Forward { context, angles: &rows.angles, sequences, activations: &mut activations };
        let embeddings = &context.weights.tables[self.embed_tokens.0];
        let stream = context.kernels.linear.lookup(embeddings, &rows.ids, self.architecture.embedding_scale)?;
        let mut residual = Residual { stream, branch: None };
        for block in &self.blocks {
            block.forward(&mut pass, &mut residual)?;
        }
        let hidden = self.norm.forward(&mut pass, &mut residual)?;
        Ok(DecoderOutput { hidden, activations })
    }

    /// The same for rows that generation has computed. No block runs.
    pub fn forward_from_cache(&self, context: Context, rows: CachedRows, past: &mut Past) -> Result<DecoderOutput> {
        for block in &self.blocks {
            block.carry_from_cache(context, &rows, past)?;
        }
        let mut activations = Activations::from_cache(&self.declared.activations, rows);
        let input = activations.take(context.kernels, self.norm.input)?;
        // Saved, so that the backward pass need not gather it a second time.
        activations.put(context.kernels, self.norm.input, &input)?;
        Ok(DecoderOutput { hidden: self.norm.recompute(context, &input)?, activations })
    }

    /// Adds to the gradient of the `trained` parameters, from that of the final hidden states.
    pub fn backward(
        &self,
        context: Context,
        saved: SavedPass,
        past: &mut Past,
        d_hidden: &Tensor,
        trained: &Trained,
    ) -> Result<()> {
        let SavedPass { rows, packing, mut activations } = saved;
        let is_checkpointed = activations.save == Save::Checkpoints;
        let parameters = &self.declared.parameters;
        let mut pass = Backward {
            context,
            angles: &rows.angles,
            packing: &packing,
            past,
            activations: &mut activations,
            parameters,
            trained,
        };
        let input = pass.take(self.norm.input)?;
        let mut d_stream = self.norm.backward(&pass, &input, d_hidden, None)?;
        for block in self.blocks.iter().rev() {
            if is_checkpointed {
                block.recompute(&mut pass)?;
            }
            d_stream = block.backward(&mut pass, &d_stream)?;
        }
        if let Some(gradient) = trained.full_gradient(context.kernels) {
            let Architecture { embedding_scale, padding_token, .. } = self.architecture;
            let scale = |token| if Some(token) == padding_token { 0.0 } else { embedding_scale };
            gradient.add_embeddings(&parameters.tables[self.embed_tokens.0], &rows.ids, &d_stream, scale)?;
        }
        Ok(())
    }
}
