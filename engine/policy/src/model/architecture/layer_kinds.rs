//! What each layer mixes tokens with, and which layers attend through a sliding window.

use rollout_kernels::ops::DeltaHeads;
use serde_json::Value;

use super::Architecture;
use super::section::{ConfigSection, Read};

pub(super) const DEFAULT_WINDOW: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LayerKind {
    Attention {
        /// How many tokens a query sees, itself included, if not all.
        window: Option<usize>,
        /// Among [`Architecture::ropes`].
        rope: usize,
    },
    DeltaNet(DeltaHeads),
}

/// `layer_types`, if it is given. It must name one of the `known` for each layer.
pub(super) fn layer_types(config: &ConfigSection, model: &Architecture, known: &[&str]) -> Read<Option<Vec<String>>> {
    let Some(types) = config.optional::<Vec<String>>("layer_types")? else { return Ok(None) };
    let layers = model.layers.len();
    if types.len() != layers {
        return Err(config.malformed("layer_types", &format!("has {} entries for {layers} layers", types.len())));
    }
    if types.iter().any(|kind| !known.contains(&kind.as_str())) {
        let quoted = Vec::from_iter(known.iter().map(|kind| format!("{kind:?}")));
        return Err(config.unsupported("layer_types", &quoted.join(" or ")));
    }
    Ok(Some(types))
}

/// Gives the `window` to the layers that `layer_types` names, or else to those that `slides_by_default`.
pub(super) fn set_windows(
    config: &ConfigSection,
    model: &mut Architecture,
    window: Option<usize>,
    slides_by_default: impl Fn(usize) -> bool,
) -> Read<()> {
    if window == Some(0) {
        return Err(config.malformed("sliding_window", "must be above 0"));
    }
    let types = layer_types(config, model, &["full_attention", "sliding_attention"])?;
    for (index, layer) in model.layers.iter_mut().enumerate() {
        let is_named = types.as_ref().map(|types| types[index] == "sliding_attention");
        if is_named == Some(true) && window.is_none() {
            return Err(config.malformed("layer_types", "has \"sliding_attention\", but no sliding_window is in use"));
        }
        if is_named.unwrap_or_else(|| slides_by_default(index)) {
            *layer = LayerKind::Attention { window, rope: 0 };
        }
    }
    Ok(())
}

/// For a family that has none.
pub(super) fn refuse_windows(config: &ConfigSection, model: &mut Architecture) -> Read<()> {
    config.only("sliding_window", Value::Null)?;
    set_windows(config, model, None, |_| false)
}
