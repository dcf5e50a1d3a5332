//! Qwen's calls in XML: `<function=f><parameter=x>1</parameter></function>`. Every value is text.

use serde_json::{Map, Value};

use super::{Call, Read, plain_name, pythonic};
use crate::text::tools::{parameter_types, type_of};

const PARAMETER: (&str, &str) = ("<parameter=", "</parameter>");
const FUNCTION_END: &str = "</function>";

/// `body` follows the function's opening tag. A call that lacks its closing tag may lack parameters too.
pub(super) fn call<'a>(name: &str, body: &'a str, tools: &[Value]) -> Option<Read<'a>> {
    let mut arguments = Map::new();
    let mut rest = body.trim_start();
    while let Some(parameter) = rest.strip_prefix(PARAMETER.0) {
        let (key, after_key) = parameter.split_once('>')?;
        let key = plain_name(key)?;
        let (text, after) = value_text(after_key)?;
        arguments.insert(key.to_owned(), typed(text, &parameter_types(tools, name, key)));
        rest = after;
    }
    Some((vec![Call { name: name.to_owned(), arguments, id: None }], rest.strip_prefix(FUNCTION_END)?))
}

/// Nothing is escaped in a value, so its closing tag is the first that the call's next tag follows.
fn value_text(text: &str) -> Option<(&str, &str)> {
    let (open, close) = PARAMETER;
    let mut ends = text.match_indices(close).map(|(at, _)| (&text[..at], text[at + close.len()..].trim_start()));
    let (value, rest) = ends.find(|(_, rest)| rest.starts_with(open) || rest.starts_with(FUNCTION_END))?;
    // The model left a closing tag out, and this is another parameter's.
    if value.lines().any(|line| line.starts_with(open)) {
        return None;
    }
    // The template puts each value on lines of its own. Any other white space is the value's.
    let value = value.strip_prefix('\n').unwrap_or(value);
    Some((value.strip_suffix('\n').unwrap_or(value), rest))
}

/// Text that is none of the allowed types stays text, for the tool to refuse.
fn typed(text: &str, types: &[&str]) -> Value {
    // Qwen3.5's template writes `True` and `None` as Python does.
    let may_be_python = !types.is_empty() || ["True", "False", "None"].contains(&text);
    let value = serde_json::from_str(text).ok().or_else(|| pythonic::literal(text).filter(|_| may_be_python));
    let is_allowed = |value: &Value| !value.is_string() && (types.is_empty() || types.contains(&type_of(value)));
    value.filter(is_allowed).unwrap_or_else(|| text.into())
}
