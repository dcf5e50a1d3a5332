//! Trains a language model with GRPO, from rewards that are sandboxed WASM components.
//!
//! Make a [`Config`], which may hold Rust closures as rewards too. Then start a `Training` with it, sample with a
//! `RolloutSampler`, or score ready-made completions with a [`RolloutScorer`] or [`FileScores`]. Without the default
//! `train` feature, only scoring is built.
//!
//! The library never prints, exits or starts rayon's global pool, and handles no signal but the faults by which a
//! plugin traps. Its calls block, and may be made inside a tokio runtime.
//!
//! | module | job |
//! |---|---|
//! | `config` | the settings, and the layers that they come from |
//! | `data` | data files, and their rows as tasks |
//! | `scoring`, `builtin` | from plugin arguments to rewards; the plugins that are carried along |
//! | `models` | the embedding, entailment and judge models that plugins may be granted |
//! | `environment` | episodes of a plugin, or of an OpenEnv server |
//! | `hosting` | episodes for players outside the engine |
//! | `openenv` | the client of an OpenEnv server |
//! | `swap` | new versions of plugins, during a run |
//! | `grpo`, `statistics` | the maths, as pure functions |
//! | `train` | the step, and the run around it |
//! | `report` | the page and the plots, from a run folder |
//! | `tracking`, `upload`, `service` | trackers, the hub, and the keys that they take |
//! | `redact`, `retry` | what may not leave the machine; pauses between requests |
//! | `trained` | prompting and exporting what a run has saved |
//! | `authoring` | starting, building, testing and inspecting a plugin |

// Scoring alone leaves most settings, and parts of the data reader, unused.
#![cfg_attr(not(feature = "train"), allow(dead_code, unused_imports))]

mod authoring;
mod builtin;
mod config;
mod data;
mod environment;
mod error;
#[cfg(feature = "train")]
mod grpo;
#[cfg(feature = "train")]
mod hosting;
mod models;
mod openenv;
#[cfg(feature = "train")]
mod redact;
#[cfg(feature = "train")]
mod report;
mod retry;
mod scoring;
#[cfg(feature = "train")]
mod service;
#[cfg(feature = "train")]
mod statistics;
#[cfg(feature = "train")]
mod swap;
mod threads;
#[cfg(feature = "train")]
mod tracking;
#[cfg(feature = "train")]
mod train;
#[cfg(feature = "train")]
mod trained;
#[cfg(feature = "train")]
mod upload;

pub use config::{Config, ConfigBuilder};
pub use error::{Error, Result};
pub use rollout_sandbox::isolate_compiler;
pub use scoring::{Failure, FailureKind, FileScores, LogLine, Outcome, Score, ScoredRow};
pub use scoring::{JsonObject, Message, Prompt, Rollout, RolloutScorer, ScoredRollout, StopReason, Task};
#[cfg(feature = "train")]
pub use train::{sampler::RolloutSampler, samples::Sample};
#[cfg(feature = "train")]
pub use {
    statistics::Estimate,
    swap::{PluginSwap, Swapper},
    train::evaluation::{Evaluation, Scores},
    train::events::{EvaluationReport, Event, StepReport},
    train::handle::{Run, Stopper},
    train::summary::{BeforeAndAfter, HeldOutReward, Summary, TrainingReward},
    train::training::Training,
};

/// What only the `engine` command needs. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use rollout_sandbox::{printable, printable_lines};

    #[cfg(feature = "train")]
    pub use {
        crate::train::{bench::bench, hardware::doctor},
        rollout_policy::{KernelChoice, KernelReport, KernelStatus},
    };

    #[cfg(feature = "train")]
    pub use crate::train::{
        dry_run::dry_run,
        evaluate::{TrainedTasks, evaluate},
        ranks::{Link, Team, follow},
        training::with_team,
    };

    pub mod authoring {
        pub use crate::authoring::*;
    }

    #[cfg(feature = "train")]
    pub mod trained {
        pub use crate::trained::*;
    }

    #[cfg(feature = "train")]
    pub mod report {
        pub use crate::report::{compare, redraw};
    }

    #[cfg(feature = "train")]
    pub mod hosting {
        pub use crate::hosting::*;
    }

    pub fn builtin_component(name: &str) -> Option<&'static [u8]> {
        crate::builtin::component(name)
    }
}
