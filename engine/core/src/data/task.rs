//! From a row to a task. Every command reads its rows here.

use std::path::Path;

use rollout_sandbox::column;
use serde_json::Value;

use super::rows::row::Row;
use super::template::PromptTemplate;
use super::{chat, v1};
use crate::Result;
use crate::config::{DatasetSettings, TaskFormat};
use crate::types::{JsonObject, Message, Prompt, Task, as_text};

/// This column means what it does in TRL. Any other `prompt_column` is raw material.
pub(super) const PROMPT: &str = "prompt";
pub(super) const ANSWER: &str = "answer";

pub(crate) struct TaskReader<'a> {
    settings: &'a DatasetSettings,
    /// Found in any letter case.
    names: Vec<&'a str>,
    template: Option<PromptTemplate>,
}

impl<'a> TaskReader<'a> {
    /// `named` are the columns that plugins and settings ask for.
    pub fn new(settings: &'a DatasetSettings, named: &[&'a str]) -> Result<Self> {
        let mut names = [&[settings.prompt_column.as_str(), "completion", "level"], named].concat();
        if settings.task_format != TaskFormat::V1 {
            let outer: Vec<&str> = names.iter().filter_map(|name| Some(name.split_once('.')?.0)).collect();
            names.extend(outer);
            names.push(chat::TOOLS);
        }
        Ok(Self {
            settings,
            names,
            template: settings.prompt_template.as_deref().map(PromptTemplate::new).transpose()?,
        })
    }

    /// Gives the row's columns the letter case in which they are asked for.
    pub fn match_case(&self, row: &mut Row) {
        row.match_case(&self.names);
    }

    /// `prompt_template` around this text, if it takes just one.
    #[cfg(feature = "train")]
    pub fn fill_template(&self, text: &str) -> Option<String> {
        self.template.as_ref()?.fill(text)
    }

    /// `FILE:LINE`.
    pub fn id(row: &Row, path: &Path) -> String {
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let item = row.item.map(|item| format!("#{item}")).unwrap_or_default();
        format!("{file}:{}{item}", row.line)
    }

    /// The task's prompt is empty if the row has none.
    pub fn task(&self, mut row: Row, path: &Path) -> Result<Task> {
        self.match_case(&mut row);
        let id = Self::id(&row, path);
        let columns = std::mem::take(&mut row.columns);
        self.task_of_columns(id, columns).map_err(|problem| row.error(path, &problem))
    }

    pub fn task_of_columns(&self, id: String, mut columns: JsonObject) -> Result<Task, String> {
        let mut task = Task::new(id, Prompt::Text(String::new()));
        let prompt = match self.settings.task_format {
            TaskFormat::V1 => v1::take_prompt(&mut columns, &self.settings.prompt_column)?,
            TaskFormat::V2 => self.prompt(&mut columns)?,
        };
        if let Some(prompt) = prompt {
            task.prompt = prompt;
        }
        if self.settings.task_format != TaskFormat::V1
            && let Ok(Some(tools)) = chat::tools(&columns)
        {
            task.extra.insert(chat::TOOLS.into(), tools.into());
        }
        task.level = columns.get("level").and_then(as_text);
        Ok(task.with_data(columns))
    }

    fn prompt(&self, columns: &mut JsonObject) -> Result<Option<Prompt>, String> {
        if let Some(template) = &self.template {
            return self.text_prompt(template.render(columns)?).map(Some);
        }
        let name = self.settings.prompt_column.as_str();
        let messages = match column(columns, name).cloned() {
            None | Some(Value::Null) => return Ok(None),
            Some(Value::String(text)) if chat::is_in_python_notation(&text) => {
                return Err(chat::not_a_prompt(name, chat::PYTHON_NOTATION));
            }
            Some(Value::String(text)) => match (name != PROMPT).then(|| chat::from_json_text(&text)).flatten() {
                Some(messages) => messages,
                None => return self.text_prompt(text).map(Some),
            },
            Some(Value::Array(messages)) if !messages.is_empty() => messages,
            Some(_) => return Err(chat::not_a_prompt(name, "")),
        };
        let mut messages =
            chat::messages(messages).map_err(|cause| chat::not_a_prompt(name, &format!(" ({cause})")))?;
        if name != PROMPT {
            set_answer_aside(&mut messages, columns)?;
        }
        Ok(Some(Prompt::Chat(messages)))
    }

    fn text_prompt(&self, text: String) -> Result<Prompt, String> {
        let DatasetSettings { apply_chat_template, system_prompt, .. } = self.settings;
        if *apply_chat_template == Some(false) && system_prompt.is_some() {
            return Err("`system_prompt` needs the chat template, but `apply_chat_template` is false. Unset one".into());
        }
        // An empty prompt stays recognisable as one.
        if apply_chat_template.unwrap_or(self.settings.has_raw_prompts()) && !text.is_empty() {
            return Ok(Prompt::Chat(vec![Message::new("user", text)]));
        }
        Ok(Prompt::Text(text))
    }
}

/// Takes the assistant's closing messages off a whole conversation. The last is the `answer`, if the row has none.
fn set_answer_aside(messages: &mut Vec<Message>, columns: &mut JsonObject) -> Result<(), String> {
    let asked = messages.iter().rposition(|message| message.role != "assistant").map_or(0, |last| last + 1);
    let Some(answer) = messages.split_off(asked).pop() else { return Ok(()) };
    if messages.is_empty() {
        return Err("this chat has only the assistant's messages, so nothing is left to ask".into());
    }
    if columns.get(ANSWER).is_none_or(Value::is_null) && !answer.content.is_empty() {
        columns.insert(ANSWER.into(), answer.content.into());
    }
    Ok(())
}
