//! Data files, and their rows as tasks.

mod json;
mod parquet;
mod rows;
mod table;
mod text_only;

use std::path::{Path, PathBuf};

use serde_json::Value;

pub(crate) use self::rows::{Row, read_rows, read_rows_with, row_error};
use crate::Result;
use crate::config::Settings;
use crate::scoring::{Message, Plugins, Prompt, Task};

/// The `OWNER/NAME` of `hf:OWNER/NAME`.
pub(crate) fn hub_name(source: &Path) -> Option<&str> {
    source.to_str()?.strip_prefix("hf:")
}

/// The file itself, or the files of a split of a data set on the hub.
#[cfg_attr(not(feature = "train"), allow(unused_variables))]
pub(crate) fn files(source: &Path, settings: &Settings, split: &str) -> Result<Vec<PathBuf>> {
    match hub_name(source) {
        None => Ok(vec![source.to_owned()]),
        #[cfg(feature = "train")]
        Some(name) if settings.task_format == crate::config::TaskFormat::V1 => {
            Ok(rollout_policy::dataset_files_v1(name, settings.data_subset.as_deref(), split)?)
        }
        #[cfg(feature = "train")]
        Some(name) => Ok(rollout_policy::dataset_files(name, settings.data_subset.as_deref(), split)?),
        #[cfg(not(feature = "train"))]
        Some(name) => Err(crate::Error::Input(format!("loading {name:?} from the hub needs the `train` feature"))),
    }
}

/// The columns that are asked for by name, and so are found in any letter case.
pub(crate) fn named_columns<'a>(settings: &'a Settings, plugins: &'a Plugins) -> Vec<&'a str> {
    let others = plugins.iter().flat_map(|plugin| &plugin.info().columns).chain(settings.eval_filter.keys());
    [settings.prompt_column.as_str(), "completion", "level"].into_iter().chain(others.map(String::as_str)).collect()
}

/// A string, number or boolean as a table's cell would have it.
pub(crate) fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Every row of a file. An environment gives its own prompts, so its rows need none.
#[cfg(feature = "train")]
pub(crate) fn read_tasks(path: &Path, settings: &Settings, named: &[&str], needs_prompts: bool) -> Result<Vec<Task>> {
    let prompt_column = settings.prompt_column.as_str();
    let task = |mut row: Row| {
        row.respell(named);
        text_only::refuse_media_columns(&row.columns).map_err(|problem| row.error(path, &problem))?;
        match row.take_prompt(path, prompt_column)? {
            Some(prompt) => Ok(row.into_task(path, prompt)),
            None if !needs_prompts => Ok(row.into_task(path, Prompt::Text(String::new()))),
            None => {
                let columns: Vec<&String> = row.columns.keys().collect();
                let problem = format!(
                    "this row has no {prompt_column:?}. Add it, or set `prompt_column` to one of its columns: {columns:?}"
                );
                Err(row.error(path, &problem))
            }
        }
    };
    read_rows_with(path, needs_prompts.then_some(prompt_column), settings.task_format)?.into_iter().map(task).collect()
}

/// What pandas makes of a chat when it writes CSV.
fn is_python_chat(text: &str) -> bool {
    (text.starts_with("[{'role': ") || text.starts_with("[{'content': ")) && text.ends_with("}]")
}

impl Row {
    /// Removes the prompt from the columns. `None` if the row has none.
    pub(crate) fn take_prompt(&mut self, path: &Path, column: &str) -> Result<Option<Prompt>> {
        let prompt = self.columns.shift_remove(column);
        let bad = |detail: String| {
            let forms = r#"a string, or a list of messages such as [{"role": "user", "content": "..."}]"#;
            self.error(path, &format!("{column:?} must be {forms}{detail}"))
        };
        match prompt {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) if is_python_chat(&text) => {
                Err(bad(", but this list is in Python's notation. Write it with json.dumps".into()))
            }
            Some(Value::String(text)) => Ok(Some(Prompt::Text(text))),
            Some(Value::Array(mut messages)) if !messages.is_empty() => {
                let joined = messages.iter_mut().try_for_each(text_only::join_parts);
                joined.map_err(|problem| self.error(path, &problem))?;
                let messages = serde_json::from_value::<Vec<Message>>(messages.into());
                Ok(Some(Prompt::Chat(messages.map_err(|error| bad(format!(" ({error})")))?)))
            }
            Some(_) => Err(bad(String::new())),
        }
    }

    /// The task's id is `FILE:LINE`, and its data are the columns that are left.
    pub(crate) fn into_task(self, path: &Path, prompt: Prompt) -> Task {
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let item = self.item.map(|item| format!("#{item}")).unwrap_or_default();
        let mut task = Task::new(format!("{file}:{}{item}", self.line), prompt);
        task.level = self.columns.get("level").and_then(as_text);
        task.with_data(self.columns)
    }
}
