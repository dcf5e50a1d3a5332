//! Qwen2 and 2.5, with biases on the queries, keys and values; Qwen2.5-VL's text model; and Qwen3, with norms on its heads.

use super::{DEFAULTS, Defaults, Family, attention_biases};
use crate::model::architecture::layer_kinds::{DEFAULT_WINDOW, set_windows};
use crate::model::architecture::rope::RopeConfig;
use crate::model::architecture::section::{ConfigSection, Read};
use crate::model::architecture::{Architecture, Biases, QkNorm};

const QWEN: Defaults = Defaults { kv_heads: Some(32), max_positions: 32_768, ..DEFAULTS };
const QWEN2_BIASES: Biases = Biases { qkv: true, attention_output: false, mlp: false };

pub const QWEN2: Family = Family {
    model_types: &["qwen2"],
    classes: &["Qwen2ForCausalLM"],
    tower_type: None,
    defaults: QWEN,
    adapt: |config, model| {
        model.biases = QWEN2_BIASES;
        model.add_rope(config, RopeConfig::usual(config, 1e4)?)?;
        windows(config, model, 28)
    },
};

pub const QWEN2_5_VL: Family = Family {
    model_types: &["qwen2_5_vl"],
    classes: &["Qwen2_5_VLForConditionalGeneration"],
    tower_type: Some("qwen2_5_vl"),
    defaults: Defaults { kv_heads: Some(8), norm_eps: 1e-5, ..QWEN },
    adapt: |config, model| {
        model.biases = QWEN2_BIASES;
        model.add_rope(config, RopeConfig { is_multimodal: true, ..RopeConfig::usual(config, 1e6)? })?;
        windows(config, model, 80)
    },
};

pub const QWEN3: Family = Family {
    model_types: &["qwen3"],
    classes: &["Qwen3ForCausalLM"],
    tower_type: None,
    defaults: Defaults { head_dim: Some(128), ..QWEN },
    adapt: |config, model| {
        model.biases = attention_biases(config)?;
        model.qk_norm = Some(QkNorm::EachHead);
        model.add_rope(config, RopeConfig::usual(config, 1e4)?)?;
        windows(config, model, 28)
    },
};

fn windows(config: &ConfigSection, model: &mut Architecture, default_full_layers: usize) -> Read<()> {
    // `sliding_window` may hold a size that is not used.
    let window = match config.flag("use_sliding_window")? {
        true => config.nullable("sliding_window", Some(DEFAULT_WINDOW))?,
        false => None,
    };
    let full_layers = config.optional("max_window_layers")?.unwrap_or(default_full_layers);
    set_windows(config, model, window, |layer| layer >= full_layers)
}
