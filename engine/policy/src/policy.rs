//! A decoder and what is trained of it, on one device.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use candle_core::Tensor;
use rollout_kernels::ops::LoraWeights;
use rollout_kernels::{Capabilities, Isa, Kernels, Precision};

use crate::architecture::Architecture;
use crate::decoder::{Dropout, Network};
use crate::device::{GpuOptions, gpu_kernels, sizes_of, warnings_about};
use crate::error::{Error, Result};
use crate::layers::{Checkpoint, Decoder};
use crate::memory::{ACTIVATION_CACHE_BYTES, Checkpointing, TapeSize};
use crate::tape::{Detail, Recorder};
use crate::trained::{Method, Shape, Trained};
use crate::weights::TensorFiles;

#[derive(Clone)]
pub struct PolicyOptions {
    /// Without one, the policy runs on the CPU.
    pub gpu: Option<GpuOptions>,
    pub precision: Precision,
    /// 0 is one for each core.
    pub threads: usize,
    pub isa: Isa,
    pub method: Method,
    /// Quantises the frozen projections as they are loaded.
    pub in_4bit: bool,
    pub lora_dropout: f32,
    pub checkpointing: Checkpointing,
    /// The room for generation's activations, where they are kept for the training pass.
    pub activation_cache_bytes: usize,
    /// Decides the adapter's first values.
    pub seed: u64,
}

impl PolicyOptions {
    /// On all cores of the CPU.
    pub fn new(method: Method, precision: Precision) -> Self {
        Self {
            gpu: None,
            precision,
            threads: 0,
            isa: Isa::best(),
            method,
            in_4bit: false,
            lora_dropout: 0.0,
            checkpointing: Checkpointing::Auto,
            activation_cache_bytes: ACTIVATION_CACHE_BYTES,
            seed: 0,
        }
    }

    /// Those of the back end that these options choose.
    pub fn capabilities(&self) -> Capabilities {
        match self.gpu {
            Some(_) => Capabilities::gpu(self.precision),
            None => Capabilities::cpu(self.isa, self.precision),
        }
    }
}

pub struct Policy {
    pub(crate) architecture: Architecture,
    pub(crate) kernels: Kernels,
    capabilities: Capabilities,
    pub(crate) decoder: Decoder,
    pub(crate) trained: Trained,
    adapters: Vec<Option<LoraWeights>>,
    reference: Reference,
    recorder: Mutex<Recorder>,
    pub(crate) dropout: Dropout,
    pub(crate) checkpointing: Checkpointing,
    pub(crate) gpu: Option<GpuOptions>,
    /// How often memory has run out.
    pub(crate) halvings: u32,
    pub(crate) warnings: Vec<String>,
}

/// What the KL term's policy does not share with the trained one.
#[derive(Default)]
struct Reference {
    decoder: Option<Decoder>,
    adapters: Vec<Option<LoraWeights>>,
}

impl Policy {
    pub fn load(architecture: Architecture, weights: &[PathBuf], options: &PolicyOptions) -> Result<Self> {
        let rank = options.method.lora().map_or(16, |lora| lora.rank);
        let (kernels, choices) = match &options.gpu {
            Some(gpu) => gpu_kernels(&gpu.driver, options.precision, sizes_of(&architecture, rank))?,
            None => (Kernels::cpu(options.isa, options.precision, options.threads)?, Vec::new()),
        };
        let files = TensorFiles::open_model(weights, &architecture)?.onto(&kernels.device);
        let (trained, decoder, adapters) = kernels.run(|| {
            let trained = Trained::new(&kernels, Shape::new(&architecture, &options.method)?, &files, options.seed)?;
            let checkpoint = Checkpoint { kernels: &kernels, files: &files, in_4bit: options.in_4bit };
            let decoder = match trained.full_parameters(&kernels) {
                Some(parameters) => Decoder::load(&architecture, &parameters)?,
                None => Decoder::load(&architecture, &checkpoint)?,
            };
            let adapters = adapters_of(&kernels, &trained)?;
            Ok::<_, Error>((trained, decoder, adapters))
        })?;
        let recorder = Recorder::new(TapeSize::of(&architecture, &trained.shape, options));
        let warnings = [architecture.warnings.clone(), warnings_about(&choices)].concat();
        Ok(Self {
            architecture,
            kernels,
            capabilities: options.capabilities(),
            decoder,
            trained,
            adapters,
            reference: Reference::default(),
            recorder: Mutex::new(recorder),
            dropout: Dropout { probability: options.lora_dropout, key: 0 },
            checkpointing: options.checkpointing,
            gpu: options.gpu.clone(),
            halvings: 0,
            warnings,
        })
    }

    /// Hands the trained parameters to the kernels. Call it after every change to them.
    pub(crate) fn prepare_weights(&mut self) -> Result<()> {
        self.recorder().end();
        let Self { architecture, kernels, decoder, trained, adapters, .. } = self;
        kernels.run(|| {
            adapters.clear();
            *adapters = adapters_of(kernels, trained)?;
            trained.full_parameters(kernels).map_or(Ok(()), |parameters| decoder.reload(architecture, &parameters))
        })
    }

    /// Says that what is generated from now on will be trained on before the next update, and is about so many distinct
    /// tokens. Where they fit, their activations are kept, in place of any that were.
    pub fn begin_caching_activations(&mut self, expected_tokens: usize) {
        self.recorder().begin(expected_tokens);
    }

    /// How many distinct tokens can be kept: whole, and then with more and more left to compute again.
    pub fn activation_cache_capacity(&self) -> [usize; 3] {
        let size = self.recorder().size;
        Detail::FULLEST_FIRST.map(|detail| size.most_rows(detail))
    }

    /// The distinct tokens since [`Self::begin_caching_activations`], up to the update that followed.
    pub fn generated_tokens(&self) -> usize {
        self.recorder().rows
    }

    pub fn threads(&self) -> usize {
        self.kernels.run(rayon::current_num_threads)
    }

    pub fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    pub(crate) fn recorder(&self) -> MutexGuard<'_, Recorder> {
        self.recorder.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many of the leading parameters weight decay applies to: all but biases and norms.
    pub(crate) fn decayed_parameters(&self) -> usize {
        if let Shape::Full(layout) = &self.trained.shape { layout.matrices_len } else { self.trained.shape.len() }
    }

    /// Keeps the policy as it is now, for [`Self::reference_log_probs`].
    pub fn freeze_reference(&mut self) -> Result<()> {
        let Self { architecture, kernels, trained, .. } = self;
        self.reference = kernels.run(|| {
            let decoder = trained.full_parameters(kernels).map(|parameters| Decoder::load(architecture, &parameters));
            Ok::<_, Error>(Reference { decoder: decoder.transpose()?, adapters: adapters_of(kernels, trained)? })
        })?;
        Ok(())
    }

    /// Decides which of the adapters' inputs the next training passes drop.
    pub fn set_dropout_key(&mut self, key: u64) {
        self.dropout.key = key;
    }

    pub(crate) fn network(&self) -> Network<'_> {
        let Self { kernels, architecture, decoder, adapters, .. } = self;
        Network { kernels, architecture, decoder, adapters, dropout: None }
    }

    pub(crate) fn reference_network(&self) -> Network<'_> {
        let Reference { decoder, adapters } = &self.reference;
        Network { decoder: decoder.as_ref().unwrap_or(&self.decoder), adapters, ..self.network() }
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

    /// What is trained, by the names and in the layout of PEFT or transformers.
    pub fn parameters(&self) -> Result<BTreeMap<String, Vec<f32>>> {
        self.by_name(&self.trained.parameters)
    }

    /// What the backward passes have added up since the last update, laid out as [`Self::parameters`].
    pub fn gradients(&self) -> Result<BTreeMap<String, Vec<f32>>> {
        self.by_name(&self.trained.gradient)
    }

    fn by_name(&self, buffer: &Tensor) -> Result<BTreeMap<String, Vec<f32>>> {
        self.trained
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

fn adapters_of(kernels: &Kernels, trained: &Trained) -> Result<Vec<Option<LoraWeights>>> {
    if let Shape::Lora(sites) = &trained.shape { sites.prepare(kernels, &trained.parameters) } else { Ok(Vec::new()) }
}
