//! SmolLM3: Llama with no rotary embedding in every fourth layer.

use super::{DEFAULTS, Defaults, Family, all_biases};
use crate::model::architecture::layer_kinds::set_windows;
use crate::model::architecture::rope::RopeConfig;
use crate::model::architecture::section::{ConfigSection, Read};
use crate::model::architecture::{Architecture, LayerKind};

pub const SMOLLM3: Family = Family {
    model_types: &["smollm3"],
    classes: &["SmolLM3ForCausalLM"],
    tower_type: None,
    defaults: Defaults {
        kv_heads: Some(4),
        max_positions: 32_768,
        tied_head: true,
        padding_token: Some(128_004),
        ..DEFAULTS
    },
    adapt,
};

fn adapt(config: &ConfigSection, model: &mut Architecture) -> Read<()> {
    model.biases = all_biases(config)?;
    model.add_rope(config, RopeConfig::usual(config, 2e6)?)?;
    let none = model.add_no_rope();

    let layers = model.layers.len();
    let interval: usize = config.positive_or("no_rope_layer_interval", 4)?;
    // Against its name, the list has a 1 for each layer that has the embedding.
    let lacks_rope = match config.optional::<Vec<u8>>("no_rope_layers")? {
        Some(flags) if flags.len() < layers => {
            return Err(config.malformed("no_rope_layers", &format!("has {} entries for {layers} layers", flags.len())));
        }
        Some(flags) => Vec::from_iter(flags.into_iter().map(|flag| flag == 0)),
        None => (1..=layers).map(|layer| layer % interval == 0).collect(),
    };
    let window = if config.flag("use_sliding_window")? { config.optional("sliding_window")? } else { None };
    set_windows(config, model, window, |layer| lacks_rope[layer])?;
    for (layer, lacks_rope) in model.layers.iter_mut().zip(lacks_rope) {
        if let (LayerKind::Attention { rope, .. }, true) = (layer, lacks_rope) {
            *rope = none;
        }
    }
    Ok(())
}
