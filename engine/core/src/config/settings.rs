//! All the settings of a run.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::native::Native;
use super::sections::{
    DatasetSettings, EnvironmentSettings, EvalSettings, HardwareSettings, HostModelSettings, HubSettings, LossSettings,
    OpenEnvSettings, OptimizerSettings, OutputSettings, PluginSettings, PolicySettings, SamplingSettings, SftSettings,
    TrackingSettings, TrainingSettings,
};
use super::units::duration;

/// Every setting, in sections. A field has the name of its key in `engine.toml`, where the sections from `policy` to
/// `hub` are flat.
///
/// Only [`ConfigBuilder`](crate::ConfigBuilder) checks them. Deserializing this type directly skips the valid ranges,
/// ignores unknown keys, leaves out the defaults that depend on other settings, and gives no [`Config`](crate::Config).
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Settings {
    /// The model, and which of its weights are trained.
    #[serde(flatten)]
    pub policy: PolicySettings,
    /// Where the tasks come from, and how a row becomes a prompt.
    #[serde(flatten)]
    pub dataset: DatasetSettings,
    /// The environment, and the limits of an episode.
    #[serde(flatten)]
    pub environment: EnvironmentSettings,
    /// The length of a run, and the size of a step.
    #[serde(flatten)]
    pub training: TrainingSettings,
    /// How completions are drawn in training.
    #[serde(flatten)]
    pub sampling: SamplingSettings,
    /// The advantages and the loss.
    #[serde(flatten)]
    pub loss: LossSettings,
    /// AdamW and its schedule.
    #[serde(flatten)]
    pub optimizer: OptimizerSettings,
    /// The held-out tasks, and how they are sampled and scored.
    #[serde(flatten)]
    pub eval: EvalSettings,
    /// The run folder, and the completions that are shown.
    #[serde(flatten)]
    pub output: OutputSettings,
    /// The device, and how work is batched on it.
    #[serde(flatten)]
    pub hardware: HardwareSettings,
    /// Experiment trackers.
    #[serde(flatten)]
    pub tracking: TrackingSettings,
    /// Uploads to the Hugging Face hub.
    #[serde(flatten)]
    pub hub: HubSettings,
    /// `.wasm` and `.py` files, folders of them, and `builtin:NAME`. Each plugin is compiled when it is first loaded.
    pub plugin_paths: Vec<String>,
    /// How long a step waits for a changed plugin to be compiled and checked, before it goes on with the old one.
    #[serde(with = "duration")]
    pub swap_wait: Duration,
    /// Decides the adapter's start, the order of tasks and every sample.
    pub seed: u64,
    /// Supervised training before GRPO, if there is to be any.
    pub sft: Option<SftSettings>,
    /// The models that the `models` grant gives to plugins.
    pub models: HostModelSettings,
    /// The OpenEnv server that `env` names.
    pub openenv: OpenEnvSettings,
    /// By name, the rewards and environments that have a setting of their own. The others have the defaults.
    pub plugins: BTreeMap<String, PluginSettings>,
    #[serde(skip)]
    pub(crate) native: Native,
}

#[cfg(feature = "train")]
impl Settings {
    /// Whether a run can do without a reward, as it only trains on a file of examples.
    pub(crate) fn is_only_supervised(&self) -> bool {
        self.training.max_steps == 0 && self.sft.as_ref().is_some_and(|sft| sft.data.is_some())
    }

    /// The file of the held-out loss. Without rewards, `eval_data` can mean nothing else.
    pub(crate) fn sft_eval_data(&self) -> Option<&std::path::Path> {
        let has_rewards =
            !self.plugin_paths.is_empty() || !self.native.names().is_empty() || self.environment.env.is_some();
        self.sft.as_ref()?.eval_data.as_deref().or(self.eval.eval_data.as_deref().filter(|_| !has_rewards))
    }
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
            sft: None,
            models: HostModelSettings::default(),
            openenv: OpenEnvSettings::default(),
            plugins: BTreeMap::new(),
            native: Native::default(),
        }
    }
}
