//! 4-bit weights as transformers and bitsandbytes save them: the codes under the weight's name, and the rest below it.

use std::collections::BTreeMap;
use std::fmt::Display;

use candle_core::{DType, Device};
use rollout_kernels::nf4::{BLOCK, LEVELS, Nf4};
use serde::Deserialize;

use super::{TensorFile, TensorFiles};
use crate::error::{Error, Result};

/// Between a weight's name and its kind of quantisation, in the name of a tensor that holds JSON.
pub(super) const STATE: &str = ".quant_state.bitsandbytes__";

#[derive(Deserialize)]
struct QuantState {
    blocksize: usize,
    shape: Vec<usize>,
    /// With double quantisation, the scales are 8-bit codes in blocks of their own, around an offset.
    nested_blocksize: Option<usize>,
    nested_offset: Option<f64>,
}

impl TensorFiles {
    /// Each tensor that [`Self::read`] gives, with its shape. What serves to dequantise another is left out.
    pub fn shapes(&self) -> Result<BTreeMap<String, Vec<usize>>> {
        let is_auxiliary = |name: &String| name.contains(".weight.");
        let shape = |name: String| -> Result<_> {
            let shape = match self.state(&name)? {
                Some(state) => state.shape,
                None => self.find(&name)?.1.shape.clone(),
            };
            Ok((name, shape))
        };
        self.names().filter(|name| !is_auxiliary(name)).map(shape).collect()
    }

    /// `None` for a weight that is not stored in 4 bits.
    fn state(&self, name: &str) -> Result<Option<QuantState>> {
        if self.has(&format!("{name}{STATE}fp4")) {
            return Err(unsupported(name, "in fp4, and only nf4 is supported"));
        }
        let Ok((file, info)) = self.find(&format!("{name}{STATE}nf4")) else { return Ok(None) };
        serde_json::from_slice(&file.bytes(info)?).map(Some).map_err(|error| malformed(file, name, error))
    }

    /// The weight of this stored name, if it is stored in 4 bits.
    pub(super) fn stored_nf4(&self, name: &str, shape: &[usize]) -> Result<Option<Nf4>> {
        let Some(state) = self.state(name)? else { return Ok(None) };
        let (file, _) = self.find(name)?;
        let malformed = |reason: String| malformed(file, name, reason);
        let Some(shape) = <[usize; 2]>::try_from(shape).ok().filter(|shape| state.shape == shape) else {
            return Err(malformed(format!("it holds {:?}, where {shape:?} belongs", state.shape)));
        };
        if state.blocksize == 0 || !state.blocksize.is_multiple_of(BLOCK) {
            let blocks = format!("in blocks of {}, which is no multiple of {BLOCK}", state.blocksize);
            return Err(unsupported(name, &blocks));
        }
        let bytes = |name: &str| self.find(name).and_then(|(file, info)| file.bytes(info));
        let floats = |part: &str, count: usize| -> Result<Vec<f32>> {
            Ok(self.dense(&format!("{name}.{part}"), &[count], DType::F32, &Device::Cpu)?.to_vec1()?)
        };
        if floats("quant_map", LEVELS.len())? != LEVELS {
            return Err(malformed("its quant_map is not that of nf4".into()));
        }
        let elements = shape[0] * shape[1];
        let blocks = elements.div_ceil(state.blocksize);
        let scales = match (state.nested_blocksize, state.nested_offset) {
            (None, None) => floats("absmax", blocks)?,
            (Some(size @ 1..), Some(offset)) => {
                let codes = bytes(&format!("{name}.absmax"))?;
                if codes.len() != blocks {
                    return Err(malformed(format!("its absmax has {} bytes, where {blocks} belong", codes.len())));
                }
                let levels = floats("nested_quant_map", 256)?;
                let scales = floats("nested_absmax", blocks.div_ceil(size))?;
                let scale = |block: usize| levels[usize::from(codes[block])] * scales[block / size] + offset as f32;
                (0..blocks).map(scale).collect()
            }
            _ => return Err(malformed("it needs both a nested_blocksize and a nested_offset".into())),
        };
        let scales = (0..elements.div_ceil(BLOCK)).map(|block| scales[block * BLOCK / state.blocksize]).collect();
        // Whatever type `quant_storage` gave the codes, their bytes are the same.
        Nf4::new(shape, bytes(name)?, scales).map(Some).map_err(|error| malformed(error.to_string()))
    }
}

fn unsupported(name: &str, how: &str) -> Error {
    Error::Input(format!("{name} is stored {how}. Use the unquantised model, which can be quantised on load"))
}

fn malformed(file: &TensorFile, name: &str, reason: impl Display) -> Error {
    Error::malformed(&file.path, format!("the 4-bit weight {name}: {reason}"))
}
