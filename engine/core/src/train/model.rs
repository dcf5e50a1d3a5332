//! The model's small files, which are enough to check every prompt before any weight is fetched.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rollout_policy::{
    Architecture, BaseModel, ChatPrompt, KEPT_BYTES, Lora, Method, ModelFiles, Policy, PolicyOptions, Projection,
    Sampling, SavedAdapter, Tokenizer,
};
use rollout_sandbox::printable;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::episode::Problem;
use super::events::{Event, Subscribers};
use super::hardware::{instructions, open_gpu, precision, threads, unused_gpu_warning};
use super::memory::{self, Room};
use super::resume::sample_of;
use crate::config::Settings;
use crate::scoring::{Message, Prompt, Task};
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
            checkpointing: settings.gradient_checkpointing,
            kept_bytes: KEPT_BYTES,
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
        Ok(Self {
            architecture,
            tokenizer,
            files,
            options,
            in_environment: false,
            planned_for: None,
            truncated: OnceLock::new(),
        })
    }

    pub fn is_frozen(&self) -> bool {
        matches!(self.options.method, Method::Frozen)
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

    pub fn pose_all(&self, tasks: Vec<Task>, settings: &Settings) -> Result<Vec<Problem>> {
        tasks.into_iter().map(|task| self.pose(task, settings)).collect()
    }

    /// Turns a task into the ids that the model is given.
    pub fn pose(&self, mut task: Task, settings: &Settings) -> Result<Problem> {
        if self.in_environment {
            return Ok(Problem { task: Arc::new(task), ids: Vec::new(), prefill: String::new() });
        }
        let ChatPrompt { mut ids, prefill } = self.encode(&task, settings)?;
        let excess = ids.len().saturating_sub(self.prompt_limit(settings));
        if excess > 0 && !self.truncated.get().is_some_and(|reported| reported.contains(&task.id)) {
            return Err(Error::Input(self.too_long(&task, ids.len(), settings)));
        }
        // The end holds the question, and the template's opening of the reply.
        ids.drain(..excess);
        if let Some(system) = &settings.system_prompt {
            task.prompt = with_system_message(task.prompt, system);
        }
        Ok(Problem { task: Arc::new(task), ids, prefill })
    }

    /// A task's whole prompt, with the system message.
    pub(super) fn encode(&self, task: &Task, settings: &Settings) -> Result<ChatPrompt> {
        let refused = |problem: &str| Error::Input(format!("task {}: {problem}", printable(&task.id)));
        let with_system =
            settings.system_prompt.as_ref().map(|system| with_system_message(task.prompt.clone(), system));
        let encoded = match with_system.as_ref().unwrap_or(&task.prompt) {
            Prompt::Text(text) => {
                self.tokenizer.encode_text(text).map(|ids| ChatPrompt { ids, prefill: String::new() })
            }
            Prompt::Chat(messages) => {
                self.tokenizer.encode_chat(&messages.iter().map(|message| json!(message)).collect::<Vec<_>>())
            }
            _ => return Err(refused("its kind of prompt cannot be trained on")),
        };
        let encoded = encoded.map_err(|error| refused(&error.to_string()))?;
        if encoded.ids.is_empty() || task.prompt == Prompt::Text(String::new()) {
            return Err(refused("its prompt is empty. Fill it in, or remove the task"));
        }
        Ok(encoded)
    }

    /// The most tokens in a prompt.
    pub(super) fn prompt_limit(&self, settings: &Settings) -> usize {
        let room = self.positions().saturating_sub(settings.max_completion_length);
        room.min(settings.max_prompt_length.unwrap_or(room))
    }

    pub(super) fn allow_truncating(&self, ids: HashSet<String>) {
        self.truncated.get_or_init(|| ids);
    }

    pub(super) fn too_long(&self, task: &Task, length: usize, settings: &Settings) -> String {
        let (id, limit) = (printable(&task.id), self.prompt_limit(settings));
        if settings.max_prompt_length == Some(limit) {
            return format!(
                "task {id}: its prompt of {length} tokens is longer than `max_prompt_length`, {limit}. Shorten the \
                 prompt, or raise the limit"
            );
        }
        format!(
            "task {id}: its prompt of {length} tokens and a completion of {} do not fit in the model's {} positions. \
             Shorten the prompt, or lower `max_completion_length`",
            settings.max_completion_length,
            self.positions()
        )
    }
}

impl Settings {
    /// As in training.
    pub(crate) fn sampling(&self) -> Sampling {
        let Self { temperature, top_p, top_k, min_p, .. } = *self;
        Sampling { temperature: temperature as f32, top_p: top_p as f32, top_k, min_p: min_p as f32 }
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

/// A plain prompt becomes the user's message. A chat that has a system message keeps its own.
pub(super) fn with_system_message(prompt: Prompt, system: &str) -> Prompt {
    let system = Message::new("system", system);
    match prompt {
        Prompt::Text(text) => Prompt::Chat(vec![system, Message::new("user", text)]),
        Prompt::Chat(messages) if messages.iter().all(|message| message.role != "system") => {
            Prompt::Chat([vec![system], messages].concat())
        }
        own => own,
    }
}
