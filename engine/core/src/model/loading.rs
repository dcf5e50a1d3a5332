//! The model's small files, which are enough to check every prompt before any weight is fetched.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use rollout_policy::{
    Architecture, BaseModel, Lora, MemoryBudgets, Method, ModelFiles, Policy, PolicyOptions, Projection, SavedAdapter,
    Tokenizer,
};
use serde::{Deserialize, Serialize};

use super::memory::{self, MemoryBudget};
use crate::config::{ALL_LINEAR, DatasetSettings, PolicySettings, Settings, TaskFormat};
use crate::events::{Event, Subscribers};
use crate::hardware::{instructions, open_gpu, precision, threads, unused_gpu_warning};
use crate::storage::identity::sample_of;
use crate::storage::layout::adapter_folder;
use crate::storage::provenance::Base;
use crate::{Error, Remedy, Result};

/// What the memory of a run that trains was planned for.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(crate) struct PlannedFor {
    pub prompt_tokens: Option<usize>,
}

pub(crate) struct Model {
    files: ModelFiles,
    architecture: Architecture,
    pub tokenizer: Tokenizer,
    /// How a task becomes a prompt.
    pub dataset: DatasetSettings,
    /// A prompt must leave this many positions free.
    pub(super) max_completion_length: usize,
    pub(crate) options: PolicyOptions,
    /// Whether an environment gives the prompts, in place of the tasks.
    pub in_environment: bool,
    pub planned_for: Option<PlannedFor>,
    /// The ids of the tasks that were reported as cut. No other is ever cut.
    pub(super) truncated: OnceLock<HashSet<String>>,
    /// Who has yet to be shown the first prompt.
    pub(super) first_prompt_for: Mutex<Option<Subscribers>>,
}

impl Model {
    /// For sampling alone, whatever the settings say of training.
    pub fn locate_frozen(settings: &Settings) -> Result<Self> {
        let mut with_lora = settings.clone();
        with_lora.policy.use_peft = true;
        let mut model = Self::locate(&with_lora)?;
        if settings.policy.adapter.is_none() {
            model.options.method = Method::Frozen;
        }
        Ok(model)
    }

    pub fn locate(settings: &Settings) -> Result<Self> {
        let mut options = PolicyOptions {
            gpu: open_gpu(&settings.hardware).map_err(device_error)?,
            precision: precision(settings.policy.dtype),
            threads: threads(&settings.hardware),
            isa: instructions(&settings.hardware)?,
            method: method(&settings.policy)?,
            in_4bit: settings.policy.load_in_4bit,
            lora_dropout: settings.policy.lora_dropout as f32,
            checkpointing: settings.hardware.gradient_checkpointing.into(),
            host_budgets: MemoryBudgets::on_host(0),
            seed: settings.seed,
        };
        let files = ModelFiles::locate(&settings.policy.model)?;
        let mut architecture = Architecture::read(&files)?;
        // A run then plans more closely.
        options.host_budgets = MemoryBudget::of(&options, &settings.hardware)?.for_sampling(&architecture, &options);
        if !settings.policy.use_peft && (settings.policy.load_in_4bit || architecture.stored_in_4bit) {
            return Err(Error::bad_setting(
                "4-bit weights cannot be trained. Set `use_peft = true`, or train a model that is not quantised".into(),
            )
            .with_setting("use_peft"));
        }
        if settings.policy.use_peft && settings.policy.adapter.is_none() {
            architecture.warnings.extend(check_targets(&settings.policy, &architecture.projections())?);
        }
        let tokenizer =
            Tokenizer::load(&files)?.with_template_arguments(settings.policy.chat_template_kwargs.clone())?;
        let tokenizer = tokenizer.with_limit(max_tokens_counted(settings, architecture.max_positions));
        Ok(Self {
            architecture,
            tokenizer,
            files,
            options,
            dataset: settings.dataset.clone(),
            max_completion_length: settings.sampling.max_completion_length,
            in_environment: false,
            planned_for: None,
            truncated: OnceLock::new(),
            first_prompt_for: Mutex::default(),
        })
    }

    /// Those that need no weights. Any that are left come when the policy is loaded.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.architecture.warnings)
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
        let budget = MemoryBudget::of(&self.options, &settings.hardware)?;
        memory::plan(&self.architecture, &mut self.options, settings, prompt_tokens, &budget, subscribers)
    }

    /// Puts the rank, alpha and targets that are in use into the settings, where an `adapter` or the model decides them.
    pub fn describe_adapter(&self, settings: &mut PolicySettings) {
        let names = |targets: &[Projection]| targets.iter().map(|target| target.name().to_owned()).collect();
        if settings.lora_target_modules == [ALL_LINEAR] {
            settings.lora_target_modules = names(&self.architecture.projections());
        }
        if let Some(lora) = self.options.method.lora().filter(|_| settings.adapter.is_some()) {
            settings.lora_r = lora.rank;
            settings.lora_alpha = f64::from(lora.alpha);
            settings.lora_target_modules = names(&lora.targets);
        }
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
            subscribers.emit(&Event::Downloading { bytes, total_bytes });
        })?)
    }

    /// The root mean square of a typical weight matrix.
    pub fn weight_size(&self, subscribers: &mut Subscribers) -> Result<f32> {
        Ok(BaseModel { files: &self.files, weights: &self.fetch_weights(subscribers)? }.weight_size()?)
    }

    pub fn load_policy(&self, settings: &Settings, subscribers: &mut Subscribers) -> Result<Policy> {
        let weights = self.fetch_weights(subscribers)?;
        let mut policy = Policy::load(self.architecture.clone(), &weights, &self.options)?;
        if let Some(adapter) = &settings.policy.adapter {
            policy.load_adapter(&adapter_folder(adapter)?)?;
            if let Some(base) = Base::of(adapter)?
                && !base.has_weights(&weights)?
            {
                subscribers
                    .warn(&[format!("the adapter was trained on other weights than {} has", settings.policy.model)]);
            }
        }
        if settings.loss.beta > 0.0 {
            policy.freeze_reference()?;
        }
        let adapter =
            settings.policy.adapter.as_ref().map(|path| format!(" with {}", path.display())).unwrap_or_default();
        subscribers.emit(&Event::Note(&format!("{}{adapter} on {}", settings.policy.model, policy.describe())));
        subscribers.warn(unused_gpu_warning(&settings.hardware).as_slice());
        subscribers.warn(&policy.take_warnings());
        Ok(policy)
    }
}

fn method(settings: &PolicySettings) -> Result<Method> {
    let is_target = |projection: &Projection| {
        settings.lora_target_modules.iter().any(|name| name == ALL_LINEAR || name == projection.name())
    };
    let targets = Projection::ALL.into_iter().filter(is_target).collect();
    match (&settings.adapter, settings.use_peft) {
        (None, true) => Ok(Method::Lora(Lora { rank: settings.lora_r, alpha: settings.lora_alpha as f32, targets })),
        (Some(folder), true) => Ok(Method::Lora(SavedAdapter::open(&adapter_folder(folder)?)?.lora)),
        (None, false) => Ok(Method::Full),
        (Some(_), false) => Err(Error::bad_setting("full fine-tuning cannot start from an `adapter`".into())
            .with_settings(["use_peft", "adapter"])
            .with_remedies([Remedy::MergeAdapter])),
    }
}

/// A list that was written for another family adapts less than its author meant. It is refused if that is nothing.
fn check_targets(settings: &PolicySettings, projections: &[Projection]) -> Result<Option<String>> {
    let own = Vec::from_iter(projections.iter().map(|projection| projection.name()));
    let targets = &settings.lora_target_modules;
    let lacking =
        Vec::from_iter(targets.iter().map(String::as_str).filter(|name| *name != ALL_LINEAR && !own.contains(name)));
    let problem = format!(
        "`lora_target_modules` names {}, which the model does not have. It has {}, and \"{ALL_LINEAR}\" takes them all",
        lacking.join(", "),
        own.join(", ")
    );
    if lacking.len() == targets.len() {
        return Err(Error::bad_setting(problem).with_setting("lora_target_modules"));
    }
    if !lacking.is_empty() {
        return Ok(Some(problem));
    }
    let adapts_any = |part: &[Projection]| part.iter().any(|one| targets.iter().any(|name| name == one.name()));
    let misses_most_layers = projections.contains(&Projection::InQkv)
        && adapts_any(&Projection::ATTENTION)
        && !adapts_any(&Projection::LINEAR_ATTENTION);
    Ok(misses_most_layers.then(|| {
        format!(
            "`lora_target_modules` adapts attention, but not the linear attention that most of this model's layers \
             have. Add some of {}, or use \"{ALL_LINEAR}\"",
            Projection::LINEAR_ATTENTION.map(Projection::name).join(", ")
        )
    }))
}

/// A prompt of up to this many tokens is always counted to its end, so that a message can give its length.
const ALWAYS_COUNTED: usize = 16_384;

/// Past this many tokens a text is of no use, so the rest of it is not tokenised.
fn max_tokens_counted(settings: &Settings, positions: usize) -> Option<usize> {
    let longest = settings.dataset.max_prompt_length.unwrap_or(positions).max(settings.environment.max_episode_tokens);
    let longest = longest.max(settings.sft.as_ref().map_or(0, |sft| sft.max_length.unwrap_or(positions)));
    (settings.dataset.task_format != TaskFormat::V1).then_some(longest.min(positions).max(ALWAYS_COUNTED))
}

fn device_error(error: rollout_policy::Error) -> Error {
    if error.is_input() { Error::bad_setting(error.to_string()).with_setting("device") } else { error.into() }
}
