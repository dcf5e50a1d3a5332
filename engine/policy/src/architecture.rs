//! A decoder's shape, read from `config.json`.

use serde::Deserialize;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::files::{CONFIG, ModelFiles, read_json};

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
    /// Whether the head is the embedding table.
    pub tied_head: bool,
    /// The angle per position of each of a head's `head_dim / 2` pairs.
    pub rope_frequencies: Vec<f32>,
}

impl Architecture {
    /// Reads `config.json` as transformers 4 or 5 writes it. A setting that we do not implement is refused by name.
    pub fn read(files: &ModelFiles) -> Result<Self> {
        let path = files.path(CONFIG);
        let json: Value = read_json(&path)?;
        if let Some(reason) = refusal(&json) {
            return Err(files.unsupported(reason));
        }
        let config = Config::deserialize(&json).map_err(|error| Error::malformed(&path, error))?;
        config.architecture().map_err(|reason| Error::malformed(&path, reason))
    }
}

/// Why the decoder would not compute what transformers does for this model, if it would not.
fn refusal(config: &Value) -> Option<String> {
    let llama = "Choose a Llama model, such as HuggingFaceTB/SmolLM2-135M-Instruct";
    let (family, class) = (&config["model_type"], &config["architectures"][0]);
    if family != "llama" {
        return Some(format!("its architecture (model_type {family}) is not supported. {llama}"));
    }
    if !class.is_null() && class != "LlamaForCausalLM" {
        return Some(format!("its architecture {class} is not supported, only \"LlamaForCausalLM\". {llama}"));
    }
    if !config["quantization_config"].is_null() {
        return Some("it is quantised (quantization_config). Choose the model that it was made from".to_owned());
    }
    let implemented: [(&str, Value); 13] = [
        ("hidden_act", "silu".into()),
        ("attention_bias", false.into()),
        ("mlp_bias", false.into()),
        ("attention_dropout", 0.into()),
        ("rope_interleaved", false.into()),
        ("sliding_window", Value::Null),
        ("partial_rotary_factor", 1.into()),
        ("rope_scaling/type", "default".into()),
        ("rope_scaling/rope_type", "default".into()),
        ("rope_scaling/partial_rotary_factor", 1.into()),
        ("rope_parameters/type", "default".into()),
        ("rope_parameters/rope_type", "default".into()),
        ("rope_parameters/partial_rotary_factor", 1.into()),
    ];
    implemented.iter().find_map(|(key, only)| {
        let value = config.pointer(&format!("/{key}")).filter(|value| !value.is_null())?;
        let same = value == only || (value.is_number() && value.as_f64() == only.as_f64());
        let key = key.replace('/', ".");
        (!same).then(|| {
            format!("its config.json sets {key} to {value}, and only {only} is supported. Choose a model without it")
        })
    })
}

#[derive(Deserialize)]
struct Config {
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    max_position_embeddings: Option<usize>,
    rms_norm_eps: Option<f32>,
    tie_word_embeddings: Option<bool>,
    /// Where transformers 4 keeps it.
    rope_theta: Option<f32>,
    rope_parameters: Option<Rope>,
}

#[derive(Deserialize)]
struct Rope {
    rope_theta: Option<f32>,
}

const MAX_HEAD_DIM: usize = 1024;

impl Config {
    /// The defaults are those of transformers' `LlamaConfig`.
    fn architecture(self) -> std::result::Result<Architecture, String> {
        let heads = self.num_attention_heads;
        let kv_heads = self.num_key_value_heads.unwrap_or(heads);
        let max_positions = self.max_position_embeddings.unwrap_or(2048);
        let norm_eps = self.rms_norm_eps.unwrap_or(1e-6);
        let theta = self.rope_parameters.and_then(|rope| rope.rope_theta).or(self.rope_theta).unwrap_or(10_000.0);
        let positive = [
            ("vocab_size", self.vocab_size > 0),
            ("hidden_size", self.hidden_size > 0),
            ("intermediate_size", self.intermediate_size > 0),
            ("num_hidden_layers", self.num_hidden_layers > 0),
            ("num_attention_heads", heads > 0),
            ("num_key_value_heads", kv_heads > 0),
            ("max_position_embeddings", max_positions > 0),
            ("rms_norm_eps", norm_eps > 0.0),
            ("rope_theta", theta > 0.0),
        ];
        if let Some((key, _)) = positive.iter().find(|(_, is_positive)| !is_positive) {
            return Err(format!("{key} must be above 0"));
        }
        if !heads.is_multiple_of(kv_heads) {
            return Err(format!("num_key_value_heads ({kv_heads}) must divide num_attention_heads ({heads})"));
        }
        let head_dim = self.head_dim.unwrap_or(self.hidden_size / heads);
        if !(2..=MAX_HEAD_DIM).contains(&head_dim) || !head_dim.is_multiple_of(2) {
            return Err(format!("head_dim ({head_dim}) must be an even number from 2 to {MAX_HEAD_DIM}"));
        }
        // In f32 at every step, as in transformers: a far position multiplies any difference.
        let frequency = |pair: usize| 1.0 / theta.powf((2 * pair) as f32 / head_dim as f32);
        Ok(Architecture {
            vocab: self.vocab_size,
            hidden: self.hidden_size,
            intermediate: self.intermediate_size,
            layers: self.num_hidden_layers,
            heads,
            kv_heads,
            head_dim,
            max_positions,
            norm_eps,
            tied_head: self.tie_word_embeddings.unwrap_or(false),
            rope_frequencies: (0..head_dim / 2).map(frequency).collect(),
        })
    }
}
