//! An error's message, with the facts behind it.

use std::fmt;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use super::remedy::Remedy;

/// What an error is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A key is no setting, or a value is refused, alone or with the others.
    Setting,
    /// A file is missing or cannot be opened.
    UnreadableFile,
    /// A data file is malformed, or the tasks cannot be used.
    Data,
    /// A reward or an environment is missing, cannot be loaded, does not suit the tasks, or has failed.
    Plugin,
    /// A model, an adapter or a data set cannot be found or loaded, or the model does not fit the device.
    Model,
    /// A run folder is in use, is damaged, or holds a run that cannot go on as asked.
    RunFolder,
    /// Anything else, such as an argument of a call.
    Other,
}

/// What is wrong, and what would mend it. It displays as its message, and derefs to it.
///
/// ```
/// use rollout_engine::{Config, Error, ErrorKind};
///
/// let Err(Error::Input(diagnostic)) = Config::builder().set("top_p", "2") else { panic!() };
/// assert_eq!(diagnostic.kind(), ErrorKind::Setting);
/// assert_eq!(diagnostic.settings(), ["top_p"]);
/// assert_eq!(diagnostic, "top_p = 2: it must be above 0 and at most 1");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    message: String,
    /// Boxed, so that a `Result` stays small.
    pub(super) details: Box<Details>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Details {
    kind: ErrorKind,
    /// At least one. A settings file may have several.
    faults: Vec<Fault>,
    pub settings: Vec<String>,
    pub path: Option<PathBuf>,
    pub plugin: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Fault {
    problem: String,
    remedies: Vec<Remedy>,
}

impl Diagnostic {
    pub(super) fn new(kind: ErrorKind, problem: String) -> Self {
        let faults = vec![Fault { problem: problem.clone(), remedies: Vec::new() }];
        let details = Details { kind, faults, settings: Vec::new(), path: None, plugin: None };
        Self { message: problem, details: Box::new(details) }
    }

    /// What the error is about. Of several faults, the first decides.
    pub fn kind(&self) -> ErrorKind {
        self.details.kind
    }

    /// The keys at fault, as [`ConfigBuilder::set`](crate::ConfigBuilder::set) takes them, where those are known.
    pub fn settings(&self) -> &[String] {
        &self.details.settings
    }

    /// The file or the run folder at fault, where that is known.
    pub fn path(&self) -> Option<&Path> {
        self.details.path.as_deref()
    }

    /// The name of the reward or environment at fault, where that is known.
    pub fn plugin(&self) -> Option<&str> {
        self.details.plugin.as_deref()
    }

    /// The ways out, any one of which will do. Advice on a value or on a file's content is in the message alone.
    pub fn remedies(&self) -> impl Iterator<Item = &Remedy> {
        self.details.faults.iter().flat_map(|fault| &fault.remedies)
    }

    /// The message.
    pub fn as_str(&self) -> &str {
        &self.message
    }

    /// The message, with each remedy in the words of `phrase`, which may name a program's own flags or buttons.
    pub fn render(&self, phrase: impl Fn(&Remedy) -> String) -> String {
        let line = |Fault { problem, remedies }: &Fault| {
            if remedies.is_empty() {
                return problem.clone();
            }
            format!("{}. {}", problem.trim_end_matches('.'), Remedy::sentence(remedies, &phrase))
        };
        self.details.faults.iter().map(line).collect::<Vec<_>>().join("\n")
    }

    pub(super) fn add_remedies(&mut self, remedies: impl IntoIterator<Item = Remedy>) {
        if let Some(last) = self.details.faults.last_mut() {
            last.remedies.extend(remedies);
        }
        self.message = self.render(Remedy::to_string);
    }

    pub(super) fn prefix(&mut self, context: &str) {
        for fault in &mut self.details.faults {
            fault.problem = format!("{context}: {}", fault.problem);
        }
        self.message = self.render(Remedy::to_string);
    }

    pub(super) fn append(&mut self, other: Self) {
        self.message.extend(["\n", &other.message]);
        self.details.faults.extend(other.details.faults);
        self.details.settings.extend(other.details.settings);
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(formatter)
    }
}

impl std::error::Error for Diagnostic {}

impl Deref for Diagnostic {
    type Target = str;

    fn deref(&self) -> &str {
        &self.message
    }
}

impl AsRef<str> for Diagnostic {
    fn as_ref(&self) -> &str {
        &self.message
    }
}

impl PartialEq<str> for Diagnostic {
    fn eq(&self, message: &str) -> bool {
        self.message == message
    }
}

impl PartialEq<&str> for Diagnostic {
    fn eq(&self, message: &&str) -> bool {
        self.message == *message
    }
}

impl From<String> for Diagnostic {
    fn from(message: String) -> Self {
        Self::new(ErrorKind::Other, message)
    }
}

impl From<&str> for Diagnostic {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

impl From<Diagnostic> for String {
    fn from(diagnostic: Diagnostic) -> Self {
        diagnostic.message
    }
}
