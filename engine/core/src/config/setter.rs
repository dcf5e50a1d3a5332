//! A typed setter for each setting.
//!
//! A closure over `&mut Settings` could not tell a value that is assigned from an equal one that is left alone, and the
//! default learning rate, a run's length and the reloading of files all depend on which it is.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use super::sections::*;
use super::settings::Settings;
use crate::types::{JsonObject, ScoreRange};

/// One call of a setter.
#[derive(Debug)]
pub(super) struct Assignment {
    pub key: Vec<String>,
    /// `None` unsets the key.
    pub value: Result<Option<toml::Value>, toml::ser::Error>,
}

/// Sets the settings of one table, in [`ConfigBuilder::with`](crate::ConfigBuilder::with).
///
/// Each method has the name of its key in `engine.toml`. A list or a table is replaced whole, and `None` unsets.
#[derive(Debug)]
pub struct Setter<'a, Table = Settings> {
    table_key: Vec<String>,
    assignments: &'a mut Vec<Assignment>,
    table: PhantomData<Table>,
}

impl<'a> Setter<'a> {
    pub(super) fn new(assignments: &'a mut Vec<Assignment>) -> Self {
        Self { table_key: Vec::new(), assignments, table: PhantomData }
    }

    /// The table `[plugins.NAME]`, of a plugin or of a reward or environment in Rust.
    pub fn plugin(&mut self, name: &str) -> Setter<'_, PluginSettings> {
        self.inner(&["plugins", name])
    }

    /// The table `[sft]`. Setting any of its keys gives the run supervised steps.
    pub fn sft(&mut self) -> Setter<'_, SftSettings> {
        self.inner(&["sft"])
    }

    /// The table `[models]`.
    pub fn models(&mut self) -> Setter<'_, HostModelSettings> {
        self.inner(&["models"])
    }

    /// The table `[models.judge]`.
    pub fn judge(&mut self) -> Setter<'_, JudgeSettings> {
        self.inner(&["models", "judge"])
    }

    /// The table `[openenv]`.
    pub fn openenv(&mut self) -> Setter<'_, OpenEnvSettings> {
        self.inner(&["openenv"])
    }

    fn inner<Table>(&mut self, key: &[&str]) -> Setter<'_, Table> {
        let table_key = key.iter().map(|&part| part.to_owned()).collect();
        Setter { table_key, assignments: self.assignments, table: PhantomData }
    }
}

impl<Table> Setter<'_, Table> {
    /// Takes the field out of its section, so that it is written as a settings file has it.
    fn assign(&mut self, field: &str, section: impl Serialize) -> &mut Self {
        let key = [self.table_key.as_slice(), &[field.to_owned()]].concat();
        let value = toml::Table::try_from(section).map(|mut section| section.remove(field));
        self.assignments.push(Assignment { key, value });
        self
    }
}

/// Gives `Setter<$table>` a method for each field. It does not compile if a field of the section is not listed.
macro_rules! setters {
    ($table:ty, $section:ident { $($field:ident: $value:ty,)* } $(except $($other:ident),*)?) => {
        impl Setter<'_, $table> {
            $(
                #[doc = concat!("Sets [`field@", stringify!($section), "::", stringify!($field), "`].")]
                pub fn $field(&mut self, value: $value) -> &mut Self {
                    self.assign(stringify!($field), $section { $field: value.into(), ..$section::default() })
                }
            )*
        }

        const _: fn($section) = |$section { $($field: _,)* $($($other: _,)*)? }| {};
    };
}

setters! { Settings, Settings {
    plugin_paths: Vec<String>,
    swap_wait: Duration,
    seed: u64,
} except
    policy, dataset, environment, training, sampling, loss, optimizer, eval, output, hardware, tracking, hub,
    sft, models, openenv, plugins, native
}

setters! { Settings, PolicySettings {
    model: impl Into<String>,
    dtype: Dtype,
    load_in_4bit: bool,
    chat_template_kwargs: JsonObject,
    use_peft: bool,
    adapter: Option<PathBuf>,
    lora_r: usize,
    lora_alpha: f64,
    lora_dropout: f64,
    lora_target_modules: Vec<String>,
} }

setters! { Settings, DatasetSettings {
    data: Option<PathBuf>,
    data_subset: Option<String>,
    data_split: impl Into<String>,
    prompt_column: impl Into<String>,
    prompt_template: Option<String>,
    apply_chat_template: Option<bool>,
    max_prompt_length: Option<usize>,
    long_prompts: LongPrompts,
    system_prompt: Option<String>,
    tasks: Vec<String>,
} except task_format }

setters! { Settings, EnvironmentSettings {
    env: Option<String>,
    max_turns: usize,
    max_episode_tokens: usize,
} }

setters! { Settings, TrainingSettings {
    max_steps: u64,
    num_train_epochs: Option<f64>,
    prompts_per_step: usize,
    num_generations: usize,
    num_iterations: usize,
    max_resamples: usize,
} except sft_steps }

setters! { Settings, SamplingSettings {
    max_completion_length: usize,
    temperature: f64,
    top_p: f64,
    top_k: usize,
    min_p: f64,
    stop_strings: Vec<String>,
} }

setters! { Settings, LossSettings {
    loss_type: LossType,
    scale_rewards: RewardScaling,
    multi_objective_aggregation: Aggregation,
    importance_sampling_level: RatioLevel,
    epsilon: f64,
    epsilon_high: Option<f64>,
    delta: Option<f64>,
    beta: f64,
    use_bias_correction_kl: bool,
    mask_truncated_completions: bool,
} }

setters! { Settings, OptimizerSettings {
    optim: Optimizer,
    learning_rate: f64,
    lr_scheduler_type: Scheduler,
    warmup_steps: f64,
    adam_beta1: f64,
    adam_beta2: f64,
    adam_epsilon: f64,
    weight_decay: f64,
    max_grad_norm: f64,
} }

setters! { Settings, EvalSettings {
    eval_tasks: usize,
    eval_data: Option<PathBuf>,
    eval_split: impl Into<String>,
    eval_filter: JsonObject,
    eval_share: f64,
    eval_greedy: bool,
    num_generations_eval: usize,
    eval_temperature: Option<f64>,
    eval_top_p: Option<f64>,
    eval_top_k: Option<usize>,
    eval_min_p: Option<f64>,
    eval_pass_metric: Option<String>,
    eval_pass_threshold: Option<f64>,
    eval_steps: u64,
} }

setters! { Settings, OutputSettings {
    output_dir: impl Into<PathBuf>,
    save_steps: u64,
    save_total_limit: usize,
    log_completions: bool,
    log_completions_steps: u64,
    num_completions_to_print: usize,
} }

setters! { Settings, HardwareSettings {
    device: Device,
    gpu_memory_utilization: f64,
    max_memory: Option<u64>,
    cuda_graph: bool,
    threads: usize,
    cpu_instructions: Instructions,
    micro_batch_tokens: Option<usize>,
    gradient_checkpointing: Option<bool>,
    max_concurrent_sequences: usize,
} except placement }

setters! { Settings, TrackingSettings {
    report_to: Vec<Tracker>,
    project: impl Into<String>,
    run_name: Option<String>,
    wandb_entity: Option<String>,
} }

setters! { Settings, HubSettings {
    push_to_hub: bool,
    hub_model_id: Option<String>,
    hub_private_repo: bool,
    hub_redact: bool,
    hub_repo_type: HubRepoType,
    hub_subfolder: Option<String>,
    hub_strategy: HubStrategy,
    hub_timeout: Duration,
} }

setters! { PluginSettings, PluginSettings {
    enabled: bool,
    weight: f64,
    range: Option<ScoreRange>,
    on_failure: OnFailure,
    max_failed_steps: u64,
    files: Option<PathBuf>,
    models: bool,
    models_timeout: Duration,
    http: Vec<String>,
    http_headers_env: BTreeMap<String, BTreeMap<String, String>>,
    http_timeout: Duration,
    python_work: f64,
    timeout: Duration,
    memory: u64,
    sandbox: bool,
    workers: usize,
    python: Option<PathBuf>,
    load_timeout: Duration,
    config: JsonObject,
} }

setters! { SftSettings, SftSettings {
    data: Option<PathBuf>,
    data_subset: Option<String>,
    data_split: impl Into<String>,
    completion_column: impl Into<String>,
    max_length: Option<usize>,
    steps: Option<u64>,
    num_train_epochs: Option<f64>,
    batch_size: usize,
    learning_rate: Option<f64>,
    min_reward: Option<f64>,
    eval_data: Option<PathBuf>,
    eval_examples: Option<usize>,
} }

setters! { HostModelSettings, HostModelSettings {
    embedding: impl Into<String>,
    entailment: impl Into<String>,
} except judge }

setters! { JudgeSettings, JudgeSettings {
    url: Option<String>,
    model: Option<String>,
    api_key_env: Option<String>,
    timeout: Duration,
    retries: usize,
    max_concurrent_calls: usize,
    temperature: Option<f64>,
    max_tokens: Option<usize>,
    max_tokens_field: Option<MaxTokensField>,
} }

setters! { OpenEnvSettings, OpenEnvSettings {
    transport: Transport,
    headers: BTreeMap<String, String>,
    headers_env: BTreeMap<String, String>,
    timeout: Duration,
    retries: usize,
    max_sessions: usize,
    capacity_timeout: Duration,
    task_filter: JsonObject,
    reset: JsonObject,
    prompt: Option<String>,
    feedback: Option<String>,
    chat: bool,
    metrics: BTreeMap<String, String>,
    action: Option<JsonObject>,
    reply_after: Option<String>,
    reply_is_json: bool,
    invalid_action_reward: Option<f64>,
    score_truncated: bool,
    translator: Option<String>,
    weight: f64,
    range: Option<ScoreRange>,
    on_failure: OnFailure,
    max_failed_steps: u64,
} }
