//! Which layers attend through a sliding window.

use serde_json::Value;

use super::family::Family;
use super::section::{ConfigSection, Read};

const DEFAULT_WINDOW: usize = 4096;

pub(super) fn read(config: &ConfigSection, family: Family, layers: usize) -> Read<Vec<Option<usize>>> {
    let in_use = match family {
        Family::Llama => config.only("sliding_window", Value::Null).map(|()| false)?,
        Family::Mistral => true,
        // Their `sliding_window` may hold a size that is not used.
        Family::Qwen2 | Family::Qwen3 | Family::Qwen25Vl => config.flag("use_sliding_window")?,
    };
    let window = if in_use { config.nullable("sliding_window", Some(DEFAULT_WINDOW))? } else { None };
    if window == Some(0) {
        return Err(config.malformed("sliding_window", "must be above 0"));
    }

    let Some(kinds) = config.optional::<Vec<String>>("layer_types")? else {
        let given = if family == Family::Mistral { None } else { config.optional("max_window_layers")? };
        let full_layers = given.unwrap_or(family.defaults().max_window_layers);
        return Ok((0..layers).map(|layer| window.filter(|_| layer >= full_layers)).collect());
    };
    if kinds.len() != layers {
        return Err(config.malformed("layer_types", &format!("has {} entries for {layers} layers", kinds.len())));
    }
    let of_kind = |kind: &String| match kind.as_str() {
        "full_attention" => Ok(None),
        "sliding_attention" if window.is_some() => Ok(window),
        "sliding_attention" => {
            Err(config.malformed("layer_types", "has \"sliding_attention\", but no sliding_window is in use"))
        }
        _ => Err(config.unsupported("layer_types", "\"full_attention\" or \"sliding_attention\"")),
    };
    kinds.iter().map(of_kind).collect()
}
