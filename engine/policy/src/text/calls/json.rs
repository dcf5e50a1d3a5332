//! Calls in JSON: `{"name": "f", "arguments": {"x": 1}}`.

use serde_json::{Deserializer, Map, Value};

use super::{Call, Read, plain_name};
use crate::text::tools::function_of;

pub(super) fn calls(text: &str) -> Option<Read<'_>> {
    let (objects, rest) = objects(text)?;
    Some((objects.iter().map(call).collect::<Option<_>>()?, rest))
}

/// A call whose name stood in the markup, so that only its arguments are JSON.
pub(super) fn named<'a>(name: &str, id: Option<&str>, text: &'a str) -> Option<Read<'a>> {
    let name = plain_name(name)?.to_owned();
    let (value, rest) = leading_value(text)?;
    Some((vec![Call { name, arguments: arguments(&value)?, id: id.map(str::to_owned) }], rest))
}

/// A list, or objects with semicolons or only white space between them.
pub(super) fn objects(text: &str) -> Option<(Vec<Value>, &str)> {
    let (mut objects, mut rest) = match leading_value(text)? {
        (Value::Array(objects), rest) => (objects, rest),
        (object, rest) => (vec![object], rest),
    };
    let is_named = |(object, _): &(Value, &str)| function_of(object)["name"].is_string();
    while let Some((object, after)) = leading_value(rest.trim_start().trim_start_matches(';')).filter(is_named) {
        objects.push(object);
        rest = after;
    }
    (!objects.is_empty()).then_some((objects, rest))
}

pub(super) fn call(object: &Value) -> Option<Call> {
    let function = function_of(object);
    let name = function["name"].as_str().filter(|name| !name.is_empty())?;
    let arguments = match function.get("arguments").or_else(|| function.get("parameters")) {
        Some(value) => arguments(value)?,
        None => Map::new(),
    };
    Some(Call { name: name.to_owned(), arguments, id: object["id"].as_str().map(str::to_owned) })
}

/// An object, or as in OpenAI's API the text of one.
fn arguments(value: &Value) -> Option<Map<String, Value>> {
    match value {
        Value::String(text) => serde_json::from_str(text).ok(),
        other => other.as_object().cloned(),
    }
}

fn leading_value(text: &str) -> Option<(Value, &str)> {
    let mut values = Deserializer::from_str(text).into_iter();
    let value = values.next()?.ok()?;
    Some((value, &text[values.byte_offset()..]))
}
