//! What a run writes and shows.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The run folder, and the completions that are shown.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct OutputSettings {
    /// The run folder. A run that is already in it is resumed.
    pub output_dir: PathBuf,
    /// Writes a checkpoint, with the optimiser's state, after every so many steps. 0 leaves those at a stop and at the
    /// end.
    pub save_steps: u64,
    /// How many of the last checkpoints stay on the disk, besides the best.
    pub save_total_limit: usize,
    /// Shows a few completions during a run, and sends them to the trackers.
    pub log_completions: bool,
    /// They are shown at step 1, and then every this many steps.
    pub log_completions_steps: u64,
    /// How many are shown each time.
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
