//! The decoder's forward and backward pass.

use std::sync::Arc;

use candle_core::Tensor;
use rollout_kernels::ops::{
    AttentionOutput, DropoutMask, KvCache, LinearOutput, LoraWeights, Packing, Paging, RmsNorm, rotary_angles,
};
use rollout_kernels::{Kernels, random};

use crate::architecture::Architecture;
use crate::error::Result;
use crate::full::Flat;
use crate::layers::{Decoder, FINAL_NORM, LayerNorm};
use crate::projection::Fused;
use crate::tape::{Detail, Recording, Replay};
use crate::trained::{Shape, Trained};

/// One version of the weights: the policy's, or its reference's.
#[derive(Clone, Copy)]
pub(crate) struct Network<'a> {
    pub kernels: &'a Kernels,
    pub architecture: &'a Architecture,
    pub decoder: &'a Decoder,
    /// By [`Fused::site`]. Empty without LoRA.
    pub adapters: &'a [Option<LoraWeights>],
    pub dropout: Option<Dropout>,
}

/// Of the adapters' inputs.
#[derive(Clone, Copy)]
pub(crate) struct Dropout {
    pub probability: f32,
    pub key: u64,
}

/// The tokens of one pass, a row each.
pub(crate) struct Rows {
    pub ids: Tensor,
    pub angles: Tensor,
}

/// The residual stream between two blocks. The next norm adds the branch to it.
struct Stream {
    sum: Tensor,
    branch: Option<Tensor>,
}

/// What a layer's backward pass needs. The norms' and the gate's outputs are cheap to make again, and not kept.
pub(crate) struct Saved<A> {
    pub attention_input: Tensor,
    /// Kept only where the heads have norms.
    pub qkv: Option<Tensor>,
    pub turned: Tensor,
    pub attended: A,
    pub mlp_input: Tensor,
    /// A tape that is short of room leaves it out.
    pub gate_up: Option<Tensor>,
    /// In the order of [`Fused::ALL`].
    pub low_ranks: [Option<Tensor>; 4],
}

impl Saved<AttentionOutput> {
    /// Changes the parts that need no more precision than the weights have. Queries and keys need more, since their
    /// scores must fit the softmax's sums, and so does the MLP's input, from which `gate_up` may be computed again.
    fn map_bulk(self, change: impl Fn(&Tensor) -> rollout_kernels::Result<Tensor>) -> Result<Self> {
        Ok(Self {
            attention_input: change(&self.attention_input)?,
            qkv: self.qkv.as_ref().map(&change).transpose()?,
            attended: AttentionOutput { output: change(&self.attended.output)?, ..self.attended },
            gate_up: self.gate_up.as_ref().map(&change).transpose()?,
            ..self
        })
    }
}

/// What a forward pass keeps of each layer.
#[derive(Clone, Copy)]
pub(crate) enum Keep {
    Nothing,
    /// Checkpointing: the backward pass computes the rest again.
    Inputs,
    All,
}

enum Kept {
    Input(Tensor),
    All(Saved<AttentionOutput>),
    OnTape(Arc<Replay>),
}

/// What the whole decoder's backward pass needs.
pub(crate) struct Activations {
    rows: Rows,
    packing: Packing,
    layers: Vec<Kept>,
    final_input: Tensor,
}

impl Activations {
    pub fn replay(&self) -> Option<Arc<Replay>> {
        if let Some(Kept::OnTape(replay)) = self.layers.first() { Some(Arc::clone(replay)) } else { None }
    }
}

impl Network<'_> {
    pub fn angles(&self, positions: &[u32]) -> Result<Tensor> {
        let Architecture { rope_frequencies, rope_scale, .. } = self.architecture;
        let angles = rotary_angles(positions, rope_frequencies, &self.kernels.device)?;
        Ok(if *rope_scale == 1.0 { angles } else { (angles * f64::from(*rope_scale))? })
    }

    pub fn rows(&self, ids: &[u32], positions: &[u32]) -> Result<Rows> {
        Ok(Rows { ids: Tensor::new(ids, &self.kernels.device)?, angles: self.angles(positions)? })
    }

    /// Extends sequences in the cache. Returns each row's final hidden state, and the activations that it `records`.
    pub fn hidden_from_cache(
        &self,
        rows: &Rows,
        (cache, paging): (&KvCache, &Paging),
        records: Option<Detail>,
    ) -> Result<(Tensor, Recording)> {
        let mut stream = self.embed(rows)?;
        let mut layers = Vec::new();
        for layer in 0..self.decoder.layers.len() {
            let paged = &self.kernels.paged_attention;
            let window = self.architecture.windows[layer];
            if let Some(detail) = records {
                let mut saved;
                (stream, saved) = self.layer_forward(layer, stream, &rows.angles, |qkv| {
                    let attended = paged.forward_with_lse(qkv, cache, layer, paging, window)?;
                    Ok((attended.output.clone(), attended))
                })?;
                saved.gate_up.take_if(|_| detail < Detail::GateUp);
                layers.push(saved.map_bulk(|part| self.kernels.elementwise.downcast(part))?);
            } else {
                let attend = |qkv: &Tensor| Ok((paged.forward(qkv, cache, layer, paging, window)?, ()));
                (stream, _) = self.layer_forward(layer, stream, &rows.angles, attend)?;
            }
        }
        let (final_input, hidden) = self.norm(&stream, &self.decoder.final_norm)?;
        Ok((hidden, Recording { layers, final_input, logits: None }))
    }

    /// As [`Self::hidden_for_training`], from what generation computed.
    pub fn hidden_from_tape(&self, rows: Rows, packing: Packing, replay: Replay) -> Result<(Tensor, Activations)> {
        let stream = Stream { sum: replay.final_input(self.kernels)?, branch: None };
        let (final_input, hidden) = self.norm(&stream, &self.decoder.final_norm)?;
        let replay = Arc::new(replay);
        let layers = self.decoder.layers.iter().map(|_| Kept::OnTape(replay.clone())).collect();
        Ok((hidden, Activations { rows, packing, layers, final_input }))
    }

    /// Returns each row's final hidden state, and what [`Self::hidden_backward`] needs.
    pub fn hidden_for_training(&self, rows: Rows, packing: Packing, keep: Keep) -> Result<(Tensor, Activations)> {
        let mut stream = self.embed(&rows)?;
        let mut layers = Vec::new();
        for layer in 0..self.decoder.layers.len() {
            let saved;
            (stream, saved) = self.packed_forward(layer, stream, &rows.angles, &packing)?;
            match keep {
                Keep::Nothing => {}
                Keep::Inputs => layers.push(Kept::Input(saved.attention_input)),
                Keep::All => layers.push(Kept::All(saved)),
            }
        }
        let (final_input, hidden) = self.norm(&stream, &self.decoder.final_norm)?;
        Ok((hidden, Activations { rows, packing, layers, final_input }))
    }

    /// Adds to the gradient, and frees each layer's activations on the way.
    pub fn hidden_backward(&self, activations: Activations, d_hidden: &Tensor, trained: &Trained) -> Result<()> {
        let Activations { rows, packing, layers, final_input } = activations;
        let full = trained.full_gradient(self.kernels);
        let final_norm = &self.decoder.final_norm;
        full.map_or(Ok(()), |full| full.add_norm(FINAL_NORM, final_norm, &final_input, d_hidden))?;
        let mut d_stream = self.kernels.norm.backward(&final_input, final_norm, d_hidden, None)?;
        for (layer, kept) in layers.into_iter().enumerate().rev() {
            let like_taped =
                |saved: Saved<AttentionOutput>| saved.map_bulk(|part| self.kernels.elementwise.round_trip(part));
            let saved = match kept {
                Kept::All(saved) => like_taped(saved)?,
                Kept::Input(sum) => {
                    like_taped(self.packed_forward(layer, Stream { sum, branch: None }, &rows.angles, &packing)?.1)?
                }
                Kept::OnTape(replay) => replay.layer(self.kernels, layer)?,
            };
            d_stream = self.layer_backward(layer, saved, &d_stream, (&rows.angles, &packing), trained)?;
        }
        full.map_or(Ok(()), |full| full.add_embeddings(&rows.ids, &d_stream))
    }

    fn embed(&self, rows: &Rows) -> Result<Stream> {
        Ok(Stream { sum: self.kernels.linear.lookup(&self.decoder.embedding, &rows.ids)?, branch: None })
    }

    fn norm(&self, stream: &Stream, scale: &RmsNorm) -> Result<(Tensor, Tensor)> {
        Ok(self.kernels.norm.forward(&stream.sum, stream.branch.as_ref(), scale)?)
    }

    fn packed_forward(
        &self,
        layer: usize,
        stream: Stream,
        angles: &Tensor,
        packing: &Packing,
    ) -> Result<(Stream, Saved<AttentionOutput>)> {
        let window = self.architecture.windows[layer];
        self.layer_forward(layer, stream, angles, |qkv| {
            let attended = self.kernels.attention.forward(qkv, packing, self.decoder.heads, window)?;
            Ok((attended.output.clone(), attended))
        })
    }

    fn layer_forward<A>(
        &self,
        index: usize,
        stream: Stream,
        angles: &Tensor,
        attend: impl FnOnce(&Tensor) -> Result<(Tensor, A)>,
    ) -> Result<(Stream, Saved<A>)> {
        let kernels = self.kernels;
        let layer = &self.decoder.layers[index];
        let mut low_ranks = [const { None }; 4];
        let mut project = |fused: Fused, x: &Tensor| -> Result<Tensor> {
            let projected = self.project(index, fused, x)?;
            low_ranks[fused as usize] = projected.low_rank;
            Ok(projected.output)
        };

        let (attention_input, normed) = self.norm(&stream, &layer.attention_norm)?;
        let qkv = project(Fused::QueryKeyValue, &normed)?;
        let turned = kernels.rotary.forward(&qkv, angles, self.decoder.heads, layer.head_norms.as_ref())?;
        let qkv = layer.head_norms.is_some().then_some(qkv);
        let (mixed, attended) = attend(&turned)?;
        let branch = project(Fused::Output, &mixed)?;

        let (mlp_input, normed) = kernels.norm.forward(&attention_input, Some(&branch), &layer.mlp_norm)?;
        let gate_up = project(Fused::GateUp, &normed)?;
        let branch = project(Fused::Down, &kernels.swiglu.forward(&gate_up)?)?;

        let stream = Stream { sum: mlp_input.clone(), branch: Some(branch) };
        Ok((stream, Saved { attention_input, qkv, turned, attended, mlp_input, gate_up: Some(gate_up), low_ranks }))
    }

    fn layer_backward(
        &self,
        index: usize,
        saved: Saved<AttentionOutput>,
        d_stream: &Tensor,
        (angles, packing): (&Tensor, &Packing),
        trained: &Trained,
    ) -> Result<Tensor> {
        let kernels = self.kernels;
        let layer = &self.decoder.layers[index];
        let heads = self.decoder.heads;
        let Saved { attention_input, qkv, turned, attended, mlp_input, gate_up, low_ranks } = saved;
        let full = trained.full_gradient(kernels);
        let project_back = |fused: Fused, dy: &Tensor, input: &dyn Fn() -> rollout_kernels::Result<Tensor>| {
            self.project_back((index, fused), dy, (input, low_ranks[fused as usize].as_ref()), trained)
        };
        let normed = |input, scale| Ok(kernels.norm.forward(input, None, scale)?.1);
        let norm_back = |norm: LayerNorm, scale, input, d_normed: &Tensor, d_stream: &Tensor| -> Result<Tensor> {
            full.map_or(Ok(()), |full| full.add_norm(&norm.weight(index), scale, input, d_normed))?;
            Ok(kernels.norm.backward(input, scale, d_normed, Some(d_stream))?)
        };

        let gate_up = match gate_up {
            Some(kept) => kept,
            None => {
                let again = self.project(index, Fused::GateUp, &normed(&mlp_input, &layer.mlp_norm)?)?;
                kernels.elementwise.round_trip(&again.output)?
            }
        };
        let d_gated = project_back(Fused::Down, d_stream, &|| kernels.swiglu.forward(&gate_up))?;
        let d_gate_up = kernels.swiglu.backward(&gate_up, &d_gated)?;
        drop((gate_up, d_gated));
        let d_normed = project_back(Fused::GateUp, &d_gate_up, &|| normed(&mlp_input, &layer.mlp_norm))?;
        drop(d_gate_up);
        let d_stream = norm_back(LayerNorm::Mlp, &layer.mlp_norm, &mlp_input, &d_normed, d_stream)?;

        let d_mixed = project_back(Fused::Output, &d_stream, &|| Ok(attended.output.clone()))?;
        let window = self.architecture.windows[index];
        let d_qkv_rope = kernels.attention.backward(&turned, packing, heads, window, &attended, &d_mixed)?;
        if let (Some(full), Some(qkv)) = (full, &qkv) {
            self.add_head_norms(full, index, qkv, &kernels.rotary.backward(&d_qkv_rope, angles, heads, None)?)?;
        }
        let d_qkv = kernels.rotary.backward(&d_qkv_rope, angles, heads, layer.head_norms.as_ref().zip(qkv.as_ref()))?;
        let d_normed = project_back(Fused::QueryKeyValue, &d_qkv, &|| normed(&attention_input, &layer.attention_norm))?;
        norm_back(LayerNorm::Attention, &layer.attention_norm, &attention_input, &d_normed, &d_stream)
    }

    fn add_head_norms(&self, full: Flat, layer: usize, qkv: &Tensor, d_normed: &Tensor) -> Result<()> {
        let Some(norms) = &self.decoder.layers[layer].head_norms else { return Ok(()) };
        let queries = self.decoder.heads.query_width();
        let keys = self.decoder.heads.key_width();
        for (norm, scale, start, width) in
            [(LayerNorm::Query, &norms.query, 0, queries), (LayerNorm::Key, &norms.key, queries, keys)]
        {
            full.add_norm(
                &norm.weight(layer),
                scale,
                &qkv.narrow(1, start, width)?,
                &d_normed.narrow(1, start, width)?,
            )?;
        }
        Ok(())
    }

    fn adapter(&self, layer: usize, fused: Fused) -> (Option<&LoraWeights>, Option<DropoutMask>) {
        let site = fused.site(layer);
        let mask =
            |Dropout { probability, key }| DropoutMask { key: random::key(&[key, site as u64]) as u32, probability };
        (self.adapters.get(site).and_then(Option::as_ref), self.dropout.map(mask))
    }

    fn project(&self, layer: usize, fused: Fused, x: &Tensor) -> Result<LinearOutput> {
        let Kernels { linear, elementwise, .. } = self.kernels;
        let product = &self.decoder.layers[layer].products[fused as usize];
        let projected = match self.adapter(layer, fused) {
            (Some(LoraWeights { down, up }), Some(mask)) => {
                let times = |x: &Tensor, weight| linear.forward(x, weight, None).map(|projected| projected.output);
                let low_rank = times(&elementwise.dropout(x, mask)?, down)?;
                LinearOutput { output: (times(x, &product.weight)? + times(&low_rank, up)?)?, low_rank: Some(low_rank) }
            }
            (adapter, _) => linear.forward(x, &product.weight, adapter)?,
        };
        if let Some(bias) = &product.bias {
            elementwise.add_bias(&projected.output, bias)?;
        }
        Ok(projected)
    }

    /// Returns the input's gradient. The input itself is made again only if something here is trained.
    fn project_back(
        &self,
        (layer, fused): (usize, Fused),
        dy: &Tensor,
        (input, low_rank): (&dyn Fn() -> rollout_kernels::Result<Tensor>, Option<&Tensor>),
        trained: &Trained,
    ) -> Result<Tensor> {
        let Kernels { linear, elementwise, .. } = self.kernels;
        let product = &self.decoder.layers[layer].products[fused as usize];
        let (adapter, mask) = self.adapter(layer, fused);
        let LinearOutput { output: dx, low_rank: d_low_rank } = match (adapter, mask) {
            (Some(LoraWeights { down, up }), Some(mask)) => {
                let through = |dy: &Tensor, weight| linear.backward(dy, weight, None).map(|projected| projected.output);
                let d_low_rank = through(dy, up)?;
                let output =
                    (through(dy, &product.weight)? + elementwise.dropout(&through(&d_low_rank, down)?, mask)?)?;
                LinearOutput { output, low_rank: Some(d_low_rank) }
            }
            _ => linear.backward(dy, &product.weight, adapter)?,
        };
        if let (Shape::Lora(sites), Some(low_rank), Some(d_low_rank)) = (&trained.shape, low_rank, &d_low_rank) {
            let x = mask.map_or_else(input, |mask| elementwise.dropout(&input()?, mask))?;
            sites.add_gradient(self.kernels, &trained.gradient, fused.site(layer), [&x, low_rank], [dy, d_low_rank])?;
        }
        if let Some(full) = trained.full_gradient(self.kernels) {
            let first = fused.projections()[0];
            full.add_product(&first.weight(layer), dy, &input()?)?;
            product.bias.as_ref().map_or(Ok(()), |_| full.add_rows(&first.bias(layer), dy))?;
        }
        Ok(dx)
    }
}
