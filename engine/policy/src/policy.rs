//! A frozen decoder and its adapter, on one device.

use std::collections::BTreeMap;
use std::path::PathBuf;

use candle_core::Tensor;
use rollout_kernels::{Isa, Kernels, Precision};

use crate::architecture::Architecture;
use crate::decoder::Decoder;
use crate::device::{GpuOptions, gpu_kernels, sizes_of, warnings_about};
use crate::error::{Error, Result};
use crate::lora::{Adapters, Lora};
use crate::weights::TensorFiles;

#[derive(Clone)]
pub struct PolicyOptions {
    /// Without one, the policy runs on the CPU.
    pub gpu: Option<GpuOptions>,
    pub precision: Precision,
    /// 0 is one for each core.
    pub threads: usize,
    pub lora: Lora,
    /// Decides the adapter's first values.
    pub seed: u64,
}

pub struct Policy {
    pub(crate) architecture: Architecture,
    pub(crate) kernels: Kernels,
    pub(crate) decoder: Decoder,
    pub(crate) adapters: Adapters,
    pub(crate) gpu: Option<GpuOptions>,
    /// How often memory has run out.
    pub(crate) halvings: u32,
    pub(crate) warnings: Vec<String>,
}

impl Policy {
    pub fn load(architecture: Architecture, weights: &[PathBuf], options: &PolicyOptions) -> Result<Self> {
        let (kernels, choices) = match &options.gpu {
            Some(gpu) => gpu_kernels(&gpu.driver, options.precision, sizes_of(&architecture, options.lora.rank))?,
            None => (Kernels::cpu(Isa::best(), options.precision, options.threads)?, Vec::new()),
        };
        let warnings = warnings_about(&choices);
        let files = TensorFiles::open(weights)?.onto(&kernels.device);
        let (adapters, decoder) = kernels.run(|| {
            let adapters = Adapters::new(&kernels, &architecture, &options.lora, options.seed)?;
            Ok::<_, Error>((adapters, Decoder::load(&kernels, &architecture, &files)?))
        })?;
        Ok(Self { architecture, kernels, decoder, adapters, gpu: options.gpu.clone(), halvings: 0, warnings })
    }

    /// What the user should hear of, since this was last called.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    /// Waits for a GPU, so that a phase's time and errors are its own.
    pub(crate) fn finish_work(&self) -> Result<()> {
        Ok(self.gpu.as_ref().map_or(Ok(()), |gpu| gpu.driver.synchronize())?)
    }

    /// The device and the kernels in use.
    pub fn describe(&self) -> String {
        format!("{}, {}", self.kernels.description, self.kernels.precision.dtype().as_str())
    }

    /// The adapter's matrices, by PEFT's names and in its layout.
    pub fn parameters(&self) -> Result<BTreeMap<String, Vec<f32>>> {
        self.by_name(&self.adapters.parameters)
    }

    /// What the backward passes have added up since the last update, laid out as [`Self::parameters`].
    pub fn gradients(&self) -> Result<BTreeMap<String, Vec<f32>>> {
        self.by_name(&self.adapters.gradient)
    }

    fn by_name(&self, buffer: &Tensor) -> Result<BTreeMap<String, Vec<f32>>> {
        self.adapters
            .named(buffer)?
            .into_iter()
            .map(|(name, matrix)| Ok((name, matrix.flatten_all()?.to_vec1()?)))
            .collect()
    }

    pub(crate) fn check_tokens(&self, tokens: &[u32]) -> Result<()> {
        let vocab = self.architecture.vocab;
        match tokens.iter().find(|&&token| token as usize >= vocab) {
            Some(token) => Err(Error::Input(format!(
                "token {token} is beyond the model's vocabulary of {vocab}. Use the tokenizer that belongs to the model"
            ))),
            None => Ok(()),
        }
    }
}
