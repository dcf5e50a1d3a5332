use std::fmt;

/// The result of a plugin's call.
pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// Why a call gave no answer. A bad reply is never a failure: give it a low score.
///
/// `?` turns any standard error into a failure of kind [`FailureKind::Plugin`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

/// Whose fault a failure was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// The dataset's row is broken.
    Task,
    /// The plugin's settings are wrong.
    Config,
    /// Something that the plugin depends on is down.
    Unavailable,
    /// The plugin lacks a grant, or a path leaves the granted folder.
    Denied,
    /// The plugin itself went wrong.
    Plugin,
}

impl Failure {
    /// The dataset's row is broken.
    pub fn task(message: impl Into<String>) -> Self {
        Self { kind: FailureKind::Task, message: message.into() }
    }

    /// The plugin's settings are wrong.
    pub fn config(message: impl Into<String>) -> Self {
        Self { kind: FailureKind::Config, message: message.into() }
    }

    /// Something that the plugin depends on is down.
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self { kind: FailureKind::Unavailable, message: message.into() }
    }

    /// The plugin lacks a grant.
    pub fn denied(message: impl Into<String>) -> Self {
        Self { kind: FailureKind::Denied, message: message.into() }
    }

    /// The plugin itself went wrong.
    pub fn plugin(message: impl Into<String>) -> Self {
        Self { kind: FailureKind::Plugin, message: message.into() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

// `Failure` cannot implement `Error` itself: it would overlap with this conversion.
impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::plugin(error.to_string())
    }
}
