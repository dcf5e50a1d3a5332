//! Calls that follow a tag.

use serde_json::Value;

use super::{Found, Read, json, plain_name, pythonic, xml};

/// Reads what follows a tag, given the offered tools.
type Reader = for<'a> fn(&'a str, &[Value]) -> Option<Read<'a>>;

const FUNCTION: &str = "<function=";
const MARKUP: [(&str, Reader); 7] = [
    ("<tool_call>", any_notation),
    ("<|tool_call|>", any_notation),
    ("<|tool_call_start|>", any_notation),
    ("<|python_tag|>", python_tag),
    (FUNCTION, function),
    ("[TOOL_CALLS]", mistral),
    ("<｜tool▁call▁begin｜>", deepseek),
];
/// What is left of a call that lacks its start, or is in markup that is not read.
const REMNANTS: [&str; 5] = ["</tool_call>", "<parameter=", "<function_call", "<invoke name=", "<｜tool▁sep｜>"];

pub(super) fn read<'a>(text: &'a str, tools: &[Value]) -> Option<Found<'a>> {
    let (reader, body) = MARKUP.iter().find_map(|(tag, reader)| Some((reader, text.strip_prefix(tag)?)))?;
    Some(reader(body, tools).map_or(Found::Unreadable, Found::Calls))
}

pub(super) fn is_remnant(text: &str) -> bool {
    REMNANTS.iter().any(|remnant| text.starts_with(remnant))
}

/// A tag alone in backticks is spoken of, and not used.
pub(super) fn after_quoted_tag(text: &str) -> Option<&str> {
    let quoted = text.strip_prefix('`')?;
    let mut tags = MARKUP.iter().map(|(tag, _)| *tag).chain(REMNANTS);
    tags.find_map(|tag| quoted.strip_prefix(tag)?.strip_prefix('`'))
}

fn any_notation<'a>(text: &'a str, tools: &[Value]) -> Option<Read<'a>> {
    match text.trim_start().strip_prefix(FUNCTION) {
        Some(body) => function(body, tools),
        None => json::calls(text).or_else(|| pythonic::list(text)).or_else(|| pythonic::single(text)),
    }
}

/// Llama 3 calls its built-in tools as `NAME.call(...)`. Any other Python is a program for its code interpreter.
fn python_tag<'a>(text: &'a str, _: &[Value]) -> Option<Read<'a>> {
    json::calls(text).or_else(|| pythonic::list(text)).or_else(|| {
        let (mut calls, rest) = pythonic::single(text)?;
        calls[0].name = calls[0].name.strip_suffix(".call")?.to_owned();
        Some((calls, rest))
    })
}

/// Llama 3 goes on in JSON, and Qwen in XML.
fn function<'a>(text: &'a str, tools: &[Value]) -> Option<Read<'a>> {
    let (name, body) = text.split_once('>')?;
    json::named(name, None, body).or_else(|| xml::call(plain_name(name)?, body, tools))
}

fn mistral<'a>(text: &'a str, _: &[Value]) -> Option<Read<'a>> {
    json::calls(text).or_else(|| {
        let (head, arguments) = text.split_once("[ARGS]")?;
        match head.split_once("[CALL_ID]") {
            Some((name, id)) => json::named(name, Some(id), arguments),
            None => json::named(head, None, arguments),
        }
    })
}

/// V3 and R1 write the type, the name and fenced arguments; V3.1 the name and the arguments.
fn deepseek<'a>(text: &'a str, _: &[Value]) -> Option<Read<'a>> {
    let (head, body) = text.split_once("<｜tool▁sep｜>")?;
    json::named(head, None, body).or_else(|| {
        let (name, arguments) = body.split_once("```json").filter(|_| head == "function")?;
        json::named(name, None, arguments)
    })
}
