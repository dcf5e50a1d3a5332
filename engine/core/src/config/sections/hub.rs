//! Where a run is uploaded.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::units::duration;

/// Uploads to the Hugging Face hub.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct HubSettings {
    /// Uploads the finished run, and waits for that.
    pub push_to_hub: bool,
    /// The repository, as `OWNER/NAME`, or `NAME` under the token's user.
    pub hub_model_id: Option<String>,
    /// Creates the repository private, and refuses one that is public.
    pub hub_private_repo: bool,
    /// Leaves plugins' `config`, absolute paths, warnings and samples out of the upload.
    pub hub_redact: bool,
    /// The kind of repository.
    pub hub_repo_type: HubRepoType,
    /// The folder in the repository. Unset: its root.
    pub hub_subfolder: Option<String>,
    /// Whether checkpoints are uploaded too, each with the optimiser's state.
    pub hub_strategy: HubStrategy,
    /// An upload is given up when nothing has moved for this long.
    #[serde(with = "duration")]
    pub hub_timeout: Duration,
}

impl Default for HubSettings {
    fn default() -> Self {
        Self {
            push_to_hub: false,
            hub_model_id: None,
            hub_private_repo: true,
            hub_redact: true,
            hub_repo_type: HubRepoType::Model,
            hub_subfolder: None,
            hub_strategy: HubStrategy::End,
            hub_timeout: Duration::from_secs(300),
        }
    }
}

/// A kind of repository on the hub.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HubRepoType {
    Model,
    Dataset,
    Space,
}

/// What is uploaded: the finished run alone, its latest checkpoint too, or every checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HubStrategy {
    End,
    Checkpoint,
    AllCheckpoints,
}
