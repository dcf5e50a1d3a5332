//! What is trained: one flat f32 buffer, with a gradient buffer of the same layout.

use candle_core::{DType, Tensor};
use rollout_kernels::Kernels;
use rollout_kernels::ops::LoraWeights;

use super::full::{FlatBuffer, FullLayout};
use super::list::ParameterList;
use super::lora::{Lora, LoraLayout, PeftNaming};
use crate::error::Result;
use crate::io::tensors::TensorFiles;

#[derive(Clone, Debug)]
pub enum Method {
    /// Nothing is trained.
    Frozen,
    Lora(Lora),
    Full,
}

impl Method {
    pub fn lora(&self) -> Option<&Lora> {
        if let Self::Lora(lora) = self { Some(lora) } else { None }
    }
}

/// Where each trained parameter lies in the buffers.
pub(crate) enum Layout {
    Frozen,
    Lora(LoraLayout),
    Full(FullLayout),
}

impl Layout {
    pub fn new(list: &ParameterList, method: &Method, naming: PeftNaming) -> Result<Self> {
        Ok(match method {
            Method::Frozen => Self::Frozen,
            Method::Lora(lora) => Self::Lora(LoraLayout::new(list, lora, naming)?),
            Method::Full => Self::Full(FullLayout::new(list)),
        })
    }

    pub fn lora(&self) -> Option<&LoraLayout> {
        if let Self::Lora(layout) = self { Some(layout) } else { None }
    }

    pub fn len(&self) -> usize {
        match self {
            // A GPU cannot allocate nothing.
            Self::Frozen => 1,
            Self::Lora(layout) => layout.len,
            Self::Full(layout) => layout.len,
        }
    }

    /// How many of the leading parameters weight decay applies to: all but biases and norms.
    pub fn decayed_len(&self) -> usize {
        if let Self::Full(layout) = self { layout.decayed_len } else { self.len() }
    }
}

pub(crate) struct Trained {
    pub layout: Layout,
    pub parameters: Tensor,
    pub gradient: Tensor,
}

impl Trained {
    pub fn new(kernels: &Kernels, layout: Layout, files: &TensorFiles, seed: u64) -> Result<Self> {
        let zeros = || Tensor::zeros(layout.len(), DType::F32, &kernels.device);
        let parameters = match &layout {
            Layout::Frozen => zeros()?,
            Layout::Lora(lora) => Tensor::from_vec(lora.initial_values(seed), lora.len, &kernels.device)?,
            Layout::Full(full) => {
                let parameters = zeros()?;
                full.fill(&parameters, files)?;
                parameters
            }
        };
        Ok(Self { gradient: zeros()?, parameters, layout })
    }

    pub fn clear_gradient(&self) -> Result<()> {
        // candle's GPU kernels count in 32 bits, and a model can have more parameters.
        const PIECE: usize = 1 << 24;
        let len = self.gradient.elem_count();
        for start in (0..len).step_by(PIECE) {
            self.gradient.narrow(0, start, PIECE.min(len - start))?.zero_set()?;
        }
        Ok(())
    }

    /// For each linear layer, its adapters as the kernels read them. Empty without LoRA.
    pub fn adapters(&self, kernels: &Kernels) -> Result<Vec<Option<LoraWeights>>> {
        match self.layout.lora() {
            Some(lora) => lora.prepare(kernels, &self.parameters),
            None => Ok(Vec::new()),
        }
    }

    /// Only full fine-tuning has them.
    pub fn master_weights<'a>(&'a self, kernels: &'a Kernels) -> Option<FlatBuffer<'a>> {
        let Layout::Full(layout) = &self.layout else { return None };
        Some(FlatBuffer { kernels, layout, buffer: &self.parameters })
    }

    /// The gradient of [`Self::master_weights`].
    pub fn full_gradient<'a>(&'a self, kernels: &'a Kernels) -> Option<FlatBuffer<'a>> {
        self.master_weights(kernels).map(|weights| FlatBuffer { buffer: &self.gradient, ..weights })
    }

    /// The parts of a buffer, under the names and in the shapes that PEFT or transformers saves.
    pub fn named(&self, buffer: &Tensor) -> Result<Vec<(String, Tensor)>> {
        match &self.layout {
            Layout::Frozen => Ok(Vec::new()),
            Layout::Lora(layout) => layout.named(buffer),
            Layout::Full(layout) => layout.named(buffer),
        }
    }
}
