//! What can go wrong, sorted by whose fault it is.

use std::io;
use std::path::{Path, PathBuf};

/// The result of anything that this crate does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message names the cause and, where there is one, the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting, data file, plugin file or model cannot be used as given.
    #[error("{0}")]
    Input(String),
    /// A result could not be written.
    #[error("cannot write {}: {cause}", path.display())]
    #[non_exhaustive]
    Write { path: PathBuf, cause: io::Error },
    /// A plugin's failures ended the run: it kept failing, or its `on_failure` is "stop".
    #[error("{0}")]
    Plugin(String),
    /// The machine, the network or the engine itself failed.
    #[error("{0}")]
    Engine(String),
    /// A [`Stopper`](crate::Stopper) cut the work short. A run saves and ends on this, and does not return it.
    #[error("the run was stopped")]
    Stopped,
}

impl Error {
    /// Whether the caller has to change what they passed. The `engine` command then exits with status 2.
    pub fn is_input(&self) -> bool {
        matches!(self, Self::Input(_))
    }

    /// For `map_err`, on a file that the user named.
    pub(crate) fn reading(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Input(format!("cannot read {}: {cause}", path.display()))
    }

    /// For `map_err`.
    pub(crate) fn writing(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Write { path: path.to_owned(), cause }
    }
}

#[cfg(feature = "train")]
#[doc(hidden)]
impl From<rollout_policy::Error> for Error {
    fn from(error: rollout_policy::Error) -> Self {
        if error.is_input() { Self::Input(error.to_string()) } else { Self::Engine(error.to_string()) }
    }
}
