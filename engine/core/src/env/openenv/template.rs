//! Fills placeholders such as `{observation.goal}`. Other braces stay, so a prompt can show JSON.

use serde_json::Value;

use crate::types::{Failure, FailureKind, JsonObject};

const ROOTS: [&str; 6] = ["observation", "info", "reward", "task", "seed", "reply"];

/// The value at a dotted path. Below a null, all is null.
pub(super) fn at<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.').try_fold(value, |value, part| match value {
        Value::Null => Some(value),
        Value::Array(items) => items.get(part.parse::<usize>().ok()?),
        _ => value.get(part),
    })
}

pub(super) fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// The text before the first placeholder, its path, and the rest.
fn split(template: &str) -> Option<(&str, &str, &str)> {
    template.match_indices('{').find_map(|(start, _)| {
        let (path, rest) = template[start + 1..].split_once('}')?;
        ROOTS.contains(&path.split('.').next()?).then_some((&template[..start], path, rest))
    })
}

fn look_up<'a>(scope: &'a Value, path: &str) -> Result<&'a Value, Failure> {
    at(scope, path).ok_or_else(|| {
        let parent = path.rsplit_once('.').and_then(|(parent, _)| at(scope, parent)).unwrap_or(scope);
        let fields: Vec<_> = parent.as_object().into_iter().flat_map(JsonObject::keys).take(40).collect();
        Failure::new(FailureKind::Config, format!("[openenv] asks for {{{path}}}, but the fields are {fields:?}"))
    })
}

/// What is filled in is never read as a template again.
pub(super) fn fill_text(mut template: &str, scope: &Value) -> Result<String, Failure> {
    let mut filled = String::new();
    while let Some((before, path, rest)) = split(template) {
        filled.extend([before, &text(look_up(scope, path)?)]);
        template = rest;
    }
    Ok(filled + template)
}

/// Fills every string. One that is only a placeholder takes the value's own type.
pub(super) fn fill(template: &Value, scope: &Value) -> Result<Value, Failure> {
    match template {
        Value::String(text) => match split(text) {
            Some(("", path, "")) => look_up(scope, path).cloned(),
            _ => fill_text(text, scope).map(Value::String),
        },
        Value::Array(items) => items.iter().map(|item| fill(item, scope)).collect(),
        Value::Object(fields) => fields.iter().map(|(key, value)| Ok((key.clone(), fill(value, scope)?))).collect(),
        other => Ok(other.clone()),
    }
}

/// Those of `fields` that can be filled from `scope` alone.
pub(super) fn fillable(fields: &JsonObject, scope: &Value) -> Value {
    fields.iter().filter_map(|(key, value)| Some((key.clone(), fill(value, scope).ok()?))).collect()
}
