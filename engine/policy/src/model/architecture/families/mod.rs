//! The kinds of model that the one decoder runs. Each file says how its family differs from the plainest decoder.

mod gemma3;
mod granite;
mod llama;
mod mistral;
mod olmo2;
mod qwen;
mod qwen3_5;
mod smollm3;

use serde_json::Value;

use super::section::{ConfigSection, Fault, Read};
use super::{Architecture, Biases};

const FAMILIES: [&Family; 11] = [
    &llama::LLAMA,
    &mistral::MISTRAL,
    &qwen::QWEN2,
    &qwen::QWEN2_5_VL,
    &qwen::QWEN3,
    &qwen3_5::QWEN3_5,
    &gemma3::GEMMA3,
    &granite::GRANITE,
    &granite::GRANITE_HYBRID,
    &smollm3::SMOLLM3,
    &olmo2::OLMO2,
];

pub(super) struct Family {
    model_types: &'static [&'static str],
    /// transformers' classes that generate text.
    classes: &'static [&'static str],
    /// The `model_type` under which the text model lies beside an image tower.
    pub tower_type: Option<&'static str>,
    pub defaults: Defaults,
    /// Gets the text model's settings, and a decoder of their sizes with full attention in each layer. It adds the
    /// rotary embeddings, and all else that is the family's own.
    pub adapt: fn(&ConfigSection, &mut Architecture) -> Read<()>,
}

/// Those of transformers' configuration classes, where `config.json` is silent.
pub(super) struct Defaults {
    pub vocab: Option<usize>,
    pub heads: Option<usize>,
    pub kv_heads: Option<usize>,
    pub head_dim: Option<usize>,
    pub max_positions: usize,
    pub norm_eps: f32,
    pub tied_head: bool,
    pub padding_token: Option<i64>,
}

const DEFAULTS: Defaults = Defaults {
    vocab: None,
    heads: None,
    kv_heads: None,
    head_dim: None,
    max_positions: 2048,
    norm_eps: 1e-6,
    tied_head: false,
    padding_token: None,
};

impl Family {
    /// Also whether the text model is a tower beside one for images.
    pub fn of(config: &ConfigSection) -> Read<(&'static Self, bool)> {
        let model_type: Value = config.optional("model_type")?.unwrap_or_default();
        let name = model_type.as_str().unwrap_or_default();
        let Some(family) = FAMILIES.into_iter().find(|family| family.model_types.contains(&name)) else {
            let text = config.section("text_config")?;
            let what = if name.contains("moe") || has_experts(text.as_ref().unwrap_or(config)) {
                "is a mixture of experts, which is"
            } else if config.section("vision_config")?.is_some() {
                "reads images, and is"
            } else {
                "is"
            };
            return Err(refusal(&format!("(model_type {model_type}) {what} not supported")));
        };
        match config.optional::<Vec<String>>("architectures")?.unwrap_or_default().first() {
            Some(class) if !family.classes.contains(&class.as_str()) => {
                Err(refusal(&format!("{class:?} is not supported, only {}", family.classes.join(" or "))))
            }
            _ => Ok((family, family.tower_type == Some(name))),
        }
    }
}

fn has_experts(config: &ConfigSection) -> bool {
    let counts = ["num_experts", "num_local_experts", "n_routed_experts"].map(|key| config.optional::<usize>(key));
    counts.iter().any(|count| matches!(count, Ok(Some(1..))))
}

fn refusal(what: &str) -> Fault {
    Fault::Unsupported(format!(
        "its architecture {what}. Choose a dense Llama, Mistral, Qwen2, Qwen2.5, Qwen3, Qwen3.5, Gemma 3, Granite, \
         SmolLM3 or OLMo 2 model, such as HuggingFaceTB/SmolLM2-135M-Instruct"
    ))
}

/// For a family whose `attention_bias` gives one to all four projections, and whose MLP has none.
fn attention_biases(config: &ConfigSection) -> Read<Biases> {
    let attention = config.flag("attention_bias")?;
    Ok(Biases { qkv: attention, attention_output: attention, mlp: false })
}

/// For one that has `mlp_bias` too.
fn all_biases(config: &ConfigSection) -> Read<Biases> {
    Ok(Biases { mlp: config.flag("mlp_bias")?, ..attention_biases(config)? })
}
