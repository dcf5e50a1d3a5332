//! A decoder's shape, read from `config.json`.

mod family;
mod quantisation;
mod rope;
mod section;
mod windows;

use rollout_kernels::ops::Heads;
use serde_json::{Map, Value};

use crate::error::{Error, Result};
use crate::io::model_files::{CONFIG, ModelFiles, read_json};
pub use family::Biases;
use family::Family;
use rope::Rope;
use section::{ConfigSection, Fault, Read};

/// All that the decoder needs to know about a model, apart from its weights.
#[derive(Clone, Debug)]
pub struct Architecture {
    pub vocab: usize,
    pub hidden: usize,
    pub intermediate: usize,
    pub layers: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    pub max_positions: usize,
    pub norm_eps: f32,
    /// Whether each query head and each key head has an RMSNorm before the rotary embedding.
    pub head_norms: bool,
    /// Whether the head is the embedding table.
    pub tied_head: bool,
    /// The angle per position of each of a head's `head_dim / 2` pairs.
    pub rope_frequencies: Vec<f32>,
    /// What the cosines and sines are multiplied by.
    pub rope_scale: f32,
    pub biases: Biases,
    /// For each layer, how many tokens a query sees, itself included.
    pub windows: Vec<Option<usize>>,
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

    fn of(config: &Map<String, Value>) -> Read<Self> {
        let outer = ConfigSection::root(config);
        let family = Family::of(&outer)?;
        let is_text_tower = family == Family::Qwen25Vl;
        let nested = if is_text_tower { outer.section("text_config")? } else { None };
        let text = nested.as_ref().unwrap_or(&outer);
        refuse_other_maths(text)?;

        let defaults = family.defaults();
        let hidden: usize = text.positive("hidden_size")?;
        let heads: usize = text.positive("num_attention_heads")?;
        let layers = text.positive("num_hidden_layers")?;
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
        let rope = Rope::read(text, family, head_dim)?;
        Ok(Self {
            vocab: text.positive("vocab_size")?,
            hidden,
            intermediate: text.positive("intermediate_size")?,
            layers,
            heads,
            kv_heads,
            head_dim,
            max_positions: rope.max_positions,
            norm_eps: text.positive_or("rms_norm_eps", defaults.norm_eps)?,
            head_norms: family == Family::Qwen3,
            // transformers 4 keeps it with the text model's settings, and 5 outside them.
            tied_head: outer.flag("tie_word_embeddings")? || text.flag("tie_word_embeddings")?,
            rope_frequencies: rope.frequencies,
            rope_scale: rope.scale,
            biases: family.biases(text)?,
            windows: windows::read(text, family, layers)?,
            is_text_tower,
            stored_in_4bit: quantisation::is_nf4(&outer)?,
            warnings: Vec::from_iter(rope.warning),
        })
    }
}

/// Settings with which the decoder would not compute what the model was trained to.
fn refuse_other_maths(settings: &ConfigSection) -> Read<()> {
    settings.only("hidden_act", "silu")?;
    settings.only("attention_dropout", 0)?;
    settings.only("is_causal", true)?;
    settings.only("use_bidirectional_attention", false)?;
    settings.only("dual_chunk_attention_config", Value::Null)?;
    settings.only("per_layer_config", Map::new())
}
