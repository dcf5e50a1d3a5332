//! Gated DeltaNet: linear attention, which keeps a recurrent state in place of keys and values.

use candle_core::Tensor;
use rollout_kernels::gpu::Projected;
use rollout_kernels::ops::{DeltaHeads, DeltaInput, DeltaWeights, States};

use super::linear::Linear;
use super::{Backward, Context, Declarations, Forward, Sequences};
use crate::error::Result;
use crate::model::activation_cache::CachedRows;
use crate::model::activations::{ActivationKind, Slot};
use crate::model::architecture::Architecture;
use crate::model::past::Past;
use crate::params::list::{LinearConfig, NormConfig, NormId, VectorId};
use crate::params::projection::Projection;

pub(crate) struct DeltaNet {
    heads: DeltaHeads,
    /// Its layer among the recurrent states.
    state_layer: usize,
    in_proj: Linear,
    conv1d: VectorId,
    a_log: VectorId,
    dt_bias: VectorId,
    norm: NormId,
    out_proj: Linear,
    projected: Slot,
    gated: Slot,
}

impl DeltaNet {
    pub fn new(declared: &mut Declarations, architecture: &Architecture, module: &str, heads: DeltaHeads) -> Self {
        let &Architecture { hidden, norm_eps, .. } = architecture;
        let in_proj = LinearConfig {
            parent: module,
            inputs: hidden,
            outputs: &[
                (Projection::InQkv, heads.conv_width()),
                (Projection::InZ, heads.value_width()),
                (Projection::InB, heads.value),
                (Projection::InA, heads.value),
            ],
            bias: false,
        };
        let out_proj = LinearConfig {
            parent: module,
            inputs: heads.value_width(),
            outputs: &[(Projection::Out, hidden)],
            bias: false,
        };
        let state_layer = declared.state_layers;
        declared.state_layers += 1;
        let parameters = &mut declared.parameters;
        Self {
            heads,
            state_layer,
            conv1d: parameters.vector(format!("{module}.conv1d.weight"), vec![heads.conv_width(), 1, heads.taps]),
            a_log: parameters.vector(format!("{module}.A_log"), vec![heads.value]),
            dt_bias: parameters.vector(format!("{module}.dt_bias"), vec![heads.value]),
            // Unlike the model's other norms, it has no offset.
            norm: parameters.norm(&format!("{module}.norm"), heads.value_dim, NormConfig::plain(norm_eps)),
            in_proj: Linear::new(declared, in_proj),
            out_proj: Linear::new(declared, out_proj),
            // States are computed again from it, and must get the same bits.
            projected: declared.activations.declare(ActivationKind::FullPrecision, heads.fused_width()),
            gated: declared.activations.declare(ActivationKind::Downcast, heads.value_width()),
        }
    }

    fn weights(&self, context: Context) -> DeltaWeights {
        let [conv, a_log, dt_bias] =
            [self.conv1d, self.a_log, self.dt_bias].map(|id| context.weights.vectors[id.0].clone());
        DeltaWeights { conv, a_log, dt_bias, norm: context.norm(self.norm).clone() }
    }

    pub fn forward(&self, pass: &mut Forward, x: &Tensor) -> Result<Projected> {
        let kernels = pass.context.kernels;
        let projected = self.in_proj.forward(pass, x)?.whole()?;
        pass.save(self.projected, &projected)?;
        let input = DeltaInput { projected: &projected, weights: &self.weights(pass.context), heads: self.heads };
        let gated = match pass.sequences {
            Sequences::Packed { ref mut past, .. } => past.states.forward(kernels, self.state_layer, input)?,
            Sequences::Paged { states, paging, .. } => {
                let pool = states.expect("a model with such a layer has states");
                kernels.delta_net.forward_paged(input, paging, States { pool, layer: self.state_layer })?
            }
        };
        pass.save(self.gated, &gated)?;
        self.out_proj.forward(pass, &gated)
    }

    /// All that is left of [`Self::forward`] for rows that generation has computed.
    pub fn carry_from_cache(&self, context: Context, cached: &CachedRows, past: &mut Past) -> Result<()> {
        if past.carried_rows().is_empty() {
            return Ok(());
        }
        let rows = cached.select(past.carried_rows().iter().map(|&row| row as usize));
        let projected =
            &rows.activation(context.kernels, self.projected.index)?.expect("the cache has it at every level");
        let input = DeltaInput { projected, weights: &self.weights(context), heads: self.heads };
        past.states.carry(context.kernels, self.state_layer, input)
    }

    pub fn backward(&self, pass: &mut Backward, dy: &Tensor, input: impl Fn() -> Result<Tensor>) -> Result<Tensor> {
        let kernels = pass.context.kernels;
        let gated = pass.take(self.gated)?;
        let d_gated = self.out_proj.backward(pass, dy, || Ok(gated.clone()))?;
        let projected = pass.take(self.projected)?;
        let own = DeltaInput { projected: &projected, weights: &self.weights(pass.context), heads: self.heads };
        let full_gradient = pass.trained.full_gradient(kernels);
        let gradient = pass.past.states.backward(kernels, self.state_layer, own, &d_gated, full_gradient.is_some())?;
        if let Some((sum, DeltaWeights { conv, a_log, dt_bias, norm })) = full_gradient.zip(gradient.weights) {
            for (id, term) in [(self.conv1d, conv.t()?), (self.a_log, a_log), (self.dt_bias, dt_bias)] {
                sum.add(&pass.parameters.vectors[id.0], &term)?;
            }
            sum.add(&pass.parameters.norms[self.norm.0].weight, &norm.weight)?;
        }
        drop(projected);
        self.in_proj.backward(pass, &gradient.projected, input)
    }
}
