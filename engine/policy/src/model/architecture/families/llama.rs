//! Llama 2 and 3, and SmolLM2: the plainest decoder.

use super::{DEFAULTS, Family, all_biases};
use crate::model::architecture::Architecture;
use crate::model::architecture::layer_kinds::refuse_windows;
use crate::model::architecture::rope::RopeConfig;
use crate::model::architecture::section::{ConfigSection, Read};

pub const LLAMA: Family =
    Family { model_types: &["llama"], classes: &["LlamaForCausalLM"], tower_type: None, defaults: DEFAULTS, adapt };

pub fn adapt(config: &ConfigSection, model: &mut Architecture) -> Read<()> {
    model.biases = all_biases(config)?;
    model.add_rope(config, RopeConfig::usual(config, 1e4)?)?;
    refuse_windows(config, model)
}
