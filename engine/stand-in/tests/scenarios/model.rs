//! Models of Qwen3's and Qwen3.5's shapes, whose weights are all zero.

use std::fs;
use std::path::Path;

use serde_json::{Map, Value, json};

use crate::weights::SparseWeights;

#[derive(Clone, Copy)]
pub struct Model {
    pub vocab: u64,
    pub hidden: u64,
    pub intermediate: u64,
    pub layers: u64,
    pub heads: u64,
    pub kv_heads: u64,
    pub head_dim: u64,
    /// Qwen3.5's key and value heads of linear attention.
    pub linear_heads: Option<[u64; 2]>,
    pub tied_head: bool,
    /// This many ids end a completion.
    pub eos_ids: u64,
    pub stored_in_4bit: bool,
}

pub const QWEN3_8B: Model = Model {
    vocab: 151_936,
    hidden: 4096,
    intermediate: 12288,
    layers: 36,
    heads: 32,
    kv_heads: 8,
    head_dim: 128,
    linear_heads: None,
    tied_head: false,
    eos_ids: 1,
    stored_in_4bit: false,
};

pub const QWEN3_0_6B: Model =
    Model { hidden: 1024, intermediate: 3072, layers: 28, heads: 16, tied_head: true, ..QWEN3_8B };

pub const QWEN3_5_4B: Model = Model {
    vocab: 248_320,
    hidden: 2560,
    intermediate: 9216,
    layers: 32,
    heads: 16,
    kv_heads: 4,
    head_dim: 256,
    linear_heads: Some([16, 32]),
    tied_head: true,
    ..QWEN3_8B
};

pub const SMALL: Model = Model { vocab: 512, hidden: 256, intermediate: 704, layers: 2, ..QWEN3_0_6B };

const LINEAR_HEAD_DIM: u64 = 128;
const CONV_TAPS: u64 = 4;

/// Any word that is not in the vocabulary is this one, so each word of a prompt is one token.
const UNKNOWN_WORD: &str = "what";
/// Those of `engine bench`, whose prompts must differ.
const BENCH_WORDS: &str = "the of and to in is that for it as with was on be by at this from or an";

impl Model {
    /// Every fourth layer has full attention.
    fn linear_heads_of(&self, layer: u64) -> Option<[u64; 2]> {
        self.linear_heads.filter(|_| layer % 4 < 3)
    }

    /// A layer's, by name.
    fn matrices(&self, layer: u64) -> Vec<(&'static str, [u64; 2])> {
        let Self { hidden, intermediate, .. } = *self;
        let queries = self.heads * self.head_dim;
        let gates = if self.linear_heads.is_some() { queries } else { 0 };
        let keys = self.kv_heads * self.head_dim;
        let mut matrices = match self.linear_heads_of(layer) {
            Some(heads @ [_, value_heads]) => vec![
                ("linear_attn.in_proj_qkv", [conv_width(heads), hidden]),
                ("linear_attn.in_proj_z", [value_heads * LINEAR_HEAD_DIM, hidden]),
                ("linear_attn.in_proj_b", [value_heads, hidden]),
                ("linear_attn.in_proj_a", [value_heads, hidden]),
                ("linear_attn.out_proj", [hidden, value_heads * LINEAR_HEAD_DIM]),
            ],
            None => vec![
                ("self_attn.q_proj", [queries + gates, hidden]),
                ("self_attn.k_proj", [keys, hidden]),
                ("self_attn.v_proj", [keys, hidden]),
                ("self_attn.o_proj", [hidden, queries]),
            ],
        };
        matrices.extend([
            ("mlp.gate_proj", [intermediate, hidden]),
            ("mlp.up_proj", [intermediate, hidden]),
            ("mlp.down_proj", [hidden, intermediate]),
        ]);
        matrices
    }

    fn all_shapes(&self) -> impl Iterator<Item = [u64; 2]> {
        (0..self.layers).flat_map(|layer| self.matrices(layer)).map(|(_, shape)| shape)
    }

    /// The weights of all layers' matrices.
    pub fn body_weights(&self) -> u64 {
        self.all_shapes().map(|[rows, columns]| rows * columns).sum()
    }

    /// Those of a LoRA adapter on all of them.
    pub fn adapter_weights(&self, rank: u64) -> u64 {
        self.all_shapes().map(|[rows, columns]| rank * (rows + columns)).sum()
    }

    pub fn head_weights(&self) -> u64 {
        self.vocab * self.hidden
    }

    /// How many values of a head the rotary embedding turns.
    pub fn rotated(&self) -> u64 {
        if self.linear_heads.is_some() { self.head_dim / 4 } else { self.head_dim }
    }

    /// What the KV cache holds for one token.
    pub fn token_bytes(&self) -> u64 {
        let layers = (0..self.layers).filter(|&layer| self.linear_heads_of(layer).is_none()).count() as u64;
        layers * 2 * self.kv_heads * self.head_dim * 2
    }

    /// The recurrent state of one sequence.
    pub fn state_bytes(&self) -> u64 {
        let floats = |heads: [u64; 2]| (CONV_TAPS - 1) * conv_width(heads) + heads[1] * LINEAR_HEAD_DIM.pow(2);
        (0..self.layers).filter_map(|layer| self.linear_heads_of(layer)).map(|heads| 4 * floats(heads)).sum()
    }

    pub fn write(&self, folder: &Path) {
        fs::create_dir_all(folder).unwrap();
        fs::write(folder.join("config.json"), self.config().to_string()).unwrap();
        fs::write(folder.join("tokenizer.json"), tokenizer(self.vocab).to_string()).unwrap();
        let template = "{% for message in messages %}{{ message.content }} w0 {% endfor %}";
        let settings = json!({"eos_token": "w0", "chat_template": template});
        fs::write(folder.join("tokenizer_config.json"), settings.to_string()).unwrap();
        self.weights().write(folder);
    }

    fn config(&self) -> Value {
        let mut config = json!({
            "architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "dtype": "bfloat16",
            "vocab_size": self.vocab, "hidden_size": self.hidden, "intermediate_size": self.intermediate,
            "num_hidden_layers": self.layers, "num_attention_heads": self.heads, "num_key_value_heads": self.kv_heads,
            "head_dim": self.head_dim, "tie_word_embeddings": self.tied_head, "max_position_embeddings": 40960,
            "rms_norm_eps": 1e-6, "rope_theta": 1e6, "eos_token_id": Vec::from_iter(0..self.eos_ids),
        });
        if let Some([key_heads, value_heads]) = self.linear_heads {
            config["architectures"] = json!(["Qwen3_5ForCausalLM"]);
            config["model_type"] = json!("qwen3_5_text");
            config["linear_num_key_heads"] = json!(key_heads);
            config["linear_num_value_heads"] = json!(value_heads);
        }
        if self.stored_in_4bit {
            config["quantization_config"] = json!({"load_in_4bit": true, "bnb_4bit_quant_type": "nf4"});
        }
        config
    }

    fn weights(&self) -> SparseWeights {
        let mut weights = SparseWeights::default();
        weights.zeros("model.embed_tokens.weight", "BF16", &[self.vocab, self.hidden]);
        weights.zeros("model.norm.weight", "BF16", &[self.hidden]);
        if !self.tied_head {
            weights.zeros("lm_head.weight", "BF16", &[self.vocab, self.hidden]);
        }
        for layer in 0..self.layers {
            let name = |module| format!("model.layers.{layer}.{module}.weight");
            for (module, shape) in self.matrices(layer) {
                if self.stored_in_4bit {
                    weights.zeros_in_4bit(&name(module), shape);
                } else {
                    weights.zeros(&name(module), "BF16", &shape);
                }
            }
            weights.zeros(&name("input_layernorm"), "BF16", &[self.hidden]);
            weights.zeros(&name("post_attention_layernorm"), "BF16", &[self.hidden]);
            let Some(heads @ [_, value_heads]) = self.linear_heads_of(layer) else {
                weights.zeros(&name("self_attn.q_norm"), "BF16", &[self.head_dim]);
                weights.zeros(&name("self_attn.k_norm"), "BF16", &[self.head_dim]);
                continue;
            };
            weights.zeros(&name("linear_attn.conv1d"), "BF16", &[conv_width(heads), 1, CONV_TAPS]);
            weights.zeros(&name("linear_attn.norm"), "BF16", &[LINEAR_HEAD_DIM]);
            for vector in ["A_log", "dt_bias"] {
                weights.zeros(&format!("model.layers.{layer}.linear_attn.{vector}"), "BF16", &[value_heads]);
            }
        }
        weights
    }
}

fn conv_width([key_heads, value_heads]: [u64; 2]) -> u64 {
    (2 * key_heads + value_heads) * LINEAR_HEAD_DIM
}

/// A word for each id, from `w0` on.
pub fn tokenizer(vocab: u64) -> Value {
    let named = Vec::from_iter(BENCH_WORDS.split(' ').chain([UNKNOWN_WORD]).map(str::to_owned));
    let numbered = (0..vocab - named.len() as u64).map(|id| format!("w{id}"));
    let words = Map::from_iter(numbered.chain(named).zip(0..).map(|(word, id)| (word, json!(id))));
    json!({
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": words, "unk_token": UNKNOWN_WORD},
    })
}
