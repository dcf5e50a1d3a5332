//! The sections of the settings, each with its defaults and its enums.

pub(super) mod dataset;
pub(super) mod environment;
pub(super) mod eval;
pub(super) mod hardware;
pub(super) mod hub;
pub(super) mod loss;
pub(super) mod models;
pub(super) mod openenv;
pub(super) mod optimizer;
pub(super) mod output;
pub(super) mod plugin;
pub(crate) mod policy;
pub(super) mod sampling;
pub(super) mod sft;
pub(super) mod tracking;
pub(super) mod training;

pub use self::dataset::{DatasetSettings, LongPrompts};
pub use self::environment::EnvironmentSettings;
pub use self::eval::EvalSettings;
pub use self::hardware::{Device, HardwareSettings, Instructions};
pub use self::hub::{HubRepoType, HubSettings, HubStrategy};
pub use self::loss::{Aggregation, LossSettings, LossType, RatioLevel, RewardScaling};
pub use self::models::{HostModelSettings, JudgeSettings, MaxTokensField};
pub use self::openenv::{OpenEnvSettings, Transport};
pub use self::optimizer::{Optimizer, OptimizerSettings, Scheduler};
pub use self::output::OutputSettings;
pub use self::plugin::{OnFailure, PluginSettings};
pub use self::policy::{Dtype, PolicySettings};
pub use self::sampling::SamplingSettings;
pub use self::sft::SftSettings;
pub use self::tracking::{Tracker, TrackingSettings};
pub use self::training::TrainingSettings;
