//! Finds a model's chat templates in its files.

use std::fs;

use serde_json::{Map, Value};

use crate::error::{Error, Result};
use crate::io::model_files::{CHAT_TEMPLATE, ModelFiles, PROCESSOR_TEMPLATE};

/// Where `save_pretrained` puts the template named `tool_use`.
const TOOL_USE_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";

pub(crate) struct TemplateSource {
    pub default: String,
    /// Takes the default's place in a chat with tools.
    pub tool_use: Option<String>,
}

impl TemplateSource {
    /// The template's own file wins over the processor's, and that over the tokenizer's `settings`. Those two hold
    /// one template or a list of named ones.
    pub fn find(files: &ModelFiles, settings: &Map<String, Value>) -> Result<Option<Self>> {
        let read = |file| files.find(file).map(|path| fs::read_to_string(&path).map_err(Error::io(&path))).transpose();
        if let Some(default) = read(CHAT_TEMPLATE)? {
            return Ok(Some(Self { default, tool_use: read(TOOL_USE_TEMPLATE)? }));
        }
        let processor: Map<String, Value> = files.json_or_default(PROCESSOR_TEMPLATE)?;
        let Some(templates) = processor.get("chat_template").or(settings.get("chat_template")) else { return Ok(None) };
        let named = |name: &str| {
            let template = match templates {
                Value::Array(entries) => &entries.iter().find(|entry| entry["name"] == name)?["template"],
                Value::Object(by_name) => by_name.get(name)?,
                single => Some(single).filter(|_| name == "default")?,
            };
            template.as_str().map(str::to_owned)
        };
        Ok(named("default").map(|default| Self { default, tool_use: named("tool_use") }))
    }
}
