//! Mistral: a sliding window in every layer, or in those that `layer_types` names.

use super::{DEFAULTS, Defaults, Family};
use crate::model::architecture::Architecture;
use crate::model::architecture::layer_kinds::{DEFAULT_WINDOW, set_windows};
use crate::model::architecture::rope::RopeConfig;
use crate::model::architecture::section::{ConfigSection, Read};

pub const MISTRAL: Family = Family {
    // The second is what transformers saves a Mistral with `layer_types` as.
    model_types: &["mistral", "ministral"],
    classes: &["MistralForCausalLM", "MinistralForCausalLM"],
    tower_type: None,
    defaults: Defaults { kv_heads: Some(8), max_positions: 131_072, ..DEFAULTS },
    adapt,
};

fn adapt(config: &ConfigSection, model: &mut Architecture) -> Read<()> {
    model.add_rope(config, RopeConfig::usual(config, 1e4)?)?;
    set_windows(config, model, config.nullable("sliding_window", Some(DEFAULT_WINDOW))?, |_| true)
}
