//! Every setting, its default and its valid range. `docs/reference/settings.md` says what each does.

mod choices;
mod device;
mod keys;
mod layers;
mod native;
mod openenv;
mod reporting;
#[cfg(feature = "train")]
mod traps;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::choices::{
    Aggregation, Dtype, Instructions, LongPrompts, LossType, Optimizer, RatioLevel, RewardScaling, Scheduler,
    TaskFormat,
};
use self::choices::{PROJECTIONS, reward_scaling, target_modules};
pub(crate) use self::device::{Device, Placement};
pub use self::layers::ConfigBuilder;
use self::layers::Layer;
use self::native::Native;
pub(crate) use self::openenv::{OpenEnvSettings, Transport};
pub(crate) use self::reporting::{HubRepoType, HubStrategy, Tracker};
use crate::models::ModelSettings;
use crate::scoring::{JsonObject, PluginSettings, duration};

/// Checked settings. They are set by name through [`Config::builder`], as in `engine.toml`.
#[derive(Clone, Default)]
pub struct Config {
    pub(crate) settings: Settings,
    /// Where they came from, so that a run can read its files again.
    layers: Vec<Layer>,
}

impl Config {
    /// Starts from the defaults, which are the quickstart's.
    pub fn builder() -> ConfigBuilder {
        ConfigBuilder::default()
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Config").field("settings", &self.settings).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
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
    /// Files, folders and `builtin:NAME`.
    pub plugin_paths: Vec<String>,
    #[serde(with = "duration")]
    pub swap_wait: Duration,

    /// A plugin's name, or the address of an OpenEnv server.
    pub env: Option<String>,
    pub max_turns: usize,
    pub max_episode_tokens: usize,

    pub max_steps: u64,
    /// Set only if it beats `max_steps`, which a run then works out from it.
    pub num_train_epochs: Option<f64>,
    pub prompts_per_step: usize,
    pub num_generations: usize,
    pub seed: u64,

    pub max_completion_length: usize,
    pub temperature: f64,
    pub top_p: f64,
    pub top_k: usize,
    pub min_p: f64,
    pub stop_strings: Vec<String>,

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
    pub num_iterations: usize,
    pub max_resamples: usize,
    pub mask_truncated_completions: bool,

    pub optim: Optimizer,
    pub learning_rate: f64,
    pub lr_scheduler_type: Scheduler,
    pub warmup_steps: f64,
    pub adam_beta1: f64,
    pub adam_beta2: f64,
    pub adam_epsilon: f64,
    pub weight_decay: f64,
    pub max_grad_norm: f64,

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
    pub log_completions: bool,
    pub log_completions_steps: u64,
    pub num_completions_to_print: usize,

    pub output_dir: PathBuf,
    /// These two are 0 for never.
    pub eval_steps: u64,
    pub save_steps: u64,
    pub save_total_limit: usize,
    pub device: Device,
    pub gpu_memory_utilization: f64,
    pub cuda_graph: bool,
    pub threads: usize,
    pub cpu_instructions: Instructions,
    pub micro_batch_tokens: Option<usize>,
    /// Unset: when the step would not fit otherwise.
    pub gradient_checkpointing: Option<bool>,
    pub max_concurrent_sequences: usize,

    #[serde(deserialize_with = "reporting::trackers")]
    pub report_to: Vec<Tracker>,
    pub project: String,
    pub run_name: Option<String>,
    pub wandb_entity: Option<String>,
    pub push_to_hub: bool,
    pub hub_model_id: Option<String>,
    pub hub_private_repo: bool,
    pub hub_redact: bool,
    pub hub_repo_type: HubRepoType,
    pub hub_subfolder: Option<String>,
    pub hub_strategy: HubStrategy,
    #[serde(with = "duration")]
    pub hub_timeout: Duration,

    pub models: ModelSettings,
    pub openenv: OpenEnvSettings,
    pub plugins: BTreeMap<String, PluginSettings>,
    #[serde(skip)]
    pub native: Native,
    #[serde(skip)]
    pub placement: Placement,
    #[serde(skip)]
    pub task_format: TaskFormat,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            model: "HuggingFaceTB/SmolLM2-135M-Instruct".into(),
            dtype: Dtype::Bfloat16,
            load_in_4bit: false,
            chat_template_kwargs: JsonObject::new(),
            use_peft: true,
            adapter: None,
            lora_dropout: 0.0,
            lora_r: 16,
            lora_alpha: 32.0,
            lora_target_modules: PROJECTIONS.map(String::from).into(),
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
            plugin_paths: Vec::new(),
            swap_wait: Duration::from_secs(5),
            env: None,
            max_turns: 32,
            max_episode_tokens: 8192,
            max_steps: 32,
            num_train_epochs: None,
            prompts_per_step: 4,
            num_generations: 8,
            seed: 42,
            max_completion_length: 48,
            temperature: 1.0,
            top_p: 1.0,
            top_k: 0,
            min_p: 0.0,
            stop_strings: Vec::new(),
            loss_type: LossType::Dapo,
            scale_rewards: RewardScaling::Group,
            multi_objective_aggregation: Aggregation::SumThenNormalize,
            importance_sampling_level: RatioLevel::Token,
            epsilon: 0.2,
            epsilon_high: None,
            delta: None,
            beta: 0.0,
            use_bias_correction_kl: true,
            num_iterations: 1,
            max_resamples: 0,
            mask_truncated_completions: false,
            optim: Optimizer::AdamW,
            learning_rate: 5e-4,
            lr_scheduler_type: Scheduler::Linear,
            warmup_steps: 0.0,
            adam_beta1: 0.9,
            adam_beta2: 0.999,
            adam_epsilon: 1e-8,
            weight_decay: 0.0,
            max_grad_norm: 1.0,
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
            log_completions: true,
            log_completions_steps: 10,
            num_completions_to_print: 2,
            output_dir: "runs/default".into(),
            eval_steps: 0,
            save_steps: 25,
            save_total_limit: 3,
            device: Device::Auto,
            gpu_memory_utilization: 0.9,
            cuda_graph: true,
            threads: 0,
            cpu_instructions: Instructions::Auto,
            micro_batch_tokens: None,
            gradient_checkpointing: None,
            max_concurrent_sequences: 64,
            report_to: Vec::new(),
            project: "rollout-engine".into(),
            run_name: None,
            wandb_entity: None,
            push_to_hub: false,
            hub_model_id: None,
            hub_private_repo: true,
            hub_redact: true,
            hub_repo_type: HubRepoType::Model,
            hub_subfolder: None,
            hub_strategy: HubStrategy::End,
            hub_timeout: Duration::from_secs(300),
            models: ModelSettings::default(),
            openenv: OpenEnvSettings::default(),
            plugins: BTreeMap::new(),
            native: Native::default(),
            placement: Placement::default(),
            task_format: TaskFormat::default(),
        }
    }
}

impl Settings {
    #[cfg(feature = "train")]
    pub fn epsilon_high(&self) -> f64 {
        // For cispo it is the cap itself, which must be above 1, where ratios start.
        let is_cap = self.loss_type == LossType::Cispo && self.task_format != TaskFormat::V1;
        self.epsilon_high.unwrap_or(if is_cap { 5.0 } else { self.epsilon })
    }

    /// The first rule that a value breaks. No rule ties two settings, so each is checked where it is given.
    fn broken_rule(&self) -> Option<String> {
        let count = |n: usize, least: usize, most: usize| {
            (!(least..=most).contains(&n)).then(|| format!("it must be from {least} to {most}"))
        };
        let rule = |holds: bool, text: &str| (!holds).then(|| text.to_owned());
        let positive = |x: f64| rule(x > 0.0 && x.is_finite(), "it must be above 0");
        let not_negative = |x: f64| rule(x >= 0.0 && x.is_finite(), "it must be 0 or more");
        let below_one = |x: f64| rule((0.0..1.0).contains(&x), "it must be at least 0 and below 1");
        let share = |x: f64| rule(x > 0.0 && x <= 1.0, "it must be above 0 and at most 1");
        let min_p = |x: f64| rule((0.0..=1.0).contains(&x), "it must be from 0 to 1");
        let targets = &self.lora_target_modules;
        let known_targets = !targets.is_empty() && targets.iter().all(|name| PROJECTIONS.contains(&name.as_str()));
        let is_choice = |value: &serde_json::Value| {
            let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            !values.is_empty() && values.iter().all(|value| crate::data::as_text(value).is_some())
        };
        let rules = [
            rule(!self.model.is_empty(), "it must be a name on the Hugging Face hub, or a folder"),
            count(self.lora_r, 1, 1024),
            positive(self.lora_alpha),
            below_one(self.lora_dropout),
            rule(known_targets, &format!("it must be \"all-linear\", or list some of {}", PROJECTIONS.join(", "))),
            rule(!self.prompt_column.is_empty(), "it must name a column"),
            self.max_prompt_length.and_then(|length| count(length, 1, 1 << 24)),
            rule(
                self.eval_filter.values().all(is_choice),
                "each column takes a string, number or boolean, or a list of them",
            ),
            count(self.max_turns, 1, 65_536),
            count(self.max_episode_tokens, 2, 1 << 24),
            rule(self.max_steps > 0, "it must be 1 or more"),
            count(self.prompts_per_step, 1, 65_536),
            count(self.num_generations, 2, 4096),
            count(self.max_completion_length, 1, 1 << 20),
            rule(self.temperature >= 1e-3, "training has to sample, so it must be 0.001 or more; see `eval_greedy`"),
            positive(self.temperature),
            share(self.top_p),
            min_p(self.min_p),
            rule(self.stop_strings.iter().all(|text| !text.is_empty()), "a stop string cannot be empty"),
            self.num_train_epochs.and_then(positive),
            not_negative(self.epsilon),
            self.epsilon_high.and_then(not_negative),
            self.delta.and_then(positive),
            not_negative(self.beta),
            count(self.num_iterations, 1, 1024),
            count(self.max_resamples, 0, 1024),
            not_negative(self.learning_rate),
            not_negative(self.warmup_steps),
            below_one(self.adam_beta1),
            below_one(self.adam_beta2),
            positive(self.adam_epsilon),
            not_negative(self.weight_decay),
            not_negative(self.max_grad_norm),
            count(self.eval_tasks, 0, 1_000_000),
            below_one(self.eval_share),
            count(self.num_generations_eval, 1, 4096),
            self.eval_temperature.and_then(not_negative),
            self.eval_top_p.and_then(share),
            self.eval_min_p.and_then(min_p),
            rule(self.eval_pass_metric.as_ref().is_none_or(|name| name.contains('/')), "write it as PLUGIN/METRIC"),
            rule(self.eval_pass_threshold.is_none_or(f64::is_finite), "it must be a finite number"),
            rule(self.log_completions_steps > 0, "it must be 1 or more"),
            count(self.num_completions_to_print, 0, 4096),
            rule(!self.output_dir.as_os_str().is_empty(), "it must name a folder"),
            rule(self.save_total_limit > 0, "it must be 1 or more"),
            share(self.gpu_memory_utilization),
            count(self.threads, 0, 1024),
            rule(self.micro_batch_tokens != Some(0), "it must be 1 or more"),
            count(self.max_concurrent_sequences, 1, 65_536),
            self.models.broken_rule(),
            self.env.as_deref().and_then(openenv::broken_address_rule),
            self.openenv.broken_rule(),
            reporting::broken_rule(self),
        ];
        rules.into_iter().flatten().next()
    }
}
