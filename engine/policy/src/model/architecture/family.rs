//! The kinds of model that the one decoder runs, and what each assumes where `config.json` is silent.

use serde_json::Value;

use super::section::{ConfigSection, Fault, Read};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Family {
    Llama,
    Mistral,
    /// Also Qwen2.5.
    Qwen2,
    Qwen3,
    Qwen25Vl,
}

/// Which linear layers have a bias.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Biases {
    pub qkv: bool,
    pub attention_output: bool,
    pub mlp: bool,
}

/// Those of transformers' configuration classes.
pub(super) struct Defaults {
    pub kv_heads: Option<usize>,
    pub head_dim: Option<usize>,
    pub max_positions: usize,
    pub norm_eps: f32,
    pub rope_theta: f64,
    pub max_window_layers: usize,
}

impl Family {
    pub fn of(config: &ConfigSection) -> Read<Self> {
        let refuse = |what: String| {
            Fault::Unsupported(format!(
                "its architecture {what}. Choose a Llama, Mistral, Qwen2, Qwen2.5, Qwen2.5-VL or dense Qwen3 model, \
                 such as HuggingFaceTB/SmolLM2-135M-Instruct"
            ))
        };
        let model_type: Value = config.optional("model_type")?.unwrap_or_default();
        let (family, only) = match model_type.as_str() {
            Some("llama") => (Self::Llama, "LlamaForCausalLM"),
            Some("mistral") => (Self::Mistral, "MistralForCausalLM"),
            // What transformers saves a Mistral with `layer_types` as.
            Some("ministral") => (Self::Mistral, "MinistralForCausalLM"),
            Some("qwen2") => (Self::Qwen2, "Qwen2ForCausalLM"),
            Some("qwen3") => (Self::Qwen3, "Qwen3ForCausalLM"),
            Some("qwen2_5_vl") => (Self::Qwen25Vl, "Qwen2_5_VLForConditionalGeneration"),
            _ => return Err(refuse(format!("(model_type {model_type}) is not supported"))),
        };
        match config.optional::<Vec<String>>("architectures")?.unwrap_or_default().first() {
            Some(class) if class != only => Err(refuse(format!("{class:?} is not supported, only {only:?}"))),
            _ => Ok(family),
        }
    }

    pub fn defaults(self) -> Defaults {
        let qwen2 = Defaults {
            kv_heads: Some(32),
            head_dim: None,
            max_positions: 32_768,
            norm_eps: 1e-6,
            rope_theta: 1e4,
            max_window_layers: 28,
        };
        match self {
            Self::Llama => Defaults { kv_heads: None, max_positions: 2048, ..qwen2 },
            Self::Mistral => Defaults { kv_heads: Some(8), max_positions: 131_072, max_window_layers: 0, ..qwen2 },
            Self::Qwen2 => qwen2,
            Self::Qwen3 => Defaults { head_dim: Some(128), ..qwen2 },
            Self::Qwen25Vl => {
                Defaults { kv_heads: Some(8), norm_eps: 1e-5, rope_theta: 1e6, max_window_layers: 80, ..qwen2 }
            }
        }
    }

    pub fn biases(self, config: &ConfigSection) -> Read<Biases> {
        let attention = config.flag("attention_bias")?;
        let mlp = config.flag("mlp_bias")?;
        let biases = match self {
            Self::Llama => Biases { qkv: attention, attention_output: attention, mlp },
            Self::Mistral => Biases::default(),
            Self::Qwen2 | Self::Qwen25Vl => Biases { qkv: true, ..Biases::default() },
            Self::Qwen3 => Biases { qkv: attention, attention_output: attention, mlp: false },
        };
        // Where the family has no choice, the file must not say otherwise.
        config.only("attention_bias", biases.qkv)?;
        config.only("mlp_bias", biases.mlp)?;
        Ok(biases)
    }
}
