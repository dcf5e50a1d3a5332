use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{Failure, Message, Result};

/// One row of a dataset.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Task {
    pub id: String,
    pub prompt: Prompt,
    /// How hard the task is, in the dataset's own terms.
    pub level: Option<String>,
    pub(crate) columns: Map<String, Value>,
}

/// What the model is shown. A string converts to `Text`, and a `Vec<Message>` to `Chat`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Prompt {
    /// Goes to the model as it is.
    Text(String),
    /// Goes through the model's chat template.
    Chat(Vec<Message>),
}

/// A part of a plugin's own dataset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Split {
    Train,
    /// Held out from training.
    Eval,
}

impl Task {
    /// A task with no columns.
    pub fn new(id: impl Into<String>, prompt: impl Into<Prompt>) -> Self {
        Self { id: id.into(), prompt: prompt.into(), level: None, columns: Map::new() }
    }

    /// Sets a column, which rewards can read and the model never sees.
    #[must_use]
    pub fn with_column(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.columns.insert(name.into(), value.into());
        self
    }

    /// Sets the level.
    #[must_use]
    pub fn with_level(mut self, level: impl Into<String>) -> Self {
        self.level = Some(level.into());
        self
    }

    /// Reads a column. One that is missing or null is `None`, and one of another type is the task's failure.
    pub fn column<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let value = self.columns.get(name).filter(|value| !value.is_null());
        value.map(T::deserialize).transpose().map_err(|error| Failure::task(format!("column `{name}`: {error}")))
    }
}

impl Prompt {
    /// The text, or a chat's last message from the user. It is empty if there is none.
    pub fn request(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Chat(chat) => chat.iter().rfind(|message| message.role == "user").map_or("", |last| &last.content),
        }
    }
}

impl From<&str> for Prompt {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Prompt {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<Vec<Message>> for Prompt {
    fn from(messages: Vec<Message>) -> Self {
        Self::Chat(messages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::FailureKind;

    #[test]
    fn a_column_is_typed_absent_or_the_fault_of_the_task() {
        let task = Task::new("1", "").with_column("sizes", vec![1, 2]).with_column("blank", Value::Null);
        assert_eq!(task.column::<Vec<u8>>("sizes"), Ok(Some(vec![1, 2])));
        assert_eq!(task.column::<String>("blank"), Ok(None));
        assert_eq!(task.column::<String>("missing"), Ok(None));
        let failure = task.column::<String>("sizes").unwrap_err();
        assert_eq!(failure.kind, FailureKind::Task);
        assert!(failure.message.contains("`sizes`") && failure.message.contains("expected a string"), "{failure}");
    }
}
