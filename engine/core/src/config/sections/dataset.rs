//! The training tasks.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Where the tasks come from, and how a row becomes a prompt.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DatasetSettings {
    /// A file of tasks, or `hf:OWNER/NAME`. Its rows are held in memory.
    pub data: Option<PathBuf>,
    /// The subset of a data set on the hub. Unset: its default one.
    pub data_subset: Option<String>,
    /// The split of a data set on the hub to train on.
    pub data_split: String,
    /// The column that holds the prompt. Dots reach into a nested one.
    pub prompt_column: String,
    /// Jinja over a row's columns. The result is the user's message.
    pub prompt_template: Option<String>,
    /// Whether a string is the user's message. Unset: it is, unless its column is `prompt` or the model has no
    /// template.
    pub apply_chat_template: Option<bool>,
    /// The most tokens in a prompt, each of which takes room in the KV cache. Unset: what the model's context leaves.
    pub max_prompt_length: Option<usize>,
    /// What happens to a prompt that is longer than that.
    pub long_prompts: LongPrompts,
    /// A system message for each prompt that has none. Its tokens count towards the prompt's.
    pub system_prompt: Option<String>,
    /// The plugins whose tasks are used when there is no `data`. Empty means all that bring some.
    pub tasks: Vec<String>,
    #[serde(skip)]
    pub(crate) task_format: TaskFormat,
}

impl Default for DatasetSettings {
    fn default() -> Self {
        Self {
            data: None,
            data_subset: None,
            data_split: "train".into(),
            prompt_column: "prompt".into(),
            prompt_template: None,
            apply_chat_template: None,
            max_prompt_length: None,
            long_prompts: LongPrompts::Error,
            system_prompt: None,
            tasks: Vec::new(),
            task_format: TaskFormat::default(),
        }
    }
}

/// What happens to a prompt that is too long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LongPrompts {
    Error,
    Drop,
    Truncate,
}

/// The rules by which rows become prompts and are held out. A run keeps those that it began with, and their defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TaskFormat {
    /// Of runs that began in run folder format 1.
    V1,
    #[default]
    V2,
}

/// The `OWNER/NAME` of a data source that is written `hf:OWNER/NAME`.
pub(crate) fn hub_name(source: &Path) -> Option<&str> {
    source.to_str()?.strip_prefix("hf:")
}
