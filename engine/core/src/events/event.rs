//! What a run tells its subscribers.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::reports::{EvaluationReport, HeldOutLoss, StepReport};
use super::swap::PluginSwap;
use crate::Remedy;
use crate::types::LogLine;

/// Something that happened in a run. Text in an event may quote a plugin or a data file.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// What the run chose or did.
    Note(&'a str),
    /// Something is amiss, and the run goes on.
    Warning(&'a str),
    /// What the user can do about the note or the warnings just before.
    Remedies(&'a [Remedy]),
    /// The model's weights are being fetched.
    #[non_exhaustive]
    Downloading {
        bytes: u64,
        total_bytes: u64,
    },
    /// An evaluation begins.
    #[non_exhaustive]
    Evaluating {
        tasks: usize,
    },
    Evaluated(&'a EvaluationReport),
    /// The loss on the held-out supervised examples was measured.
    LossEvaluated(&'a HeldOutLoss),
    /// The steps begin.
    #[non_exhaustive]
    Training {
        /// With the supervised ones.
        max_steps: u64,
        /// How many of the first are supervised.
        sft_steps: u64,
        /// Above 0 in a run that was resumed.
        steps_done: u64,
    },
    Stepped(&'a StepReport),
    /// A plugin changed, between two steps. A version that was refused is a [`Event::Warning`].
    Swapped(&'a PluginSwap),
    /// A plugin wrote to its log. The lines of a step or an evaluation come just before its report.
    #[non_exhaustive]
    Logged {
        plugin: &'a str,
        line: &'a LogLine,
    },
    /// A new checkpoint is whole on the disk.
    #[non_exhaustive]
    CheckpointSaved {
        step: u64,
        path: &'a Path,
    },
    /// `summary.json` is up to date.
    SummarySaved,
    /// The run has saved all that it will. Only the trackers' last figures and the upload follow.
    #[non_exhaustive]
    Ended {
        status: RunStatus,
    },
}

/// How a run stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunStatus {
    Running,
    /// It was stopped before its end, and can be resumed.
    Stopped,
    Finished,
    Failed,
}
