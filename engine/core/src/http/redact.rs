//! Takes what is private to this machine out of a run's settings and records, before they leave it.

use std::path::{Component, Path};

use serde_json::{Map, Value, json};

/// Settings that hold text, which may begin with a slash as Qwen's "/no_think" does.
const TEXTS: [&str; 4] = ["system_prompt", "prompt_template", "stop_strings", "chat_template_kwargs"];

const NO_ADDRESS: &str = "https://redacted.invalid";

/// It goes by the keys and the values, at any depth, so that a new setting or record is covered without being listed.
pub(crate) fn redact(value: &mut Value) {
    match value {
        Value::String(text) => shorten_path(text),
        Value::Array(items) => items.iter_mut().for_each(redact),
        Value::Object(fields) => redact_fields(fields),
        _ => {}
    }
}

pub(crate) fn redact_fields(fields: &mut Map<String, Value>) {
    let is_plugin = fields.contains_key("enabled");
    let is_server = fields.contains_key("transport");
    for (key, value) in fields {
        match (key.as_str(), &*value) {
            ("config" | "http_headers_env", Value::Object(_)) if is_plugin => *value = json!({}),
            ("http", Value::Array(_)) if is_plugin => *value = json!([]),
            ("reset", Value::Object(_)) if is_server => *value = json!({}),
            ("env" | "url", Value::String(address)) if address.contains("://") => *value = json!(NO_ADDRESS),
            ("headers", Value::Object(headers)) if headers.values().all(Value::is_string) => *value = json!({}),
            // These quote plugins, which may repeat their `config` or a path in any form.
            ("warnings", Value::Array(warnings)) if !warnings.is_empty() => {
                *value = json!([format!("Warnings left out of this copy: {}.", warnings.len())]);
            }
            ("error", Value::String(_)) => *value = json!("The error is left out of this copy."),
            (key, _) if TEXTS.contains(&key) => {}
            _ => redact(value),
        }
    }
}

/// An absolute path becomes its last name.
pub(crate) fn shorten_path(text: &mut String) {
    let path = Path::new(text);
    if path.is_absolute() {
        *text = match path.components().next_back() {
            Some(Component::Normal(name)) => name.to_string_lossy().into_owned(),
            _ => ".".to_owned(),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_and_configs_go_at_any_depth_and_text_stays() {
        let mut record = json!({
            "system_prompt": "/no_think",
            "plugin_paths": ["/home/ada/rewards/", "builtin:answer", "rewards/a.wasm", "/"],
            "plugins": [{"settings": {"enabled": true, "files": "/srv/db", "config": {"pin": 1234}}}],
            "mine": {"enabled": true, "http": ["lab-7:80"], "http_headers_env": {"lab-7:80": {"X-Key": "KEY"}}},
            "levels": {"config": {"mean": 1}, "headers": {"mean": 0}},
            "env": "http://lab-7:8000",
            "openenv": {"transport": "auto", "reset": {"secret": "x"}},
            "models": {"judge": {"url": "http://lab-7:9000/v1"}},
        });
        redact(&mut record);
        let expected = json!({
            "system_prompt": "/no_think",
            "plugin_paths": ["rewards", "builtin:answer", "rewards/a.wasm", "."],
            "plugins": [{"settings": {"enabled": true, "files": "db", "config": {}}}],
            "mine": {"enabled": true, "http": [], "http_headers_env": {}},
            "levels": {"config": {"mean": 1}, "headers": {"mean": 0}},
            "env": NO_ADDRESS,
            "openenv": {"transport": "auto", "reset": {}},
            "models": {"judge": {"url": NO_ADDRESS}},
        });
        assert_eq!(record, expected);
    }
}
