//! From plugin arguments to rewards. Nothing here needs the policy.
//!
//! 1. [`Plugins::load`] finds and loads the plugins, each with its [`PluginSettings`].
//! 2. [`Scorer::group`] opens a group for a task. [`PendingGroup::submit`] takes each rollout as it ends and returns
//!    at once, and [`PendingGroup::wait`] gives `outcomes[rollout][plugin]`.
//! 3. [`total_reward`] adds up one rollout's. What a failed call is worth in a run is up to `train::accounting`.
//!
//! [`FileScores`] does all this for a file of completions, and [`RolloutScorer`] for rollouts in memory.
//!
//! Wherever a list has an entry per plugin, it follows [`Plugins::rewards`], and the native rewards come after.

pub(crate) mod completions;
mod error;
mod file_scores;
pub(crate) mod groupwise;
mod loader;
mod native;
mod plugins;
mod range;
mod recorded;
mod rewards;
mod rollout_scorer;
mod scorer;
mod settings;
mod sources;

pub use error::PluginError;
pub use file_scores::{FileScores, ScoredRow};
pub use loader::{Loader, unused_settings};
pub use native::NativeReward;
#[cfg(feature = "train")]
pub(crate) use plugins::columns::columns_of;
pub use plugins::{LoadedPlugin, Plugins};
pub use range::ScoreRange;
pub use rewards::{applies, dropping_failure, is_completions_fault, total_reward};
pub use rollout_sandbox::{
    Failure, FailureKind, Info, JsonObject, LogLine, Message, Outcome, Prompt, Rollout, Score, Split, StopReason, Task,
};
pub use rollout_scorer::{RolloutScorer, ScoredRollout};
pub use scorer::{PendingGroup, Scorer};
pub use settings::{OnFailure, PluginSettings, duration, table_name};
pub use sources::{Source, components_in, read_component, resolve};
