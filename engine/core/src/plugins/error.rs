//! Why a plugin cannot be used.

use crate::types::{Failure, FailureKind};
use crate::{Error, Remedy};

/// Why plugins could not be loaded, or could not give their tasks.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PluginError {
    /// The plugin arguments or settings are wrong.
    #[error("{0}")]
    Usage(String),
    #[error("no plugin was given. {choices}")]
    NoneGiven { choices: String },
    /// A file is no plugin, or the plugin refused to start.
    #[error("cannot load the plugin {origin}: {reason}")]
    #[non_exhaustive]
    Load { origin: String, reason: String },
    /// A plugin failed to count or give its own tasks.
    #[error("the plugin `{plugin}` failed to give {what}: {failure}")]
    #[non_exhaustive]
    Tasks { plugin: String, what: String, failure: Failure },
    /// This machine cannot run plugins.
    #[error("cannot start the plugin sandbox: {0}")]
    Host(String),
}

impl PluginError {
    /// Whether the fault lies in what the user gave: arguments, settings or plugins.
    pub fn is_input(&self) -> bool {
        match self {
            Self::Tasks { failure, .. } => !matches!(failure.kind, FailureKind::Timeout | FailureKind::Unavailable),
            other => !matches!(other, Self::Host(_)),
        }
    }
}

#[doc(hidden)]
impl From<PluginError> for Error {
    fn from(error: PluginError) -> Self {
        if !error.is_input() {
            return Self::Engine(error.to_string());
        }
        let refusal = Self::bad_plugin(error.to_string());
        match error {
            PluginError::NoneGiven { .. } => refusal.with_setting("plugin_paths").with_remedies([Remedy::AddPlugin]),
            PluginError::Tasks { plugin, .. } => refusal.with_plugin(&plugin),
            _ => refusal,
        }
    }
}
