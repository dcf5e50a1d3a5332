//! Messages and tools, as data sets write them and as chat templates take them.

use serde_json::{Value, json};

use super::rows::nulls::remove_nulls;
use super::text_only;
use crate::types::{JsonObject, Message};
#[cfg(feature = "train")]
use crate::types::{Prompt, Task};

/// The column, and the key of a task's `extra` that holds it once it is checked.
pub(super) const TOOLS: &str = "tools";
/// Marks a message of tool calls that had no content. A template can tell that from an empty text.
const NO_CONTENT: &str = "no_content";
/// transformers gives templates the first of these that a message has.
#[cfg(feature = "train")]
const REASONING_KEYS: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];
pub(super) const PYTHON_NOTATION: &str = ", but this list is in Python's notation. Write it with json.dumps";

pub(super) fn not_a_prompt(column: &str, detail: &str) -> String {
    format!(
        r#"{column:?} must be a string, or a list of messages such as [{{"role": "user", "content": "..."}}]{detail}"#
    )
}

/// What pandas makes of a chat when it writes CSV.
pub(super) fn is_in_python_notation(text: &str) -> bool {
    ["[{'role': ", "[{'content': ", "[{'from': "].iter().any(|start| text.starts_with(start)) && text.ends_with("}]")
}

/// The messages of a chat that was saved as the text of its JSON.
pub(super) fn from_json_text(text: &str) -> Option<Vec<Value>> {
    let messages: Vec<Value> = serde_json::from_str(text).ok()?;
    let first = messages.first()?;
    (first["role"].is_string() || first["from"].is_string()).then_some(messages)
}

/// Reads messages in transformers' form or in ShareGPT's.
pub(crate) fn messages(values: Vec<Value>) -> Result<Vec<Message>, String> {
    values.into_iter().map(message).collect()
}

fn message(mut value: Value) -> Result<Message, String> {
    text_only::join_parts(&mut value)?;
    let Value::Object(mut fields) = value else { return Err("a message is not an object".into()) };
    // As in transformers. A table gives every message every key, with nulls.
    fields.retain(|_, field| !field.is_null());
    if !fields.contains_key("role") {
        from_sharegpt(&mut fields)?;
    }
    if !fields.contains_key("content") && fields.contains_key("tool_calls") {
        fields.insert("content".into(), "".into());
        fields.insert(NO_CONTENT.into(), true.into());
    }
    serde_json::from_value(fields.into()).map_err(|error| error.to_string())
}

fn from_sharegpt(fields: &mut JsonObject) -> Result<(), String> {
    let Some(Value::String(speaker)) = fields.shift_remove("from") else { return Ok(()) };
    let role = match speaker.as_str() {
        "human" => "user",
        "gpt" | "chatgpt" | "bing" | "bard" | "model" | "function_call" => "assistant",
        "observation" | "function_response" => "tool",
        other => other,
    };
    fields.insert("role".into(), role.into());
    let Some(value) = fields.shift_remove("value") else { return Ok(()) };
    if speaker != "function_call" {
        fields.insert("content".into(), value);
        return Ok(());
    }
    let functions =
        objects(&value).ok_or(r#"a `function_call` must be JSON such as {"name": "f", "arguments": {}}"#)?;
    let calls = functions.into_iter().map(|function| json!({"type": "function", "function": function}));
    fields.insert("tool_calls".into(), calls.collect());
    Ok(())
}

/// The row's tools, if it has any.
pub(super) fn tools(columns: &JsonObject) -> Result<Option<Vec<Value>>, String> {
    let Some(column) = columns.get(TOOLS).filter(|tools| !tools.is_null() && *tools != "") else { return Ok(None) };
    let mut tools = objects(column).ok_or(
        "the column \"tools\" goes to the chat template, so it must be a list of JSON Schemas such as [{\"type\": \
         \"function\", \"function\": {\"name\": \"f\"}}]. Rename it if it is meant for rewards or an environment",
    )?;
    // Arrow gives each tool the others' parameters as nulls, also when it writes JSON. Only two keywords can mean null.
    tools.iter_mut().for_each(|schema| remove_nulls(schema, &["default", "const"]));
    Ok((!tools.is_empty()).then_some(tools))
}

/// A list of objects or a single one. Each, or the whole, may be the text of its JSON.
fn objects(value: &Value) -> Option<Vec<Value>> {
    let decoded = |value: &Value| match value {
        Value::String(text) => serde_json::from_str(text).ok(),
        other => Some(other.clone()),
    };
    let items = match decoded(value)? {
        Value::Array(items) => items,
        single => vec![single],
    };
    items.iter().map(|item| decoded(item).filter(Value::is_object)).collect()
}

#[cfg(feature = "train")]
pub(crate) fn has_tool_history(prompt: &Prompt) -> bool {
    let is_of_tools = |message: &Message| message.role == "tool" || message.extra.contains_key("tool_calls");
    matches!(prompt, Prompt::Chat(chat) if chat.iter().any(is_of_tools))
}

#[cfg(feature = "train")]
pub(crate) fn tools_of(task: &Task) -> &[Value] {
    task.extra.get(TOOLS).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

#[cfg(feature = "train")]
pub(crate) fn has_no_content(message: &Message) -> bool {
    message.extra.contains_key(NO_CONTENT)
}

/// The message as transformers hands it to a chat template.
#[cfg(feature = "train")]
pub(crate) fn for_template(message: &Message) -> Value {
    let mut fields = JsonObject::from_iter([("role".to_owned(), json!(message.role))]);
    if !has_no_content(message) {
        fields.insert("content".into(), json!(message.content));
    }
    let others = message.extra.iter().filter(|(key, value)| *key != NO_CONTENT && !value.is_null());
    fields.extend(others.map(|(key, value)| (key.clone(), value.clone())));
    if let Some(reasoning) = REASONING_KEYS.iter().find_map(|key| fields.get(*key)).cloned() {
        fields.entry("thinking").or_insert_with(|| reasoning.clone());
        fields.insert("reasoning_content".into(), reasoning);
    }
    fields.into()
}
