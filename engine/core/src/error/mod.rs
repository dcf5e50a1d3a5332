//! What can go wrong, sorted by whose fault it is.

mod diagnostic;
mod remedy;

use std::io;
use std::path::{Path, PathBuf};

pub use self::diagnostic::{Diagnostic, ErrorKind};
pub use self::remedy::Remedy;

/// The result of anything that this crate does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message names the cause and, where there is one, the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting, data file, plugin file or model cannot be used as given.
    #[error("{0}")]
    Input(Diagnostic),
    /// A result could not be written.
    #[error("cannot write {}: {cause}", path.display())]
    #[non_exhaustive]
    Write { path: PathBuf, cause: io::Error },
    /// A plugin's failures ended the run: it kept failing, or its `on_failure` is "stop".
    #[error("{0}")]
    Plugin(Diagnostic),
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

    /// What is wrong and what would mend it, for an [`Input`](Self::Input) or a [`Plugin`](Self::Plugin) error.
    pub fn diagnostic(&self) -> Option<&Diagnostic> {
        match self {
            Self::Input(diagnostic) | Self::Plugin(diagnostic) => Some(diagnostic),
            _ => None,
        }
    }

    pub(crate) fn bad_setting(problem: String) -> Self {
        Self::Input(Diagnostic::new(ErrorKind::Setting, problem))
    }

    pub(crate) fn bad_data(problem: String) -> Self {
        Self::Input(Diagnostic::new(ErrorKind::Data, problem))
    }

    pub(crate) fn bad_plugin(problem: String) -> Self {
        Self::Input(Diagnostic::new(ErrorKind::Plugin, problem))
    }

    #[cfg(feature = "train")]
    pub(crate) fn bad_model(problem: String) -> Self {
        Self::Input(Diagnostic::new(ErrorKind::Model, problem))
    }

    #[cfg(feature = "train")]
    pub(crate) fn bad_run_folder(problem: String) -> Self {
        Self::Input(Diagnostic::new(ErrorKind::RunFolder, problem))
    }

    #[cfg(feature = "train")]
    pub(crate) fn bad_input(problem: String) -> Self {
        Self::Input(Diagnostic::new(ErrorKind::Other, problem))
    }

    #[cfg(feature = "train")]
    pub(crate) fn plugin_failed(problem: String) -> Self {
        Self::Plugin(Diagnostic::new(ErrorKind::Plugin, problem))
    }

    /// For `map_err`, on a file that the user named.
    pub(crate) fn reading(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| {
            let problem = format!("cannot read {}: {cause}", path.display());
            Self::Input(Diagnostic::new(ErrorKind::UnreadableFile, problem)).with_path(path)
        }
    }

    /// For `map_err`.
    #[cfg(feature = "train")]
    pub(crate) fn writing(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Write { path: path.to_owned(), cause }
    }

    /// Fails if there are any `errors`, with a line for each.
    pub(crate) fn refuse_any(errors: Vec<Self>) -> Result<()> {
        let mut errors = errors.into_iter();
        let Some(mut all) = errors.next() else { return Ok(()) };
        for error in errors {
            let Self::Input(next) = error else { return Err(error) };
            all = all.amend(|diagnostic| diagnostic.append(next));
        }
        Err(all)
    }

    pub(crate) fn with_setting(self, key: &str) -> Self {
        self.with_settings([key])
    }

    pub(crate) fn with_settings(self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.amend(|diagnostic| diagnostic.details.settings.extend(keys.into_iter().map(Into::into)))
    }

    pub(crate) fn with_path(self, path: impl Into<PathBuf>) -> Self {
        self.amend(|diagnostic| diagnostic.details.path = Some(path.into()))
    }

    pub(crate) fn with_plugin(self, name: &str) -> Self {
        self.amend(|diagnostic| diagnostic.details.plugin = Some(name.to_owned()))
    }

    /// The message goes on with them, so it must not give the same advice itself.
    pub(crate) fn with_remedies(self, remedies: impl IntoIterator<Item = Remedy>) -> Self {
        self.amend(|diagnostic| diagnostic.add_remedies(remedies))
    }

    /// Puts `context` and a colon before the message.
    pub(crate) fn context(self, context: &str) -> Self {
        match self {
            Self::Engine(message) => Self::Engine(format!("{context}: {message}")),
            other => other.amend(|diagnostic| diagnostic.prefix(context)),
        }
    }

    fn amend(mut self, change: impl FnOnce(&mut Diagnostic)) -> Self {
        if let Self::Input(diagnostic) | Self::Plugin(diagnostic) = &mut self {
            change(diagnostic);
        }
        self
    }
}

#[cfg(feature = "train")]
#[doc(hidden)]
impl From<rollout_policy::Error> for Error {
    fn from(error: rollout_policy::Error) -> Self {
        match &error {
            rollout_policy::Error::AdapterNotFound { adapter } => {
                Self::bad_model(format!("{error}. It may also be a whole model"))
                    .with_setting("adapter")
                    .with_remedies([Remedy::UseAsModel { model: adapter.into() }])
            }
            rollout_policy::Error::ModelNotFound { model, .. } => Self::bad_model(error.to_string()).with_path(model),
            _ if error.is_input() => Self::bad_model(error.to_string()),
            _ => Self::Engine(error.to_string()),
        }
    }
}
