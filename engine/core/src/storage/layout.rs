//! The names in a run folder.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::config::PolicySettings;

pub(crate) const CONFIG: &str = "config.toml";
pub(crate) const METRICS: &str = "metrics.jsonl";
pub(crate) const SAMPLES: &str = "samples.jsonl";
pub(crate) const SUMMARY: &str = "summary.json";
pub(crate) const ADAPTER: &str = "adapter";
pub(crate) const MODEL: &str = "model";
pub(crate) const PLUGINS: &str = "plugins";
pub(crate) const INPUTS: &str = "run-inputs.json";

pub(crate) const CHECKPOINTS: &str = "checkpoints";
pub(crate) const OPTIMIZER: &str = "optimizer.safetensors";
pub(crate) const BEFORE: &str = "before.json";
pub(crate) const AFTER_SFT: &str = "after_sft.json";
pub(crate) const STATE: &str = "state.json";
/// The state's name while its checkpoint is being deleted, so that half of one is never taken for a damaged one.
pub(crate) const DISCARDED: &str = ".being-deleted";

pub(crate) const ADAPTER_WEIGHTS: &str = "adapter_model.safetensors";
pub(crate) const SHARD_INDEX: &str = "model.safetensors.index.json";

/// How every `config.toml` of a run begins.
pub(crate) const CONFIG_HEADER: &str = "# Every setting of this run, as resolved.";

/// The folder that the trained weights go in.
pub(crate) fn result_name(settings: &PolicySettings) -> &'static str {
    if settings.use_peft { ADAPTER } else { MODEL }
}

/// Where a version of a plugin is: as a component, and as a Python file.
pub(crate) fn plugin_files(run: &Path, sha256: &str) -> [PathBuf; 2] {
    ["wasm", "py"].map(|extension| run.join(PLUGINS).join(format!("{sha256}.{extension}")))
}

/// `path` is an adapter, a folder with one in `adapter`, such as a run's, or a name on the hub.
pub(crate) fn adapter_folder(path: &Path) -> Result<PathBuf> {
    Ok(rollout_policy::locate_adapter(path)?)
}
