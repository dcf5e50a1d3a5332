//! The settings, and the layers that they come from.

mod choices;
mod device;
mod keys;
mod layers;
mod models;
mod native;
mod openenv;
mod plugin;
mod reporting;
mod rules;
mod settings;
#[cfg(feature = "train")]
mod traps;

use std::fmt;

pub(crate) use self::choices::{
    Aggregation, Dtype, Instructions, LongPrompts, LossType, Optimizer, RatioLevel, RewardScaling, Scheduler,
    TaskFormat,
};
pub(crate) use self::device::{Device, Placement};
pub use self::layers::ConfigBuilder;
use self::layers::Layer;
pub(crate) use self::models::{HostModelSettings, JudgeSettings, MAX_WAITING_GUESTS, MaxTokensField};
pub(crate) use self::openenv::{OpenEnvSettings, Transport};
pub(crate) use self::plugin::{OnFailure, PluginSettings, table_name};
pub(crate) use self::reporting::{HubRepoType, HubStrategy, Tracker};
pub(crate) use self::settings::{
    DatasetSettings, EnvironmentSettings, EvalSettings, HardwareSettings, LossSettings, OptimizerSettings,
    OutputSettings, PolicySettings, SamplingSettings, Settings, TrainingSettings, hub_name,
};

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
