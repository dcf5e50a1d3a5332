//! What each tracker implements, and what it is told of the run.

use std::path::Path;
use std::time::Duration;

use serde_json::{Map, Value};

use super::entry::{Entry, Position};
use crate::config::Settings;
use crate::events::RunStatus;
use crate::http::redact::redact_fields;
use crate::http::retry::RetryableError;

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// A call that fails is made again, so it must be safe to repeat.
pub(super) trait TrackerBackend: Send {
    /// Returns the position up to which nothing should be sent.
    fn open(&mut self) -> Result<Option<Position>, RetryableError>;

    fn send(&mut self, entries: &[Entry]) -> Result<(), RetryableError>;

    /// The least time from one call's end to the next call.
    fn interval(&self) -> Duration {
        Duration::ZERO
    }

    /// Where the run can be seen, once it is open.
    fn address(&self) -> Option<String> {
        None
    }

    fn heartbeat(&mut self) {}

    fn close(&mut self, _status: RunStatus) -> Result<(), RetryableError> {
        Ok(())
    }
}

/// A run as the trackers know it.
#[derive(Clone)]
pub(super) struct TrackedRun {
    pub id: String,
    pub name: String,
    pub project: String,
    pub config: Map<String, Value>,
}

impl TrackedRun {
    pub fn new(settings: &Settings, folder: &Path, id: &str) -> Self {
        let folder_name = || folder.file_name().map_or_else(|| id.to_owned(), |name| name.to_string_lossy().into());
        let mut config =
            serde_json::to_value(settings).and_then(serde_json::from_value::<Map<_, _>>).unwrap_or_default();
        // The tables hold headers and plugins' own settings, which may be private.
        config.retain(|_, value| !value.is_object() && !value.is_null());
        redact_fields(&mut config);
        let name = settings.tracking.run_name.clone().unwrap_or_else(folder_name);
        Self { id: id.to_owned(), name, project: settings.tracking.project.clone(), config }
    }
}
