//! Which quantised checkpoints can be read.

use super::section::{ConfigSection, Fault, Read};

/// Whether the weights are bitsandbytes' NF4. Any other quantisation is refused.
pub(super) fn is_nf4(config: &ConfigSection) -> Read<bool> {
    let Some(quantisation) = config.section("quantization_config")? else { return Ok(false) };
    // Early bitsandbytes checkpoints name no method, and its default for 4 bits is FP4.
    let kind = match quantisation.optional::<String>("quant_method")? {
        Some(method) if method != "bitsandbytes" => format!("quant_method {method:?}"),
        _ if quantisation.flag("load_in_8bit")? => "load_in_8bit".to_owned(),
        _ if !quantisation.flag("load_in_4bit")? => "no load_in_4bit".to_owned(),
        _ => match quantisation.optional::<String>("bnb_4bit_quant_type")?.as_deref().unwrap_or("fp4") {
            "nf4" => return Ok(true),
            other => format!("bnb_4bit_quant_type {other:?}"),
        },
    };
    Err(Fault::Unsupported(format!(
        "its quantization_config has {kind}, and only bitsandbytes' NF4 is supported. Choose the model that it was \
         made from"
    )))
}
