//! The model's small files, which are enough to check every prompt before any weight is fetched.

mod encoding;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use rollout_policy::{
    ACTIVATION_CACHE_BYTES, Architecture, BaseModel, Lora, Method, ModelFiles, Policy, PolicyOptions, Projection,
    SamplingParams, SavedAdapter, Tokenizer,
};
use serde::{Deserialize, Serialize};

use super::events::{Event, Subscribers};
use super::hardware::{instructions, open_gpu, precision, threads, unused_gpu_warning};
use super::identity::sample_of;
use super::memory::{self, Room};
use super::provenance::Base;
use crate::config::Settings;
use crate::trained::adapter_folder;
use crate::{Error, Result};

/// What the memory of a run that trains was planned for.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(crate) struct PlannedFor {
    pub prompt_tokens: Option<usize>,
}

pub(crate) struct Model {
    files: ModelFiles,
    architecture: Architecture,
    pub tokenizer: Tokenizer,
    pub(super) options: PolicyOptions,
    /// Whether an environment gives the prompts, in place of the tasks.
    pub in_environment: bool,
    pub planned_for: Option<PlannedFor>,
    /// The ids of the tasks that were reported as cut. No other is ever cut.
    truncated: OnceLock<HashSet<String>>,
    /// Who has yet to be shown the first prompt.
    first_prompt_for: Mutex<Option<Subscribers>>,
}

impl Model {
    /// For sampling alone, whatever the settings say of training.
    pub fn locate_frozen(settings: &Settings) -> Result<Self> {
        let mut model = Self::locate(&Settings { use_peft: true, ..settings.clone() })?;
        if settings.adapter.is_none() {
            model.options.method = Method::Frozen;
        }
        Ok(model)
    }

    pub fn locate(settings: &Settings) -> Result<Self> {
        let options = PolicyOptions {
            gpu: open_gpu(settings)?,
            precision: precision(settings),
            threads: threads(settings),
            isa: instructions(settings)?,
            method: method(settings)?,
            in_4bit: settings.load_in_4bit,
            lora_dropout: settings.lora_dropout as f32,
            checkpointing: settings.gradient_checkpointing.into(),
            activation_cache_bytes: ACTIVATION_CACHE_BYTES,
            seed: settings.seed,
        };
        let files = ModelFiles::locate(&settings.model)?;
        let architecture = Architecture::read(&files)?;
        if !settings.use_peft && (settings.load_in_4bit || architecture.stored_in_4bit) {
            return Err(Error::Input(
                "4-bit weights cannot be trained. Set `use_peft = true`, or train a model that is not quantised".into(),
            ));
        }
        let tokenizer = Tokenizer::load(&files)?.with_template_arguments(settings.chat_template_kwargs.clone())?;
        let tokenizer = tokenizer.with_limit(encoding::most_counted(settings, architecture.max_positions));
        Ok(Self {
            architecture,
            tokenizer,
            files,
            options,
            in_environment: false,
            planned_for: None,
            truncated: OnceLock::new(),
            first_prompt_for: Mutex::default(),
        })
    }

    pub fn is_frozen(&self) -> bool {
        matches!(self.options.method, Method::Frozen)
    }

    pub fn small_files(&self) -> Vec<PathBuf> {
        self.files.small_files()
    }

    /// Tells the weights, which must have been fetched, and the small files from another model's.
    pub fn fingerprint(&self) -> Result<String> {
        sample_of(&[self.files.small_files(), self.files.weights(&|_, _| ())?].concat())
    }

    /// The most tokens in a context.
    pub fn positions(&self) -> usize {
        self.architecture.max_positions
    }

    /// `prompt_tokens` is unknown where an environment gives the prompts.
    pub fn plan_memory(
        &mut self,
        settings: &Settings,
        prompt_tokens: Option<usize>,
        subscribers: &mut Subscribers,
    ) -> Result<()> {
        self.planned_for = Some(PlannedFor { prompt_tokens });
        let room = Room::of(&self.options, settings.placement.local_ranks)?;
        memory::plan(&self.architecture, &mut self.options, (settings, prompt_tokens), &room, subscribers)
    }

    /// The settings with the rank, alpha and targets that are in use, which an `adapter` decides.
    pub fn resolve(&self, settings: Settings) -> Settings {
        let Some(Lora { rank, alpha, targets }) = self.options.method.lora().filter(|_| settings.adapter.is_some())
        else {
            return settings;
        };
        let lora_target_modules = targets.iter().map(|target| target.name().to_owned()).collect();
        Settings { lora_r: *rank, lora_alpha: f64::from(*alpha), lora_target_modules, ..settings }
    }

    /// Writes what was trained, and the tokenizer: an adapter, or else the whole model.
    pub fn save(&self, policy: &Policy, folder: &Path, base_model: &str) -> Result<()> {
        match self.options.method {
            Method::Full => policy
                .save_model(&BaseModel { files: &self.files, weights: &self.files.weights(&|_, _| ())? }, folder)?,
            _ => policy.save_adapter(folder, base_model)?,
        }
        Ok(self.tokenizer.save(folder)?)
    }

    /// Downloads the weights if need be.
    pub fn fetch_weights(&self, subscribers: &mut Subscribers) -> Result<Vec<PathBuf>> {
        let shared = Mutex::new(subscribers);
        Ok(self.files.weights(&|bytes, total_bytes| {
            let mut subscribers = shared.lock().unwrap_or_else(PoisonError::into_inner);
            subscribers.tell(&Event::Downloading { bytes, total_bytes });
        })?)
    }

    pub fn load_policy(&self, settings: &Settings, subscribers: &mut Subscribers) -> Result<Policy> {
        let weights = self.fetch_weights(subscribers)?;
        let mut policy = Policy::load(self.architecture.clone(), &weights, &self.options)?;
        if let Some(adapter) = &settings.adapter {
            policy.load_adapter(&adapter_folder(adapter)?)?;
            if let Some(base) = Base::of(adapter)?
                && !base.has_weights(&weights)?
            {
                subscribers.warn(&[format!("the adapter was trained on other weights than {} has", settings.model)]);
            }
        }
        if settings.beta > 0.0 {
            policy.freeze_reference()?;
        }
        let adapter = settings.adapter.as_ref().map(|path| format!(" with {}", path.display())).unwrap_or_default();
        subscribers.tell(&Event::Note(&format!("{}{adapter} on {}", settings.model, policy.describe())));
        subscribers.warn(unused_gpu_warning(settings).as_slice());
        subscribers.warn(&policy.take_warnings());
        Ok(policy)
    }
}

impl Settings {
    /// As in training.
    pub(crate) fn sampling(&self) -> SamplingParams {
        let Self { temperature, top_p, top_k, min_p, .. } = *self;
        SamplingParams { temperature: temperature as f32, top_p: top_p as f32, top_k, min_p: min_p as f32 }
    }
}

fn method(settings: &Settings) -> Result<Method> {
    let is_target = |projection: &Projection| settings.lora_target_modules.iter().any(|t| t == projection.name());
    let targets = Projection::ALL.into_iter().filter(is_target).collect();
    match (&settings.adapter, settings.use_peft) {
        (None, true) => Ok(Method::Lora(Lora { rank: settings.lora_r, alpha: settings.lora_alpha as f32, targets })),
        (Some(folder), true) => Ok(Method::Lora(SavedAdapter::open(&adapter_folder(folder)?)?.lora)),
        (None, false) => Ok(Method::Full),
        (Some(_), false) => Err(Error::Input(
            "full fine-tuning cannot start from an `adapter`. Merge it with `engine export`, and train on that".into(),
        )),
    }
}
