//! Trains a language model with GRPO, from rewards that are sandboxed WASM components. Supervised steps may come first.
//!
//! Start with a [`Config`]. Beside plugins, it may hold rewards and environments in plain Rust: a closure, a
//! [`Reward`], a [`GroupwiseReward`] or an [`Environment`].
//!
//! | to | use |
//! |---|---|
//! | train | `Training` |
//! | sample and score, without training | `RolloutSampler` |
//! | score ready-made completions | [`RolloutScorer`], [`FileScores`] |
//! | score for another trainer, with hot swap | `StreamScorer` |
//! | use what a run has trained | `Evaluator`, `Generation`, `Export` |
//!
//! The default `train` feature builds all of this. Without it, only scoring is built, and three features add to that:
//! `builtin-plugins` (those beside `builtin:answer`), `parquet` (Parquet files) and `http` (the LLM judge).
//!
//! The library never prints, exits or starts rayon's global pool, and handles no signal but the faults by which a
//! plugin traps. Its calls block, and may be made inside a tokio runtime.
//!
//! `docs/architecture.md` lists the modules. They are floors: each imports only those before it.

#[cfg(feature = "train")]
mod algo;
mod config;
mod data;
#[cfg(feature = "train")]
mod distributed;
mod env;
mod error;
#[cfg(feature = "train")]
mod eval;
mod events;
#[cfg(feature = "train")]
mod hardware;
#[cfg(feature = "train")]
mod hosting;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "train")]
mod model;
#[cfg(feature = "train")]
mod monitor;
mod plugins;
#[cfg(feature = "train")]
mod report;
mod reward;
#[cfg(feature = "train")]
mod rng;
#[cfg(feature = "train")]
mod rollout;
#[cfg(feature = "train")]
mod run;
#[cfg(feature = "train")]
mod setup;
#[cfg(feature = "train")]
mod stats;
#[cfg(feature = "train")]
mod storage;
#[cfg(feature = "train")]
mod tasks;
#[cfg(feature = "train")]
mod threads;
#[cfg(feature = "train")]
mod tracking;
#[cfg(feature = "train")]
mod train;
mod types;
#[cfg(feature = "train")]
mod upload;

pub use config::{Config, ConfigBuilder};
pub use error::{Diagnostic, Error, ErrorKind, Remedy, Result};
pub use reward::file_scores::{FileScores, ScoredRow};
pub use reward::rollout_scorer::{RolloutScorer, ScoredRollout};
pub use rollout_sandbox::{isolate_compiler, printable, printable_lines};
pub use types::{Ending, Environment, GroupwiseReward, Opening, Reward, Turn};
pub use types::{
    Failure, FailureKind, JsonObject, LogLine, Message, Outcome, Prompt, Rollout, Score, StopReason, Task,
};
#[cfg(feature = "train")]
pub use {
    distributed::{communicator::Communicator, process_group::ProcessGroup},
    eval::sampler::RolloutSampler,
    events::{Evaluation, EvaluationReport, Event, HeldOutLoss, PluginSwap, RunStatus, Scores, StepReport, Stopper},
    plugins::swap::Swapper,
    run::{dry_run::TrivialReply, handle::Run, training::Training},
    stats::Estimate,
    storage::summary::{BeforeAndAfter, HeldOutReward, SftSummary, Summary, TrainingReward},
    train::follower::follow,
    types::Sample,
};

/// The settings as typed values: [`Config::settings`] reads them, and [`ConfigBuilder::with`] sets them.
pub mod settings {
    pub use crate::config::sections::*;
    pub use crate::config::{Setter, Settings};
    pub use crate::types::ScoreRange;
}

// Using a model without training it.
#[cfg(feature = "train")]
pub use {
    eval::evaluate::{Evaluator, TrainedTasks},
    eval::generate::{Completion, Decoding, Generation, PromptFormat},
    model::export::{Export, ExportReport},
    rollout_policy::RetainedUpdate,
};

// Plugins and environments outside a run.
pub use env::episode::{Action, EpisodeResult, Observation, run_episode};
#[cfg(feature = "train")]
pub use hosting::{
    cases::Case,
    episode::{EpisodeState, HostedEpisode, ResetOptions, StepResult},
    host::EnvironmentHost,
    plugin::{Plugin, PluginOutline},
    stream::{ScoreRequest, StreamScorer, StreamedRow},
};
pub use plugins::builtin::component as builtin_plugin;
pub use types::{Info as PluginInfo, Split};

// Looking at runs and at the machine.
#[cfg(feature = "train")]
pub use {
    hardware::{DeviceReport, KernelCheck, KernelStatus, check_device},
    report::{compare as compare_runs, redraw as redraw_report},
    train::bench::{Benchmark, BenchmarkReport, RandomPrompts},
};
