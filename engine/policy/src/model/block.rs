//! A block: attention or Gated DeltaNet, and then an MLP. Each reads the residual stream, and adds its output to it.

use candle_core::Tensor;
use rollout_kernels::gpu::Projected;

use super::activation_cache::CachedRows;
use super::activations::{ActivationKind, Save};
use super::architecture::{Architecture, LayerKind, NormPlacement};
use super::layers::{
    Attention, Backward, Context, Declarations, DeltaNet, Forward, Mlp, OutputNorm, Residual, Sequences, StreamReader,
};
use super::past::Past;
use crate::error::Result;

enum Operator {
    Attention(Attention),
    DeltaNet(DeltaNet),
    Mlp(Mlp),
}

/// An operator, with the norms that the model has on either side of it.
struct SubLayer {
    reader: StreamReader,
    operator: Operator,
    output_norm: Option<OutputNorm>,
}

impl SubLayer {
    fn forward(&self, pass: &mut Forward, residual: &mut Residual) -> Result<()> {
        let x = self.reader.forward(pass, residual)?;
        let output = match &self.operator {
            Operator::Attention(attention) => attention.forward(pass, &x)?,
            Operator::DeltaNet(delta_net) => delta_net.forward(pass, &x)?,
            Operator::Mlp(mlp) => mlp.forward(pass, &x)?,
        };
        residual.branch = Some(match &self.output_norm {
            Some(norm) => Projected::Whole(norm.forward(pass, &output.whole()?)?),
            None => output,
        });
        Ok(())
    }

    /// From the gradient of the residual stream after it to that of the stream before it.
    fn backward(&self, pass: &mut Backward, d_stream: &Tensor) -> Result<Tensor> {
        let context = pass.context;
        let dy = match &self.output_norm {
            Some(norm) => norm.backward(pass, d_stream)?,
            None => d_stream.clone(),
        };
        let stream = pass.take(self.reader.input)?;
        let input = || self.reader.recompute(context, &stream);
        let dx = match &self.operator {
            Operator::Attention(attention) => attention.backward(pass, &dy, input)?,
            Operator::DeltaNet(delta_net) => delta_net.backward(pass, &dy, input)?,
            Operator::Mlp(mlp) => mlp.backward(pass, &dy, input)?,
        };
        self.reader.backward(pass, &stream, &dx, Some(d_stream))
    }
}

pub(super) struct Block {
    mixer: SubLayer,
    mlp: SubLayer,
}

impl Block {
    pub fn new(declared: &mut Declarations, architecture: &Architecture, index: usize) -> Self {
        let module = |name: &str| format!("model.layers.{index}.{name}");
        let [before, after] = match architecture.norm_placement {
            NormPlacement::Before => [Some(["input_layernorm", "post_attention_layernorm"]), None],
            NormPlacement::After => [None, Some(["post_attention_layernorm", "post_feedforward_layernorm"])],
            NormPlacement::Both => [
                Some(["input_layernorm", "pre_feedforward_layernorm"]),
                Some(["post_attention_layernorm", "post_feedforward_layernorm"]),
            ],
        };
        // The MLP may compute its widest activation again from its input, and must get the same bits.
        let inputs = [ActivationKind::BlockInput, ActivationKind::FullPrecision];
        let [mixer_reader, mlp_reader] = [0, 1].map(|at| {
            let norm = before.map(|names| declared.norm(architecture, &module(names[at]), architecture.hidden));
            StreamReader::new(declared, architecture, norm, inputs[at])
        });
        let [mixer_norm, mlp_norm] =
            [0, 1].map(|at| after.map(|names| OutputNorm::new(declared, architecture, &module(names[at]))));

        let mixer = match architecture.layers[index] {
            LayerKind::Attention { window, rope } => {
                Operator::Attention(Attention::new(declared, architecture, &module("self_attn"), window, rope))
            }
            LayerKind::DeltaNet(heads) => {
                Operator::DeltaNet(DeltaNet::new(declared, architecture, &module("linear_attn"), heads))
            }
        };
        let mlp =
            Mlp::new(declared, architecture, &module(if architecture.has_shared_mlp { "shared_mlp" } else { "mlp" }));
        declared.parameters.finish_block();
        declared.activations.finish_block();
        Self {
            mixer: SubLayer { reader: mixer_reader, operator: mixer, output_norm: mixer_norm },
            mlp: SubLayer { reader: mlp_reader, operator: Operator::Mlp(mlp), output_norm: mlp_norm },
        }
    }

    pub fn forward(&self, pass: &mut Forward, residual: &mut Residual) -> Result<()> {
        self.mixer.forward(pass, residual)?;
        self.mlp.forward(pass, residual)
    }

    /// All that is left of [`Self::forward`] for rows that generation has computed: what later micro-batches read.
    pub fn carry_from_cache(&self, context: Context, cached: &CachedRows, past: &mut Past) -> Result<()> {
        match &self.mixer.operator {
            Operator::Attention(attention) => attention.carry_from_cache(context.kernels, cached, past),
            Operator::DeltaNet(delta_net) => delta_net.carry_from_cache(context, cached, past),
            Operator::Mlp(_) => Ok(()),
        }
    }

    /// Checkpointing: runs the block again on its saved input, and this time saves all of its activations.
    pub fn recompute(&self, pass: &mut Backward) -> Result<()> {
        let stream = pass.activations.take_checkpoint(self.mixer.reader.input);
        pass.activations.save = Save::All;
        let sequences = Sequences::Packed { packing: pass.packing, past: pass.past };
        let mut forward =
            Forward { context: pass.context, angles: pass.angles, sequences, activations: pass.activations };
        self.forward(&mut forward, &mut Residual { stream, branch: None })
    }

    /// From the gradient of the residual stream after the block to that of the stream before it.
    pub fn backward(&self, pass: &mut Backward, d_stream: &Tensor) -> Result<Tensor> {
        let d_stream = self.mlp.backward(pass, d_stream)?;
        self.mixer.backward(pass, &d_stream)
    }
}
