//! Every setting and its default, in sections. `docs/reference/settings.md` says what each does.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::choices::{
    Aggregation, Dtype, Instructions, LongPrompts, LossType, Optimizer, PROJECTIONS, RatioLevel, RewardScaling,
    Scheduler, TaskFormat, reward_scaling, target_modules,
};
use super::device::{Device, Placement};
use super::models::HostModelSettings;
use super::native::Native;
use super::openenv::OpenEnvSettings;
use super::plugin::{PluginSettings, duration};
use super::reporting::{self, HubRepoType, HubStrategy, Tracker};
use crate::types::JsonObject;

/// In TOML the keys of the sections are flat.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Settings {
    #[serde(flatten)]
    pub policy: PolicySettings,
    #[serde(flatten)]
    pub dataset: DatasetSettings,
    #[serde(flatten)]
    pub environment: EnvironmentSettings,
    #[serde(flatten)]
    pub training: TrainingSettings,
    #[serde(flatten)]
    pub sampling: SamplingSettings,
    #[serde(flatten)]
    pub loss: LossSettings,
    #[serde(flatten)]
    pub optimizer: OptimizerSettings,
    #[serde(flatten)]
    pub eval: EvalSettings,
    #[serde(flatten)]
    pub output: OutputSettings,
    #[serde(flatten)]
    pub hardware: HardwareSettings,
    #[serde(flatten)]
    pub tracking: TrackingSettings,
    #[serde(flatten)]
    pub hub: HubSettings,
    /// Files, folders and `builtin:NAME`.
    pub plugin_paths: Vec<String>,
    #[serde(with = "duration")]
    pub swap_wait: Duration,
    pub seed: u64,
    pub models: HostModelSettings,
    pub openenv: OpenEnvSettings,
    pub plugins: BTreeMap<String, PluginSettings>,
    #[serde(skip)]
    pub native: Native,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            policy: PolicySettings::default(),
            dataset: DatasetSettings::default(),
            environment: EnvironmentSettings::default(),
            training: TrainingSettings::default(),
            sampling: SamplingSettings::default(),
            loss: LossSettings::default(),
            optimizer: OptimizerSettings::default(),
            eval: EvalSettings::default(),
            output: OutputSettings::default(),
            hardware: HardwareSettings::default(),
            tracking: TrackingSettings::default(),
            hub: HubSettings::default(),
            plugin_paths: Vec::new(),
            swap_wait: Duration::from_secs(5),
            seed: 42,
            models: HostModelSettings::default(),
            openenv: OpenEnvSettings::default(),
            plugins: BTreeMap::new(),
            native: Native::default(),
        }
    }
}

/// The model, and which of its weights are trained.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct PolicySettings {
    pub model: String,
    pub dtype: Dtype,
    pub load_in_4bit: bool,
    pub chat_template_kwargs: JsonObject,
    /// False trains every weight.
    pub use_peft: bool,
    /// A PEFT adapter to start from. It brings its own rank, alpha and targets.
    pub adapter: Option<PathBuf>,
    pub lora_r: usize,
    pub lora_alpha: f64,
    pub lora_dropout: f64,
    #[serde(deserialize_with = "target_modules")]
    pub lora_target_modules: Vec<String>,
}

impl Default for PolicySettings {
    fn default() -> Self {
        Self {
            model: "HuggingFaceTB/SmolLM2-135M-Instruct".into(),
            dtype: Dtype::Bfloat16,
            load_in_4bit: false,
            chat_template_kwargs: JsonObject::new(),
            use_peft: true,
            adapter: None,
            lora_r: 16,
            lora_alpha: 32.0,
            lora_dropout: 0.0,
            lora_target_modules: PROJECTIONS.map(String::from).into(),
        }
    }
}

/// Where the tasks come from, and how a row becomes a prompt.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct DatasetSettings {
    pub data: Option<PathBuf>,
    pub data_subset: Option<String>,
    pub data_split: String,
    pub prompt_column: String,
    /// Jinja over a row's columns. The result is the user's message.
    pub prompt_template: Option<String>,
    /// Unset: a string goes through the chat template unless its column is `prompt`.
    pub apply_chat_template: Option<bool>,
    pub max_prompt_length: Option<usize>,
    pub long_prompts: LongPrompts,
    pub system_prompt: Option<String>,
    /// The plugins whose tasks are used when there is no `data`. Empty means all that bring some.
    pub tasks: Vec<String>,
    #[serde(skip)]
    pub task_format: TaskFormat,
}

impl Default for DatasetSettings {
    fn default() -> Self {
        Self {
            data: None,
            data_subset: None,
            data_split: "train".into(),
            prompt_column: "prompt".into(),
            prompt_template: None,
            apply_chat_template: None,
            max_prompt_length: None,
            long_prompts: LongPrompts::Error,
            system_prompt: None,
            tasks: Vec::new(),
            task_format: TaskFormat::default(),
        }
    }
}

/// The environment, and the limits of an episode.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct EnvironmentSettings {
    /// A plugin's name, or the address of an OpenEnv server.
    pub env: Option<String>,
    pub max_turns: usize,
    pub max_episode_tokens: usize,
}

impl Default for EnvironmentSettings {
    fn default() -> Self {
        Self { env: None, max_turns: 32, max_episode_tokens: 8192 }
    }
}

/// The length of a run, and the size of a step.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct TrainingSettings {
    pub max_steps: u64,
    /// Set only if it beats `max_steps`, which a run then works out from it.
    pub num_train_epochs: Option<f64>,
    pub prompts_per_step: usize,
    pub num_generations: usize,
    pub num_iterations: usize,
    pub max_resamples: usize,
}

impl Default for TrainingSettings {
    fn default() -> Self {
        Self {
            max_steps: 32,
            num_train_epochs: None,
            prompts_per_step: 4,
            num_generations: 8,
            num_iterations: 1,
            max_resamples: 0,
        }
    }
}

/// How completions are drawn in training.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct SamplingSettings {
    pub max_completion_length: usize,
    pub temperature: f64,
    pub top_p: f64,
    pub top_k: usize,
    pub min_p: f64,
    pub stop_strings: Vec<String>,
}

impl Default for SamplingSettings {
    fn default() -> Self {
        Self { max_completion_length: 48, temperature: 1.0, top_p: 1.0, top_k: 0, min_p: 0.0, stop_strings: Vec::new() }
    }
}

/// The advantages and the loss.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct LossSettings {
    pub loss_type: LossType,
    #[serde(deserialize_with = "reward_scaling")]
    pub scale_rewards: RewardScaling,
    pub multi_objective_aggregation: Aggregation,
    pub importance_sampling_level: RatioLevel,
    pub epsilon: f64,
    pub epsilon_high: Option<f64>,
    pub delta: Option<f64>,
    pub beta: f64,
    pub use_bias_correction_kl: bool,
    pub mask_truncated_completions: bool,
}

impl Default for LossSettings {
    fn default() -> Self {
        Self {
            loss_type: LossType::Dapo,
            scale_rewards: RewardScaling::Group,
            multi_objective_aggregation: Aggregation::SumThenNormalize,
            importance_sampling_level: RatioLevel::Token,
            epsilon: 0.2,
            epsilon_high: None,
            delta: None,
            beta: 0.0,
            use_bias_correction_kl: true,
            mask_truncated_completions: false,
        }
    }
}

/// AdamW and its schedule.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct OptimizerSettings {
    pub optim: Optimizer,
    pub learning_rate: f64,
    pub lr_scheduler_type: Scheduler,
    pub warmup_steps: f64,
    pub adam_beta1: f64,
    pub adam_beta2: f64,
    pub adam_epsilon: f64,
    pub weight_decay: f64,
    pub max_grad_norm: f64,
}

impl Default for OptimizerSettings {
    fn default() -> Self {
        Self {
            optim: Optimizer::AdamW,
            learning_rate: 5e-4,
            lr_scheduler_type: Scheduler::Linear,
            warmup_steps: 0.0,
            adam_beta1: 0.9,
            adam_beta2: 0.999,
            adam_epsilon: 1e-8,
            weight_decay: 0.0,
            max_grad_norm: 1.0,
        }
    }
}

/// The held-out tasks, and how they are sampled and judged.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct EvalSettings {
    pub eval_tasks: usize,
    pub eval_data: Option<PathBuf>,
    pub eval_split: String,
    /// From `level` or a column to a value, or a list of values.
    pub eval_filter: JsonObject,
    pub eval_share: f64,
    pub eval_greedy: bool,
    pub num_generations_eval: usize,
    pub eval_temperature: Option<f64>,
    pub eval_top_p: Option<f64>,
    pub eval_top_k: Option<usize>,
    pub eval_min_p: Option<f64>,
    /// `PLUGIN/METRIC`. Unset: the reward.
    pub eval_pass_metric: Option<String>,
    pub eval_pass_threshold: Option<f64>,
    /// 0 is never.
    pub eval_steps: u64,
}

impl Default for EvalSettings {
    fn default() -> Self {
        Self {
            eval_tasks: 100,
            eval_data: None,
            eval_split: "test".into(),
            eval_filter: JsonObject::new(),
            eval_share: 0.1,
            eval_greedy: true,
            num_generations_eval: 1,
            eval_temperature: None,
            eval_top_p: None,
            eval_top_k: None,
            eval_min_p: None,
            eval_pass_metric: None,
            eval_pass_threshold: None,
            eval_steps: 0,
        }
    }
}

/// The run folder, and the completions that are shown.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct OutputSettings {
    pub output_dir: PathBuf,
    /// 0 is never.
    pub save_steps: u64,
    pub save_total_limit: usize,
    pub log_completions: bool,
    pub log_completions_steps: u64,
    pub num_completions_to_print: usize,
}

impl Default for OutputSettings {
    fn default() -> Self {
        Self {
            output_dir: "runs/default".into(),
            save_steps: 25,
            save_total_limit: 3,
            log_completions: true,
            log_completions_steps: 10,
            num_completions_to_print: 2,
        }
    }
}

/// The device, and how work is batched on it.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct HardwareSettings {
    pub device: Device,
    pub gpu_memory_utilization: f64,
    pub cuda_graph: bool,
    pub threads: usize,
    pub cpu_instructions: Instructions,
    pub micro_batch_tokens: Option<usize>,
    /// Unset: when the step would not fit otherwise.
    pub gradient_checkpointing: Option<bool>,
    pub max_concurrent_sequences: usize,
    #[serde(skip)]
    pub placement: Placement,
}

impl Default for HardwareSettings {
    fn default() -> Self {
        Self {
            device: Device::Auto,
            gpu_memory_utilization: 0.9,
            cuda_graph: true,
            threads: 0,
            cpu_instructions: Instructions::Auto,
            micro_batch_tokens: None,
            gradient_checkpointing: None,
            max_concurrent_sequences: 64,
            placement: Placement::default(),
        }
    }
}

/// Experiment trackers.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct TrackingSettings {
    #[serde(deserialize_with = "reporting::trackers")]
    pub report_to: Vec<Tracker>,
    pub project: String,
    pub run_name: Option<String>,
    pub wandb_entity: Option<String>,
}

impl Default for TrackingSettings {
    fn default() -> Self {
        Self { report_to: Vec::new(), project: "rollout-engine".into(), run_name: None, wandb_entity: None }
    }
}

/// Uploads to the Hugging Face hub.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct HubSettings {
    pub push_to_hub: bool,
    pub hub_model_id: Option<String>,
    pub hub_private_repo: bool,
    pub hub_redact: bool,
    pub hub_repo_type: HubRepoType,
    pub hub_subfolder: Option<String>,
    pub hub_strategy: HubStrategy,
    #[serde(with = "duration")]
    pub hub_timeout: Duration,
}

impl Default for HubSettings {
    fn default() -> Self {
        Self {
            push_to_hub: false,
            hub_model_id: None,
            hub_private_repo: true,
            hub_redact: true,
            hub_repo_type: HubRepoType::Model,
            hub_subfolder: None,
            hub_strategy: HubStrategy::End,
            hub_timeout: Duration::from_secs(300),
        }
    }
}

impl LossSettings {
    /// For cispo it is the cap itself, which must be above 1, where ratios start.
    pub fn epsilon_high(&self, format: TaskFormat) -> f64 {
        let is_cap = self.loss_type == LossType::Cispo && format != TaskFormat::V1;
        self.epsilon_high.unwrap_or(if is_cap { 5.0 } else { self.epsilon })
    }
}

#[cfg(feature = "train")]
impl SamplingSettings {
    pub fn params(&self) -> rollout_policy::SamplingParams {
        rollout_policy::SamplingParams {
            temperature: self.temperature as f32,
            top_p: self.top_p as f32,
            top_k: self.top_k,
            min_p: self.min_p as f32,
        }
    }
}

impl EvalSettings {
    /// The training's, with those over them that an evaluation sets. Unlike in training, the temperature may be 0.
    pub fn sampling(&self, training: &SamplingSettings) -> SamplingSettings {
        SamplingSettings {
            temperature: self.eval_temperature.unwrap_or(training.temperature),
            top_p: self.eval_top_p.unwrap_or(training.top_p),
            top_k: self.eval_top_k.unwrap_or(training.top_k),
            min_p: self.eval_min_p.unwrap_or(training.min_p),
            ..training.clone()
        }
    }
}

impl EnvironmentSettings {
    /// The address of the OpenEnv server, if `env` is one.
    pub fn server(&self) -> Option<&str> {
        self.env.as_deref().filter(|env| env.contains("://"))
    }
}

/// The `OWNER/NAME` of a data source that is written `hf:OWNER/NAME`.
pub(crate) fn hub_name(source: &std::path::Path) -> Option<&str> {
    source.to_str()?.strip_prefix("hf:")
}

#[cfg(test)]
impl Settings {
    /// The defaults, with these lines of TOML over them.
    pub fn with(toml: &str) -> Self {
        toml::from_str(toml).unwrap()
    }
}
