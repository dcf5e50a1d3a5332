//! The decoder's weights, in the form that the kernels read.

use candle_core::{DType, Tensor};
use rollout_kernels::Kernels;
use rollout_kernels::ops::{HeadNorms, Heads, Matrix, RmsNorm};

use crate::architecture::Architecture;
use crate::error::Result;
use crate::projection::{Fused, Projection};
use crate::weights::TensorFiles;

pub(crate) const EMBEDDING: &str = "model.embed_tokens.weight";
pub(crate) const FINAL_NORM: &str = "model.norm.weight";

/// A matrix's name in transformers, and its `[outputs, inputs]`.
pub(crate) type Part = (String, [usize; 2]);

/// Where weights come from.
pub(crate) trait Source {
    /// The parts one below the other. Only projections may be quantised.
    fn matrix(&self, parts: &[Part], is_projection: bool) -> Result<Matrix>;

    /// In f32.
    fn vector(&self, name: &str, len: usize) -> Result<Tensor>;
}

pub(crate) struct Checkpoint<'a> {
    pub kernels: &'a Kernels,
    pub files: &'a TensorFiles,
    pub in_4bit: bool,
}

impl Source for Checkpoint<'_> {
    fn matrix(&self, parts: &[Part], is_projection: bool) -> Result<Matrix> {
        self.files.fused(self.kernels, parts, self.in_4bit && is_projection)
    }

    fn vector(&self, name: &str, len: usize) -> Result<Tensor> {
        Ok(self.files.read(name, &[len], DType::F32)?.to_device(&self.kernels.device)?)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum LayerNorm {
    Attention,
    Query,
    Key,
    Mlp,
}

impl LayerNorm {
    pub fn weight(self, layer: usize) -> String {
        let module = ["input_layernorm", "self_attn.q_norm", "self_attn.k_norm", "post_attention_layernorm"];
        format!("model.layers.{layer}.{}.weight", module[self as usize])
    }
}

pub(crate) fn head_name(architecture: &Architecture) -> &'static str {
    if architecture.tied_head { EMBEDDING } else { "lm_head.weight" }
}

pub(crate) struct Product {
    pub weight: Matrix,
    pub bias: Option<Tensor>,
}

pub(crate) struct Layer {
    pub attention_norm: RmsNorm,
    pub head_norms: Option<HeadNorms>,
    pub mlp_norm: RmsNorm,
    /// In the order of [`Fused::ALL`].
    pub products: Vec<Product>,
}

impl Layer {
    fn load(architecture: &Architecture, source: &impl Source, index: usize) -> Result<Self> {
        let &Architecture { hidden, head_dim, norm_eps, .. } = architecture;
        let norm = |norm: LayerNorm, width: usize| -> Result<RmsNorm> {
            Ok(RmsNorm { weight: source.vector(&norm.weight(index), width)?, epsilon: norm_eps })
        };
        let head_norms = || -> Result<HeadNorms> {
            Ok(HeadNorms { query: norm(LayerNorm::Query, head_dim)?, key: norm(LayerNorm::Key, head_dim)? })
        };
        let product = |fused: Fused| -> Result<Product> {
            let bias = || -> Result<Tensor> {
                let of = |part: &Projection| source.vector(&part.bias(index), part.shape(architecture)[0]);
                Ok(Tensor::cat(&fused.projections().iter().map(of).collect::<Result<Vec<_>>>()?, 0)?)
            };
            Ok(Product {
                weight: source.matrix(&fused.parts(architecture, index), true)?,
                bias: architecture.biases[fused as usize].then(bias).transpose()?,
            })
        };
        Ok(Self {
            attention_norm: norm(LayerNorm::Attention, hidden)?,
            head_norms: architecture.head_norms.then(head_norms).transpose()?,
            mlp_norm: norm(LayerNorm::Mlp, hidden)?,
            products: Fused::ALL.into_iter().map(product).collect::<Result<_>>()?,
        })
    }
}

pub(crate) struct Decoder {
    pub heads: Heads,
    pub embedding: Matrix,
    pub layers: Vec<Layer>,
    pub final_norm: RmsNorm,
    untied_head: Option<Matrix>,
}

impl Decoder {
    pub fn load(architecture: &Architecture, source: &impl Source) -> Result<Self> {
        let &Architecture { vocab, hidden, norm_eps, .. } = architecture;
        let table = |name: &str| source.matrix(&[(name.to_owned(), [vocab, hidden])], false);
        Ok(Self {
            heads: Heads { query: architecture.heads, key_value: architecture.kv_heads, dim: architecture.head_dim },
            embedding: table(EMBEDDING)?,
            untied_head: (!architecture.tied_head).then(|| table(head_name(architecture))).transpose()?,
            layers: (0..architecture.layers)
                .map(|index| Layer::load(architecture, source, index))
                .collect::<Result<_>>()?,
            final_norm: RmsNorm { weight: source.vector(FINAL_NORM, hidden)?, epsilon: norm_eps },
        })
    }

    /// Frees the layers first, so that two copies of them never exist.
    pub fn reload(&mut self, architecture: &Architecture, source: &impl Source) -> Result<()> {
        self.layers.clear();
        *self = Self::load(architecture, source)?;
        Ok(())
    }

    pub fn head(&self) -> &Matrix {
        self.untied_head.as_ref().unwrap_or(&self.embedding)
    }
}
