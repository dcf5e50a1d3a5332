//! Calls with no tag. They name an offered tool, and fill a code fence or end the reply on lines of their own.

use serde_json::Value;

use super::{FENCE, Found, Position, Read, json, pythonic};
use crate::text::tools::{function_of, is_offered, names};

/// The languages of fences that may hold calls. Any other holds a program.
const LANGUAGES: [&str; 5] = ["", "json", "tool_call", "tool_calls", "tool_code"];

pub(super) fn read<'a>(text: &'a str, position: Position, tools: &[Value]) -> Option<Found<'a>> {
    if let Some(fenced) = text.strip_prefix(FENCE) {
        return in_fence(fenced, tools);
    }
    if position == Position::Inline || text.starts_with(char::is_whitespace) {
        return None;
    }
    let is_answer = position == Position::AnswerStart;
    let read = if is_answer { llama(text).or_else(|| single(text, tools)) } else { None };
    match read.or_else(|| listed(text, tools)).filter(|(_, after)| after.trim().is_empty()) {
        Some(read) => Some(Found::Calls(read)),
        None => (begins_json(text, tools) || is_answer && begins_list(text, tools)).then_some(Found::Unreadable),
    }
}

fn in_fence<'a>(text: &'a str, tools: &[Value]) -> Option<Found<'a>> {
    let body = text.trim_start_matches(|letter: char| letter.is_ascii_alphanumeric() || letter == '_');
    let language = &text[..text.len() - body.len()];
    if !LANGUAGES.contains(&language) {
        return None;
    }
    let is_for_tools = language.starts_with("tool_");
    let read = listed(body, tools).or_else(|| single(body, tools).filter(|_| is_for_tools));
    match read.and_then(|(calls, after)| Some((calls, after.trim_start().strip_prefix(FENCE)?))) {
        Some(read) => Some(Found::Calls(read)),
        None => (is_for_tools || begins_json(body, tools) || begins_list(body, tools)).then_some(Found::Unreadable),
    }
}

/// Calls in JSON, or a Python list of them.
fn listed<'a>(text: &'a str, tools: &[Value]) -> Option<Read<'a>> {
    let read = with_arguments_in(&["arguments", "parameters"], text).or_else(|| pythonic::list(text));
    read.filter(|read| are_offered(read, tools))
}

fn single<'a>(text: &'a str, tools: &[Value]) -> Option<Read<'a>> {
    pythonic::single(text).filter(|read| are_offered(read, tools))
}

/// Llama 3 has no other way to call, so the environment hears of a wrong name, as it does in a tagged call.
fn llama(text: &str) -> Option<Read<'_>> {
    with_arguments_in(&["parameters"], text)
}

/// An object with no arguments may be any record with a name, and one with a description is a tool's schema.
fn with_arguments_in<'a>(keys: &[&str], text: &'a str) -> Option<Read<'a>> {
    let (objects, rest) = json::objects(text)?;
    let is_call =
        |function: &Value| keys.iter().any(|key| function.get(key).is_some()) && function.get("description").is_none();
    let calls = objects.iter().map(|object| json::call(object).filter(|_| is_call(function_of(object))));
    Some((calls.collect::<Option<_>>()?, rest))
}

fn are_offered((calls, _): &Read, tools: &[Value]) -> bool {
    calls.iter().all(|call| is_offered(tools, &call.name))
}

/// Whether the text is a call in JSON but for its name, or begins as a call of an offered tool.
fn begins_json(text: &str, tools: &[Value]) -> bool {
    let begins_with_name = || {
        let key = text.trim_start().trim_start_matches('[').trim_start().strip_prefix('{')?.trim_start();
        let colon = key.strip_prefix("\"name\"").or_else(|| key.strip_prefix("'name'"))?;
        let value = colon.trim_start().strip_prefix(':')?.trim_start().strip_prefix(['"', '\''])?;
        Some(is_offered(tools, value.split(['"', '\'']).next()?))
    };
    begins_with_name() == Some(true) || with_arguments_in(&["arguments"], text).is_some()
}

fn begins_list(text: &str, tools: &[Value]) -> bool {
    let Some(first) = text.trim_start().strip_prefix('[') else { return false };
    names(tools).any(|name| first.trim_start().strip_prefix(name).is_some_and(|after| after.starts_with('(')))
}
