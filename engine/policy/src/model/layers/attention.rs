//! Softmax attention, with the norms and the gate that some families give it.

use candle_core::Tensor;
use rollout_kernels::Kernels;
use rollout_kernels::gpu::Projected;
use rollout_kernels::ops::{AttentionInput, AttentionOutput, HeadNorms, Heads, Packing};

use super::linear::Linear;
use super::{Backward, Context, Declarations, Forward, Sequences};
use crate::error::Result;
use crate::model::activation_cache::CachedRows;
use crate::model::activations::{ActivationKind, Slot};
use crate::model::architecture::{Architecture, QkNorm};
use crate::model::past::Past;
use crate::params::list::{LinearConfig, NormId};
use crate::params::projection::Projection;

/// RMSNorms of the queries and of the keys, which the rotary kernel applies first.
struct QkNorms {
    query: NormId,
    key: NormId,
    /// Their input.
    qkv: Slot,
}

impl QkNorms {
    fn new(declared: &mut Declarations, architecture: &Architecture, parent: &str, kind: QkNorm) -> Self {
        let heads = architecture.attention_heads();
        let [query_width, key_width] = match kind {
            QkNorm::EachHead => [heads.dim; 2],
            QkNorm::AllHeads => [heads.query_width(), heads.key_width()],
        };
        Self {
            query: declared.norm(architecture, &format!("{parent}.q_norm"), query_width),
            key: declared.norm(architecture, &format!("{parent}.k_norm"), key_width),
            qkv: declared.activations.declare(ActivationKind::Downcast, heads.fused_width()),
        }
    }

    fn weights(&self, context: Context) -> HeadNorms {
        HeadNorms { query: context.norm(self.query).clone(), key: context.norm(self.key).clone() }
    }

    /// Back through the rotation and the norms.
    fn backward(&self, pass: &mut Backward, heads: Heads, angles: &Tensor, d_qkv_rope: &Tensor) -> Result<Tensor> {
        let kernels = pass.context.kernels;
        let qkv = pass.take(self.qkv)?;
        if pass.trained.full_gradient(kernels).is_some() {
            let d_normed = kernels.rotary.backward(d_qkv_rope, angles, heads, None)?;
            let queries = |x: &Tensor| x.narrow(1, 0, heads.query_width());
            let keys = |x: &Tensor| x.narrow(1, heads.query_width(), heads.key_width());
            pass.add_norm_gradient(self.query, &queries(&qkv)?, &queries(&d_normed)?)?;
            pass.add_norm_gradient(self.key, &keys(&qkv)?, &keys(&d_normed)?)?;
        }
        Ok(kernels.rotary.backward(d_qkv_rope, angles, heads, Some((&self.weights(pass.context), &qkv)))?)
    }
}

/// Causal self-attention with grouped queries and rotary positions.
pub(crate) struct Attention {
    heads: Heads,
    /// How many tokens a query sees, if not all.
    window: Option<usize>,
    /// Among the model's rotary embeddings.
    rope: usize,
    /// Its layer in the KV cache.
    kv_layer: usize,
    qkv_proj: Linear,
    qk_norm: Option<QkNorms>,
    o_proj: Linear,
    qkv_rope: Slot,
    attn_out: Slot,
    lse: Slot,
    /// What the query projection gives beside the queries, if the output is gated.
    gate: Option<Slot>,
}

impl Attention {
    pub fn new(
        declared: &mut Declarations,
        architecture: &Architecture,
        module: &str,
        window: Option<usize>,
        rope: usize,
    ) -> Self {
        let &Architecture { hidden, biases, gates_attention, .. } = architecture;
        let heads = architecture.attention_heads();
        let qkv_proj = LinearConfig {
            parent: module,
            inputs: hidden,
            outputs: &[
                (Projection::Query, if gates_attention { 2 } else { 1 } * heads.query_width()),
                (Projection::Key, heads.key_width()),
                (Projection::Value, heads.key_width()),
            ],
            bias: biases.qkv,
        };
        let o_proj = LinearConfig {
            parent: module,
            inputs: heads.query_width(),
            outputs: &[(Projection::Output, hidden)],
            bias: biases.attention_output,
        };
        let kv_layer = declared.kv_layers;
        declared.kv_layers += 1;
        Self {
            heads,
            window,
            rope,
            kv_layer,
            qkv_proj: Linear::new(declared, qkv_proj),
            qk_norm: architecture.qk_norm.map(|kind| QkNorms::new(declared, architecture, module, kind)),
            o_proj: Linear::new(declared, o_proj),
            // The backward pass computes the scores again from these, and they must fit the saved `lse`.
            qkv_rope: declared.activations.declare(ActivationKind::FullPrecision, heads.fused_width()),
            attn_out: declared.activations.declare(ActivationKind::Downcast, heads.query_width()),
            lse: declared.activations.declare_narrow(),
            gate: gates_attention.then(|| declared.activations.declare(ActivationKind::Downcast, heads.query_width())),
        }
    }

    pub fn forward(&self, pass: &mut Forward, x: &Tensor) -> Result<Projected> {
        let kernels = pass.context.kernels;
        let mut qkv = self.qkv_proj.forward(pass, x)?;
        let mut gate = None;
        if let Some(slot) = self.gate {
            let (plain, gates) = kernels.attention_gate.split(&qkv.whole()?, self.heads)?;
            pass.save(slot, &gates)?;
            qkv = Projected::Whole(plain);
            gate = Some(gates);
        }
        if let Some(norm) = &self.qk_norm {
            pass.save_output(norm.qkv, &qkv)?;
        }
        let norms = self.qk_norm.as_ref().map(|norm| norm.weights(pass.context));
        let qkv_rope = qkv.rotary(kernels, &pass.angles[self.rope], self.heads, norms.as_ref())?;
        drop(qkv);
        let attn_out = self.attend(pass, &qkv_rope)?;
        self.o_proj.forward(pass, &gated(kernels, &attn_out, gate.as_ref())?)
    }

    /// All that is left of [`Self::forward`] for rows that generation has computed.
    pub fn carry_from_cache(&self, kernels: &Kernels, cached: &CachedRows, past: &mut Past) -> Result<()> {
        past.carry(self.kv_layer, self.heads, |rows| {
            let qkv_rope =
                cached.select(rows.iter().map(|&row| row as usize)).activation(kernels, self.qkv_rope.index)?;
            Ok(qkv_rope.expect("the cache holds keys and values at every level"))
        })
    }

    fn input<'a>(&self, qkv: &'a Tensor, past: Option<&'a Tensor>, packing: &'a Packing) -> AttentionInput<'a> {
        AttentionInput { qkv, past, packing, heads: self.heads, window: self.window }
    }

    fn attend(&self, pass: &mut Forward, qkv_rope: &Tensor) -> Result<Tensor> {
        let Kernels { attention, paged_attention, .. } = pass.context.kernels;
        let AttentionOutput { output, lse } = match pass.sequences {
            Sequences::Packed { packing, ref mut past } => {
                let select = |rows: &[u32]| Ok(qkv_rope.index_select(&Tensor::new(rows, qkv_rope.device())?, 0)?);
                past.carry(self.kv_layer, self.heads, select)?;
                let past = past.keys_and_values(self.kv_layer)?;
                attention.forward(self.input(qkv_rope, past.as_ref(), packing))?
            }
            Sequences::Paged { cache, paging, .. } if pass.activations.saves(self.lse) => {
                paged_attention.forward_with_lse(qkv_rope, cache, self.kv_layer, paging, self.window)?
            }
            Sequences::Paged { cache, paging, .. } => {
                return Ok(paged_attention.forward(qkv_rope, cache, self.kv_layer, paging, self.window)?);
            }
        };
        pass.save(self.qkv_rope, qkv_rope)?;
        pass.save(self.attn_out, &output)?;
        pass.save(self.lse, &lse)?;
        Ok(output)
    }

    pub fn backward(&self, pass: &mut Backward, dy: &Tensor, input: impl Fn() -> Result<Tensor>) -> Result<Tensor> {
        let kernels @ Kernels { attention, attention_gate, rotary, .. } = pass.context.kernels;
        let saved = AttentionOutput { output: pass.take(self.attn_out)?, lse: pass.take(self.lse)? };
        let gate = self.gate.map(|slot| pass.take(slot)).transpose()?;
        let mut d_attn_out = self.o_proj.backward(pass, dy, || gated(kernels, &saved.output, gate.as_ref()))?;
        let mut d_gate = None;
        if let Some(gate) = gate {
            let (before_gate, of_gate) = attention_gate.backward(&saved.output, &gate, &d_attn_out)?;
            d_attn_out = before_gate;
            d_gate = Some(of_gate);
        }
        let qkv_rope = pass.take(self.qkv_rope)?;
        let past = pass.past.keys_and_values(self.kv_layer)?;
        let gradient = attention.backward(self.input(&qkv_rope, past.as_ref(), pass.packing), &saved, &d_attn_out)?;
        if let Some(d_past) = &gradient.past {
            pass.past.add_gradient(self.kv_layer, d_past)?;
        }
        let d_qkv_rope = gradient.qkv;
        pass.past.add_carried_gradient(kernels, self.kv_layer, &d_qkv_rope)?;
        let angles = &pass.angles[self.rope];
        let mut d_qkv = match &self.qk_norm {
            Some(norm) => norm.backward(pass, self.heads, angles, &d_qkv_rope)?,
            None => rotary.backward(&d_qkv_rope, angles, self.heads, None)?,
        };
        if let Some(d_gate) = d_gate {
            d_qkv = attention_gate.join(&d_qkv, &d_gate, self.heads)?;
        }
        self.qkv_proj.backward(pass, &d_qkv, input)
    }
}

fn gated(kernels: &Kernels, attn_out: &Tensor, gate: Option<&Tensor>) -> Result<Tensor> {
    let Some(gate) = gate else { return Ok(attn_out.clone()) };
    Ok(kernels.attention_gate.forward(attn_out, gate)?)
}
