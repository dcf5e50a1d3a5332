//! A decoder's shape, read from `config.json`.

mod families;
mod layer_kinds;
mod quantisation;
mod rope;
mod section;

use rollout_kernels::ops::{Activation, DeltaHeads, Heads};
use serde_json::{Map, Value};

use self::families::Family;
pub use self::layer_kinds::LayerKind;
pub use self::rope::Rope;
use self::section::{ConfigSection, Fault, Read};
use crate::error::{Error, Result};
use crate::io::model_files::{CONFIG, ModelFiles, read_json};

/// Which linear layers have a bias.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Biases {
    pub qkv: bool,
    pub attention_output: bool,
    pub mlp: bool,
}

/// What the RMSNorms of the queries and of the keys are over. They come before the rotary embedding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QkNorm {
    EachHead,
    AllHeads,
}

/// On which side of each sub-layer there is a norm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NormPlacement {
    Before,
    After,
    Both,
}

/// All that the decoder needs to know about a model, apart from its weights.
#[derive(Clone, Debug)]
pub struct Architecture {
    pub vocab: usize,
    pub hidden: usize,
    pub intermediate: usize,
    pub layers: Vec<LayerKind>,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    pub max_positions: usize,
    pub norm_eps: f32,
    /// What a norm adds to its stored weight.
    pub norm_offset: f32,
    pub norm_placement: NormPlacement,
    pub qk_norm: Option<QkNorm>,
    /// Whether the query projection also gives a sigmoid gate for attention's output.
    pub gates_attention: bool,
    pub activation: Activation,
    /// Whether the MLP is Granite 4's `shared_mlp`, whose gate and up are one projection.
    pub has_shared_mlp: bool,
    pub embedding_scale: f32,
    pub logit_scale: f32,
    /// The token whose embedding learns nothing from being read.
    pub padding_token: Option<u32>,
    /// Whether the head is the embedding table.
    pub tied_head: bool,
    pub ropes: Vec<Rope>,
    pub biases: Biases,
    /// Whether this is the text part of a model that also sees images. Its modules are then `model.language_model.*`.
    pub is_text_tower: bool,
    /// Whether the checkpoint holds bitsandbytes' NF4 weights.
    pub stored_in_4bit: bool,
    /// What the user should hear about `config.json`.
    pub warnings: Vec<String>,
}

const MAX_HEAD_DIM: usize = 1024;
const MAX_LAYERS: usize = 4096;

impl Architecture {
    /// Reads `config.json` as transformers 4 or 5 writes it. A setting that we do not implement is refused by name.
    pub fn read(files: &ModelFiles) -> Result<Self> {
        let path = files.path(CONFIG);
        Self::of(&read_json(&path)?).map_err(|fault| match fault {
            Fault::Unsupported(reason) => files.unsupported(reason),
            Fault::Malformed(reason) => Error::malformed(&path, reason),
        })
    }

    pub(crate) fn attention_heads(&self) -> Heads {
        Heads { query: self.heads, key_value: self.kv_heads, dim: self.head_dim }
    }

    /// Those of its Gated DeltaNet layers, which are all alike.
    pub(crate) fn delta_heads(&self) -> Option<DeltaHeads> {
        self.layers.iter().find_map(|layer| if let LayerKind::DeltaNet(heads) = layer { Some(*heads) } else { None })
    }

    fn of(config: &Map<String, Value>) -> Read<Self> {
        let outer = ConfigSection::root(config);
        let (family, is_text_tower) = Family::of(&outer)?;
        let nested = if is_text_tower { outer.section("text_config")? } else { None };
        let text = nested.as_ref().unwrap_or(&outer);
        refuse_other_maths(text)?;

        let defaults = &family.defaults;
        let hidden: usize = text.positive("hidden_size")?;
        let size = |key, default: Option<usize>| {
            default.map_or_else(|| text.positive(key), |size| text.positive_or(key, size))
        };
        let vocab = size("vocab_size", defaults.vocab)?;
        let heads = size("num_attention_heads", defaults.heads)?;
        let layers: usize = text.positive("num_hidden_layers")?;
        if layers > MAX_LAYERS {
            return Err(Fault::Malformed(format!("num_hidden_layers ({layers}) must be at most {MAX_LAYERS}")));
        }
        let kv_heads = text.nullable("num_key_value_heads", defaults.kv_heads)?.unwrap_or(heads);
        if !heads.is_multiple_of(kv_heads) {
            let reason = format!("num_key_value_heads ({kv_heads}) must divide num_attention_heads ({heads})");
            return Err(Fault::Malformed(reason));
        }
        let head_dim = text.optional("head_dim")?.or(defaults.head_dim).unwrap_or(hidden / heads);
        if !(2..=MAX_HEAD_DIM).contains(&head_dim) || !head_dim.is_multiple_of(2) {
            let reason = format!("head_dim ({head_dim}) must be an even number from 2 to {MAX_HEAD_DIM}");
            return Err(Fault::Malformed(reason));
        }
        // transformers 4 keeps it with the text model's settings, and 5 outside them.
        let tied_head = match defaults.tied_head {
            true => outer.optional("tie_word_embeddings")?.unwrap_or(true),
            false => outer.flag("tie_word_embeddings")? || text.flag("tie_word_embeddings")?,
        };
        let mut model = Self {
            vocab,
            hidden,
            intermediate: text.positive("intermediate_size")?,
            layers: vec![LayerKind::Attention { window: None, rope: 0 }; layers],
            heads,
            kv_heads,
            head_dim,
            max_positions: text.positive_or("max_position_embeddings", defaults.max_positions)?,
            norm_eps: text.positive_or("rms_norm_eps", defaults.norm_eps)?,
            norm_offset: 0.0,
            norm_placement: NormPlacement::Before,
            qk_norm: None,
            gates_attention: false,
            activation: Activation::Silu,
            has_shared_mlp: false,
            embedding_scale: 1.0,
            logit_scale: 1.0,
            padding_token: padding_token(text, defaults.padding_token)?,
            tied_head,
            ropes: Vec::new(),
            biases: Biases::default(),
            is_text_tower,
            stored_in_4bit: quantisation::is_nf4(&outer)?,
            warnings: Vec::new(),
        };
        (family.adapt)(text, &mut model)?;
        // Where the family has no choice, the file must not say otherwise.
        text.only("attention_bias", model.biases.qkv)?;
        text.only("mlp_bias", model.biases.mlp)?;
        if model.activation == Activation::Silu {
            text.only("hidden_act", "silu")?;
        }
        Ok(model)
    }
}

/// PyTorch's, unless it is also an EOS. That one is read at the end of every turn, so it is trained.
fn padding_token(config: &ConfigSection, default: Option<i64>) -> Read<Option<u32>> {
    let eos: Value = config.optional("eos_token_id")?.unwrap_or_default();
    let is_eos = |id: i64| eos == id || eos.as_array().is_some_and(|ids| ids.contains(&id.into()));
    Ok(config.nullable("pad_token_id", default)?.filter(|&id| !is_eos(id)).and_then(|id| id.try_into().ok()))
}

/// Settings with which the decoder would not compute what the model was trained to.
fn refuse_other_maths(settings: &ConfigSection) -> Read<()> {
    settings.only("attention_dropout", 0)?;
    settings.only("is_causal", true)?;
    settings.only("use_bidirectional_attention", false)?;
    settings.only("dual_chunk_attention_config", Value::Null)?;
    settings.only("per_layer_config", Map::new())
}
