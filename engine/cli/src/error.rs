//! How a command's failure is shown, and its exit status.

use std::io;
use std::path::Path;

use rollout_engine::printable;

use crate::output::report;
use crate::remedies;
use crate::signals::Stopped;

/// A fault in what the user asked of the command itself.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

impl UsageError {
    /// For `map_err`, on a file that the user named.
    pub fn reading(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self(format!("cannot read {}: {cause}", path.display()))
    }
}

/// Returns the exit status.
pub fn report_failure(error: &anyhow::Error) -> u8 {
    if let Some(stopped) = error.downcast_ref::<Stopped>() {
        report(&stopped.to_string());
        return stopped.exit_status;
    }
    let lines: Vec<String> = remedies::describe(error).lines().map(printable).collect();
    report(&format!("error: {}", lines.join("\n")));
    let is_input = error.is::<UsageError>() || error.downcast_ref().is_some_and(rollout_engine::Error::is_input);
    if is_input { 2 } else { 1 }
}
