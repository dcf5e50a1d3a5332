//! Granite: Llama with four multipliers. Dense Granite 4 is saved as a hybrid that has no experts and no Mamba layers.

use super::{DEFAULTS, Family, attention_biases, llama, refusal};
use crate::model::architecture::Architecture;
use crate::model::architecture::layer_kinds::layer_types;
use crate::model::architecture::rope::RopeConfig;
use crate::model::architecture::section::{ConfigSection, Read};

pub const GRANITE: Family = Family {
    model_types: &["granite"],
    classes: &["GraniteForCausalLM"],
    tower_type: None,
    defaults: DEFAULTS,
    adapt: |config, model| {
        llama::adapt(config, model)?;
        multipliers(config, model)
    },
};

pub const GRANITE_HYBRID: Family = Family {
    model_types: &["granitemoehybrid"],
    classes: &["GraniteMoeHybridForCausalLM"],
    tower_type: None,
    defaults: DEFAULTS,
    adapt: hybrid,
};

fn hybrid(config: &ConfigSection, model: &mut Architecture) -> Read<()> {
    let experts: usize = config.optional("num_local_experts")?.unwrap_or(8);
    if experts > 0 {
        return Err(refusal(&format!("is a mixture of experts (num_local_experts {experts}), which is not supported")));
    }
    let mamba = ["mamba", "linear_attention"];
    let types = layer_types(config, model, &[&["attention", "full_attention"], &mamba[..]].concat())?;
    if types.is_none_or(|types| types.iter().any(|kind| mamba.contains(&kind.as_str()))) {
        return Err(refusal("has Mamba layers (layer_types), which are not supported"));
    }
    model.biases = attention_biases(config)?;
    model.intermediate = config.positive_or("shared_intermediate_size", 1024)?;
    model.has_shared_mlp = true;
    match config.optional::<String>("position_embedding_type")?.as_deref() {
        Some("rope") => model.add_rope(config, RopeConfig::usual(config, 1e4)?)?,
        _ => model.add_no_rope(),
    };
    multipliers(config, model)
}

fn multipliers(config: &ConfigSection, model: &mut Architecture) -> Read<()> {
    let multiplier = |key| config.positive_or(key, 1.0f64);
    // We hold the residual stream divided by this, so that a sub-layer's output is added as it is. Only norms read the
    // stream, and they give the same once their epsilon is scaled with it.
    let residual = multiplier("residual_multiplier")?;
    model.embedding_scale = (multiplier("embedding_multiplier")? / residual) as f32;
    model.norm_eps = (f64::from(model.norm_eps) / residual.powi(2)) as f32;
    model.logit_scale = multiplier("logits_scaling")?.recip() as f32;
    model.scale_attention(multiplier("attention_multiplier")?);
    Ok(())
}
