//! OLMo 2: norms after the sub-layers, and over all queries and all keys.

use super::{DEFAULTS, Defaults, Family, attention_biases};
use crate::model::architecture::layer_kinds::refuse_windows;
use crate::model::architecture::rope::RopeConfig;
use crate::model::architecture::section::{ConfigSection, Read};
use crate::model::architecture::{Architecture, NormPlacement, QkNorm};

pub const OLMO2: Family = Family {
    model_types: &["olmo2"],
    classes: &["Olmo2ForCausalLM"],
    tower_type: None,
    defaults: Defaults { norm_eps: 1e-5, padding_token: Some(1), ..DEFAULTS },
    adapt,
};

fn adapt(config: &ConfigSection, model: &mut Architecture) -> Read<()> {
    model.biases = attention_biases(config)?;
    model.qk_norm = Some(QkNorm::AllHeads);
    model.norm_placement = NormPlacement::After;
    model.add_rope(config, RopeConfig::usual(config, 1e4)?)?;
    refuse_windows(config, model)
}
