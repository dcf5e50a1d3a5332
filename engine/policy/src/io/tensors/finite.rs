//! Finds NaN and infinity in a tensor's bytes as they are read, at about the speed of memory.

use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::TensorView;

use crate::error::{Error, Result};

pub(crate) fn require_finite(path: &Path, name: &str, view: &TensorView) -> Result<()> {
    let bytes = view.data();
    let is_damaged = match view.dtype() {
        Dtype::F16 => any_has_bits::<2>(bytes, 0x7c00),
        Dtype::BF16 => any_has_bits::<2>(bytes, 0x7f80),
        Dtype::F32 => any_has_bits::<4>(bytes, 0x7f80),
        Dtype::F64 => any_has_bits::<8>(bytes, 0x7ff0),
        _ => false,
    };
    if is_damaged {
        return Err(Error::malformed(path, format!("{name} holds NaN or infinity, and every weight must be finite")));
    }
    Ok(())
}

/// Whether the `exponent`, which lies in a float's last two bytes, is all ones anywhere.
fn any_has_bits<const WIDTH: usize>(bytes: &[u8], exponent: u16) -> bool {
    // With no early exit, the loop is vectorised.
    let mut found = false;
    for float in bytes.as_chunks::<WIDTH>().0 {
        found |= u16::from_le_bytes([float[WIDTH - 2], float[WIDTH - 1]]) & exponent == exponent;
    }
    found
}
