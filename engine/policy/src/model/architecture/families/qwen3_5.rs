//! Dense Qwen3.5: Gated DeltaNet in most layers, and in the others gated attention that rotates a part of each head.

use rollout_kernels::ops::DeltaHeads;

use super::{DEFAULTS, Defaults, Family, attention_biases};
use crate::model::architecture::layer_kinds::layer_types;
use crate::model::architecture::rope::RopeConfig;
use crate::model::architecture::section::{ConfigSection, Read};
use crate::model::architecture::{Architecture, LayerKind, MAX_HEAD_DIM, QkNorm};

const MAX_TAPS: usize = 64;
const MAX_HEADS: usize = 4096;

pub const QWEN3_5: Family = Family {
    model_types: &["qwen3_5", "qwen3_5_text"],
    classes: &["Qwen3_5ForConditionalGeneration", "Qwen3_5ForCausalLM"],
    tower_type: Some("qwen3_5"),
    defaults: Defaults {
        vocab: Some(248_320),
        heads: Some(16),
        kv_heads: Some(4),
        head_dim: Some(256),
        max_positions: 32_768,
        ..DEFAULTS
    },
    adapt,
};

fn adapt(config: &ConfigSection, model: &mut Architecture) -> Read<()> {
    config.only("attn_output_gate", true)?;
    model.gates_attention = true;
    model.biases = attention_biases(config)?;
    model.qk_norm = Some(QkNorm::EachHead);
    model.norm_offset = 1.0;
    model.add_rope(
        config,
        RopeConfig { is_multimodal: true, rotated_share: Some(0.25), ..RopeConfig::usual(config, 1e4)? },
    )?;

    let heads = delta_heads(config)?;
    let interval: usize = config.positive_or("full_attention_interval", 4)?;
    let types = layer_types(config, model, &["full_attention", "linear_attention"])?;
    for (index, layer) in model.layers.iter_mut().enumerate() {
        if types.as_ref().map_or((index + 1) % interval != 0, |types| types[index] == "linear_attention") {
            *layer = LayerKind::DeltaNet(heads);
        }
    }
    Ok(())
}

fn delta_heads(config: &ConfigSection) -> Read<DeltaHeads> {
    let size = |key: &str, default: usize, max: usize| match config.positive_or(key, default)? {
        size if size <= max => Ok(size),
        _ => Err(config.malformed(key, &format!("must be at most {max}"))),
    };
    let heads = DeltaHeads {
        key: size("linear_num_key_heads", 16, MAX_HEADS)?,
        value: size("linear_num_value_heads", 32, MAX_HEADS)?,
        key_dim: size("linear_key_head_dim", 128, MAX_HEAD_DIM)?,
        value_dim: size("linear_value_head_dim", 128, MAX_HEAD_DIM)?,
        taps: size("linear_conv_kernel_dim", 4, MAX_TAPS)?,
    };
    if !heads.value.is_multiple_of(heads.key) {
        return Err(config.malformed("linear_num_key_heads", "must divide linear_num_value_heads"));
    }
    Ok(heads)
}
