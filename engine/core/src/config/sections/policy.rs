//! The model and its adapter.

use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize};

use crate::types::JsonObject;

/// PEFT's word for all projections that the model has.
pub(crate) const ALL_LINEAR: &str = "all-linear";
pub(crate) const PROJECTIONS: [&str; 14] = [
    "q_proj",
    "k_proj",
    "v_proj",
    "o_proj",
    "gate_proj",
    "up_proj",
    "down_proj",
    "input_linear",
    "output_linear",
    "in_proj_qkv",
    "in_proj_z",
    "in_proj_b",
    "in_proj_a",
    "out_proj",
];

/// The model, and which of its weights are trained.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PolicySettings {
    /// A folder, or a name on the Hugging Face hub. Its size sets most of a run's memory and time.
    pub model: String,
    /// How the frozen weights are held. Float32 takes twice the memory and is slower.
    pub dtype: Dtype,
    /// Holds the frozen projections in NF4: about a quarter of their memory, for some precision.
    pub load_in_4bit: bool,
    /// Variables for the chat template, such as `enable_thinking`.
    pub chat_template_kwargs: JsonObject,
    /// Trains a LoRA adapter. False trains every weight, and holds a gradient and AdamW's state for each.
    pub use_peft: bool,
    /// A PEFT adapter, a run folder or a name on the hub to start from. It brings its own rank, alpha and targets.
    pub adapter: Option<PathBuf>,
    /// The adapter's rank. Its size, and that of the optimiser's state, grow in proportion.
    pub lora_r: usize,
    /// The adapter is scaled by `lora_alpha / lora_r`.
    pub lora_alpha: f64,
    /// The share of the adapter's inputs that a training pass drops.
    pub lora_dropout: f64,
    /// The projections that get an adapter, such as `q_proj`, or `all-linear` alone for all. Fewer train fewer weights.
    #[serde(deserialize_with = "target_modules")]
    pub lora_target_modules: Vec<String>,
}

impl Default for PolicySettings {
    fn default() -> Self {
        Self {
            model: "HuggingFaceTB/SmolLM2-135M-Instruct".into(),
            dtype: Dtype::Bfloat16,
            load_in_4bit: false,
            chat_template_kwargs: JsonObject::new(),
            use_peft: true,
            adapter: None,
            lora_r: 16,
            lora_alpha: 32.0,
            lora_dropout: 0.0,
            lora_target_modules: vec![ALL_LINEAR.to_owned()],
        }
    }
}

/// The type of the frozen weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Dtype {
    Bfloat16,
    Float32,
}

/// A list of names, or one name.
fn target_modules<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "it must be \"all-linear\", or a list of projections")]
    enum Targets {
        One(String),
        Several(Vec<String>),
    }
    Ok(match Targets::deserialize(deserializer)? {
        Targets::One(name) => vec![name],
        Targets::Several(names) => names,
    })
}
