//! Gemma 3's text model: norms on both sides of each sub-layer, GeGLU, and a rotary embedding for each kind of layer.

use rollout_kernels::ops::Activation;
use serde_json::Value;

use super::{DEFAULTS, Defaults, Family, attention_biases};
use crate::model::architecture::layer_kinds::{DEFAULT_WINDOW, set_windows};
use crate::model::architecture::rope::RopeConfig;
use crate::model::architecture::section::{ConfigSection, Read};
use crate::model::architecture::{Architecture, LayerKind, NormPlacement, QkNorm};

pub const GEMMA3: Family = Family {
    model_types: &["gemma3", "gemma3_text"],
    classes: &["Gemma3ForConditionalGeneration", "Gemma3ForCausalLM"],
    tower_type: Some("gemma3"),
    // The published multimodal checkpoints leave out all that equals these.
    defaults: Defaults {
        vocab: Some(262_208),
        heads: Some(8),
        kv_heads: Some(4),
        head_dim: Some(256),
        max_positions: 131_072,
        tied_head: true,
        padding_token: Some(0),
        ..DEFAULTS
    },
    adapt,
};

fn adapt(config: &ConfigSection, model: &mut Architecture) -> Read<()> {
    config.only("hidden_activation", "gelu_pytorch_tanh")?;
    config.only("attn_logit_softcapping", Value::Null)?;
    config.only("final_logit_softcapping", Value::Null)?;
    model.activation = Activation::GeluTanh;
    model.biases = attention_biases(config)?;
    model.qk_norm = Some(QkNorm::EachHead);
    model.norm_placement = NormPlacement::Both;
    model.norm_offset = 1.0;
    model.embedding_scale = (model.hidden as f32).sqrt();

    // transformers 5 has a section for each kind of layer. In 4, `rope_scaling` is for the full ones.
    let sections = config.section("rope_parameters")?;
    let section = |kind| sections.as_ref().map_or(Ok(None), |sections| sections.section(kind));
    sections.iter().try_for_each(|sections| sections.only_keys(&["full_attention", "sliding_attention"]))?;
    let of_full = section("full_attention")?;
    let theta = config.positive_or("rope_theta", 1e6)?;
    let theta = of_full.as_ref().map_or(Ok(theta), |section| section.positive_or("rope_theta", theta))?;
    model.add_rope(config, RopeConfig::new(config.section("rope_scaling")?.or(of_full), theta))?;
    let local_theta = config.positive_or("rope_local_base_freq", 1e4)?;
    let local = model.add_rope(config, RopeConfig::new(section("sliding_attention")?, local_theta))?;
    model.scale_attention(config.positive_or("query_pre_attn_scalar", 256.0f64)?.powf(-0.5));

    let pattern: usize = config.positive_or("sliding_window_pattern", 6)?;
    let window = config.nullable("sliding_window", Some(DEFAULT_WINDOW))?;
    set_windows(config, model, window, |layer| (layer + 1) % pattern != 0)?;
    for layer in &mut model.layers {
        if let LayerKind::Attention { window: Some(_), rope } = layer {
            *rope = local;
        }
    }
    Ok(())
}
