//! From a row to a supervised example: a whole chat, or a prompt with its completion.

use std::path::Path;

use rollout_sandbox::column;
use serde_json::{Value, json};

use super::rows::for_each_row;
use super::rows::row::Row;
use super::task::{ANSWER, PROMPT, TaskReader};
use super::{chat, files, text_only};
use crate::Result;
use crate::config::{DatasetSettings, SftSettings, TaskFormat};
use crate::types::{JsonObject, Message, Prompt, Task, as_text};

/// Where data sets keep a whole chat.
const CHAT_COLUMNS: [&str; 3] = ["messages", "conversations", "conversation"];
/// ShareGPT files may keep the system message in a column of its own.
const SYSTEM: &str = "system";

pub(crate) struct Example {
    /// As GRPO would be given it: the prompt is all that comes before the last reply, which is the `answer`.
    pub task: Task,
    /// What comes before the first reply that is trained on.
    pub opening: Prompt,
    /// All that follows. The assistant's messages carry the loss. Empty if the row has no reply.
    pub messages: Vec<Message>,
}

/// What is wanted of a file's rows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Replies {
    Required,
    /// The rows serve as tasks.
    Optional,
}

/// Reads the files of `[sft]`.
pub(crate) struct ExampleReader<'a> {
    pub dataset: &'a DatasetSettings,
    pub sft: &'a SftSettings,
    /// The columns that plugins and settings ask for.
    pub named: &'a [&'a str],
}

impl ExampleReader<'_> {
    /// Gives `sink` each row of `source`, which is a file or a data set on the hub.
    pub fn read(
        &self,
        source: &Path,
        split: &str,
        replies: Replies,
        sink: &mut dyn FnMut(Example) -> Result<()>,
    ) -> Result<()> {
        let completion = self.sft.completion_column.as_str();
        let named = [self.named, &CHAT_COLUMNS, &[PROMPT, completion]].concat();
        let of_column = |name: &str| DatasetSettings {
            prompt_column: name.to_owned(),
            prompt_template: None,
            ..self.dataset.clone()
        };
        let chat_columns = CHAT_COLUMNS.iter().copied().chain([self.dataset.prompt_column.as_str()]);
        let chat_settings = Vec::from_iter(chat_columns.map(of_column));
        let plain = of_column(PROMPT);
        let readers = RowReaders {
            completion,
            replies,
            own: TaskReader::new(self.dataset, &named)?,
            plain: TaskReader::new(&plain, &named)?,
            chats: chat_settings
                .iter()
                .map(|settings| Ok((settings.prompt_column.as_str(), TaskReader::new(settings, &named)?)))
                .collect::<Result<_>>()?,
        };
        let on_hub = DatasetSettings { data_subset: self.sft.data_subset.clone(), ..self.dataset.clone() };
        for file in files(source, &on_hub, split)? {
            for_each_row(&file, None, TaskFormat::V2, &mut |row| sink(readers.example(row, &file)?))?;
        }
        Ok(())
    }
}

struct RowReaders<'a> {
    completion: &'a str,
    replies: Replies,
    /// By `prompt_column` or `prompt_template`.
    own: TaskReader<'a>,
    /// By the column `prompt`, since those two may be meant for the file of GRPO's tasks.
    plain: TaskReader<'a>,
    chats: Vec<(&'a str, TaskReader<'a>)>,
}

impl RowReaders<'_> {
    fn example(&self, mut row: Row, path: &Path) -> Result<Example> {
        self.own.match_case(&mut row);
        let id = TaskReader::id(&row, path);
        let mut columns = std::mem::take(&mut row.columns);
        upgrade_function_calls(&mut columns);
        let mut example = self.example_of_columns(id, columns).map_err(|problem| row.error(path, &problem))?;
        for prompt in [&mut example.task.prompt, &mut example.opening] {
            if let Prompt::Chat(messages) = prompt {
                messages.iter_mut().for_each(parse_arguments);
            }
        }
        example.messages.iter_mut().for_each(parse_arguments);
        Ok(example)
    }

    fn example_of_columns(&self, id: String, columns: JsonObject) -> Result<Example, String> {
        text_only::refuse_media_columns(&columns)?;
        chat::tools(&columns)?;
        let completion = column(&columns, self.completion).cloned();
        if let Some(completion) = completion.as_ref().filter(|value| !value.is_null())
            && let Some(task) = self.prompted_task(&id, &columns)?
        {
            return with_completion(task, completion, self.completion);
        }
        for (name, reader) in &self.chats {
            if let Some(messages) = whole_chat(&columns, name)? {
                return Ok(of_chat(reader.task_of_columns(id, columns)?, messages));
            }
        }
        // A file may have a few rows with an empty cell.
        let has_empty_cell = completion.is_some_and(|value| value.is_null())
            || CHAT_COLUMNS.iter().any(|name| columns.contains_key(*name));
        let task = match self.prompted_task(&id, &columns)? {
            Some(task) if has_empty_cell || self.replies == Replies::Optional => task,
            None if has_empty_cell => Task::new(id, Prompt::Text(String::new())),
            _ => {
                return Err(format!(
                    "an example needs a chat in \"messages\" or \"conversations\", or a prompt and a {:?}. Name \
                     this row's columns in `prompt_column` or `prompt_template`, and in `sft.completion_column`: {:?}. \
                     Tasks for a plugin to demonstrate go in `data`, outside `[sft]`",
                    self.completion,
                    Vec::from_iter(columns.keys())
                ));
            }
        };
        Ok(Example { opening: task.prompt.clone(), task, messages: Vec::new() })
    }

    /// `None` if the row has no prompt.
    fn prompted_task(&self, id: &str, columns: &JsonObject) -> Result<Option<Task>, String> {
        let has_prompt = |task: &Task| task.prompt != Prompt::Text(String::new());
        let task = match self.own.task_of_columns(id.to_owned(), columns.clone()) {
            Ok(task) if has_prompt(&task) => task,
            _ if columns.contains_key(PROMPT) => self.plain.task_of_columns(id.to_owned(), columns.clone())?,
            other => other?,
        };
        Ok(Some(task).filter(has_prompt))
    }
}

/// `None` if the column is missing or empty, or is a prompt.
fn whole_chat(columns: &JsonObject, name: &str) -> Result<Option<Vec<Message>>, String> {
    let is_usual = CHAT_COLUMNS.contains(&name);
    let not_a_chat = |detail: &str| {
        format!(r#"{name:?} must be a list of messages such as [{{"role": "user", "content": "..."}}]{detail}"#)
    };
    let values = match column(columns, name) {
        _ if name == PROMPT => return Ok(None),
        Some(Value::Array(values)) if !values.is_empty() => values.clone(),
        Some(Value::String(text)) if let Some(values) = chat::from_json_text(text) => values,
        Some(Value::String(text)) if chat::is_in_python_notation(text) => {
            return Err(not_a_chat(chat::PYTHON_NOTATION));
        }
        None | Some(Value::Null | Value::Array(_)) => return Ok(None),
        Some(value) if !is_usual || *value == "" || *value == "[]" => return Ok(None),
        Some(_) => return Err(not_a_chat("")),
    };
    chat::messages(values).map(Some).map_err(|cause| not_a_chat(&format!(" ({cause})")))
}

fn of_chat(mut task: Task, mut opening: Vec<Message>) -> Example {
    let system = task.data.get(SYSTEM).and_then(Value::as_str).filter(|text| !text.is_empty());
    if let Some(system) = system.filter(|_| opening.iter().all(|message| message.role != SYSTEM))
        && let Prompt::Chat(asked) = &mut task.prompt
    {
        asked.insert(0, Message::new(SYSTEM, system));
        opening.insert(0, Message::new(SYSTEM, system));
    }
    // Nothing could have prompted a first message.
    let first_reply = (1..opening.len()).find(|&index| opening[index].role == "assistant");
    let messages = opening.split_off(first_reply.unwrap_or(opening.len()));
    Example { task, opening: Prompt::Chat(opening), messages }
}

fn with_completion(mut task: Task, completion: &Value, name: &str) -> Result<Example, String> {
    let values = match completion {
        Value::Array(values) => values.clone(),
        Value::Object(_) => vec![completion.clone()],
        Value::String(text) if chat::is_in_python_notation(text) => {
            return Err(chat::not_a_prompt(name, chat::PYTHON_NOTATION));
        }
        Value::String(text) if let Some(values) = chat::from_json_text(text) => values,
        scalar => vec![json!({"role": "assistant", "content": as_text(scalar)})],
    };
    let messages = chat::messages(values).map_err(|cause| chat::not_a_prompt(name, &format!(" ({cause})")))?;
    if let Some(last) = messages.iter().rfind(|message| message.role == "assistant")
        && task.data.get(ANSWER).is_none_or(Value::is_null)
    {
        task.data.insert(ANSWER.into(), last.content.clone().into());
    }
    Ok(Example { opening: task.prompt.clone(), task, messages })
}

/// OpenAI's older form has `functions`, a `function_call` and the role `function`, all of which templates pass over.
fn upgrade_function_calls(columns: &mut JsonObject) {
    let as_tool = |function: Value| json!({"type": "function", "function": function});
    for message in columns.values_mut().filter_map(Value::as_array_mut).flatten().filter_map(Value::as_object_mut) {
        if message.get("role").is_some_and(|role| role == "function") {
            message.insert("role".into(), "tool".into());
        } else if message.get("role").is_some_and(|role| role == "assistant")
            && let Some(call @ Value::Object(_)) = message.shift_remove("function_call")
        {
            message.insert("tool_calls".into(), json!([as_tool(call)]));
        }
    }
    if columns.get(chat::TOOLS).is_none_or(Value::is_null)
        && let Some(Value::Array(functions)) = columns.get("functions")
        && functions.iter().all(|function| function["name"].is_string())
    {
        columns.insert(chat::TOOLS.into(), functions.iter().cloned().map(as_tool).collect());
    }
}

/// OpenAI's form has a call's arguments as JSON text, which a template would write as one quoted string.
fn parse_arguments(message: &mut Message) {
    let calls = message.extra.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten();
    for arguments in calls.filter_map(|call| call.pointer_mut("/function/arguments")) {
        if let Some(parsed @ Value::Object(_)) = arguments.as_str().and_then(|text| serde_json::from_str(text).ok()) {
            *arguments = parsed;
        }
    }
}
