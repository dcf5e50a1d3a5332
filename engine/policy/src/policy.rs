//! A decoder, its weights and what is trained of them, on one device.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use candle_core::Tensor;
use rollout_kernels::gpu::FusedLora;
use rollout_kernels::ops::LoraWeights;
use rollout_kernels::{Capabilities, Kernels};

use crate::device::{MemoryRelease, gpu_kernels, sizes_of, warnings_about};
use crate::error::{Error, Result};
use crate::io::tensors::Quantisation;
use crate::memory::{BatchLimits, cache_capacity};
use crate::model::activation_cache::{ActivationCache, CacheLevel};
use crate::model::architecture::Architecture;
use crate::model::checkpoint::open_checkpoint;
use crate::model::decoder::Decoder;
use crate::model::layers::{Context, Dropout};
use crate::options::PolicyOptions;
use crate::params::trained::Trained;
use crate::params::weights::{WeightSource, Weights};

pub struct Policy {
    pub(crate) kernels: Kernels,
    pub(crate) decoder: Decoder,
    pub(crate) trained: Trained,
    /// These three are what the kernels read. [`Self::prepare_weights`] keeps them in step with `trained`.
    weights: Weights,
    adapters: Vec<Option<LoraWeights>>,
    fused: Vec<Option<FusedLora>>,
    reference: Reference,
    activation_cache: Mutex<ActivationCache>,
    pub(crate) dropout: Dropout,
    pub(crate) limits: BatchLimits,
    /// Whether decoding replays a captured graph, where the kernels allow it.
    pub(crate) uses_graphs: bool,
    warnings: Mutex<Vec<String>>,
    memory_release: MemoryRelease,
}

/// What the KL term's policy does not share with the trained one.
#[derive(Default)]
struct Reference {
    weights: Option<Weights>,
    adapters: Vec<Option<LoraWeights>>,
}

impl Policy {
    pub fn load(architecture: Architecture, weights: &[PathBuf], options: &PolicyOptions) -> Result<Self> {
        let rank = options.method.lora().map_or(16, |lora| lora.rank);
        let (kernels, choices) = match &options.gpu {
            Some(gpu) => gpu_kernels(&gpu.driver, options.precision, sizes_of(&architecture, rank))?,
            None => (Kernels::cpu(options.isa, options.precision, options.threads)?, Vec::new()),
        };
        let decoder = Decoder::new(&architecture);
        let files = open_checkpoint(weights, &decoder)?.onto(&kernels.device);
        let layout = decoder.layout(&options.method)?;
        let activation_cache = ActivationCache::new(cache_capacity(&decoder, &layout, options));
        let trained = kernels.run(|| Trained::new(&kernels, layout, &files, options.seed))?;

        let quantisation = if options.in_4bit { Quantisation::Nf4 } else { Quantisation::AsStored };
        let source = match trained.master_weights(&kernels) {
            Some(master) => WeightSource::Master(master),
            None => WeightSource::Checkpoint { kernels: &kernels, files: &files, quantisation },
        };
        let mut weights = kernels.run(|| Weights::load(&decoder.declared.parameters, &source))?;
        let mut fused = Vec::new();
        if let Some(lora) = trained.layout.lora() {
            fused = lora.fuse(&kernels, &mut weights.linears)?;
            lora.update_fused(&kernels, &fused, &trained.parameters)?;
        }
        Ok(Self {
            weights,
            fused,
            adapters: kernels.run(|| trained.adapters(&kernels))?,
            reference: Reference::default(),
            activation_cache: Mutex::new(activation_cache),
            dropout: Dropout { probability: options.lora_dropout, key: 0 },
            limits: BatchLimits::new(&decoder, options),
            uses_graphs: options.gpu.as_ref().is_some_and(|gpu| gpu.graph),
            warnings: Mutex::new([architecture.warnings, warnings_about(&choices)].concat()),
            memory_release: MemoryRelease(options.gpu.as_ref().map(|gpu| gpu.driver.clone())),
            kernels,
            decoder,
            trained,
        })
    }

    /// Hands the trained parameters to the kernels. Call it after every change to them.
    pub(crate) fn prepare_weights(&mut self) -> Result<()> {
        self.activation_cache().end();
        let Self { kernels, decoder, trained, weights, adapters, fused, .. } = self;
        kernels.run(|| {
            // The old ones' memory goes first.
            adapters.clear();
            *adapters = trained.adapters(kernels)?;
            if let Some(lora) = trained.layout.lora() {
                lora.update_fused(kernels, fused, &trained.parameters)?;
            }
            if let Some(master) = trained.master_weights(kernels) {
                weights.reload(&decoder.declared.parameters, &WeightSource::Master(master))?;
            }
            Ok(())
        })
    }

    /// Keeps the policy as it is now, for [`Self::reference_log_probs`].
    pub fn freeze_reference(&mut self) -> Result<()> {
        // An earlier one's memory goes first.
        self.reference = Reference::default();
        let Self { kernels, decoder, trained, .. } = self;
        self.reference = kernels.run(|| -> Result<Reference> {
            let weights = match trained.master_weights(kernels) {
                Some(master) => Some(Weights::load(&decoder.declared.parameters, &WeightSource::Master(master))?),
                None => None,
            };
            Ok(Reference { weights, adapters: trained.adapters(kernels)? })
        })?;
        Ok(())
    }

    /// The policy's weights, with no dropout.
    pub(crate) fn context(&self) -> Context<'_> {
        let Self { kernels, weights, adapters, fused, .. } = self;
        Context { kernels, weights, adapters, fused, dropout: None }
    }

    pub(crate) fn reference_context(&self) -> Context<'_> {
        let Reference { weights, adapters } = &self.reference;
        Context { weights: weights.as_ref().unwrap_or(&self.weights), adapters, fused: &[], ..self.context() }
    }

    /// Decides which of the adapters' inputs the next training passes drop.
    pub fn set_dropout_key(&mut self, key: u64) {
        self.dropout.key = key;
    }

    pub(crate) fn activation_cache(&self) -> MutexGuard<'_, ActivationCache> {
        self.activation_cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says that what is generated from now on will be trained on before the next update, and is about so many distinct
    /// tokens. Where they fit, their activations are cached, in place of any that were.
    pub fn begin_caching_activations(&mut self, expected_tokens: usize) {
        self.activation_cache().begin(expected_tokens);
    }

    /// How many distinct tokens can be cached: whole, and then with more and more left to compute again.
    pub fn activation_cache_capacity(&self) -> [usize; 3] {
        let capacity = self.activation_cache().capacity;
        CacheLevel::FULLEST_FIRST.map(|level| capacity.max_rows(level))
    }

    /// The distinct tokens since [`Self::begin_caching_activations`], up to the update that followed.
    pub fn generated_tokens(&self) -> usize {
        self.activation_cache().generated_rows
    }

    /// How many sequences decode at one time, unless the user has `chosen`. The KV cache may hold fewer.
    pub fn max_sequences(&self, chosen: Option<usize>) -> Result<usize> {
        chosen.map_or_else(|| self.limits.max_sequences(), Ok)
    }

    /// Does `work`. When memory runs out, clears the gradient and does it again in smaller batches, which then stay.
    pub fn retry_on_oom<T>(&mut self, mut work: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        loop {
            let divisor = match work(self) {
                Err(Error::OutOfMemory) => self.limits.halve().ok_or(Error::OutOfMemory)?,
                outcome => return outcome,
            };
            self.memory_release.now()?;
            self.trained.clear_gradient()?;
            self.warn(format!(
                "the GPU ran out of memory, so the work was done again in parts of 1/{divisor} the size. To avoid \
                 that, lower `gpu_memory_utilization`, `micro_batch_tokens` or `max_concurrent_sequences`"
            ));
        }
    }

    /// The most bytes that our tensors have held on the GPU.
    pub fn peak_gpu_bytes(&self) -> Result<Option<usize>> {
        let Some(driver) = self.kernels.driver() else { return Ok(None) };
        Ok(Some(driver.memory()?.peak))
    }

    pub fn threads(&self) -> usize {
        self.kernels.run(rayon::current_num_threads)
    }

    pub fn capabilities(&self) -> Capabilities {
        self.kernels.capabilities
    }

    /// The device and the kernels in use.
    pub fn describe(&self) -> String {
        format!("{}, {}", self.kernels.description, self.kernels.precision.dtype().as_str())
    }

    /// What the user should hear of, since this was last called.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(self.warnings.get_mut().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn warn(&self, warning: String) {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner).push(warning);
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
        let named = self.trained.named(buffer)?;
        named.into_iter().map(|(name, matrix)| Ok((name, matrix.flatten_all()?.to_vec1()?))).collect()
    }

    pub(crate) fn check_tokens(&self, tokens: &[u32]) -> Result<()> {
        let vocab = self.decoder.architecture.vocab;
        match tokens.iter().find(|&&token| token as usize >= vocab) {
            Some(token) => Err(Error::Input(format!(
                "token {token} is beyond the model's vocabulary of {vocab}. Use the tokenizer that belongs to the model"
            ))),
            None => Ok(()),
        }
    }
}
