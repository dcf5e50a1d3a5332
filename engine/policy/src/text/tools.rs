//! The JSON Schemas of the tools that a model is offered.

use serde_json::Value;

/// A tool is written with or without the wrapper `{"type": "function", "function": ...}`. So is a call.
pub(super) fn function_of(tool: &Value) -> &Value {
    tool.get("function").filter(|function| function.is_object()).unwrap_or(tool)
}

pub(super) fn names(tools: &[Value]) -> impl Iterator<Item = &str> {
    tools.iter().filter_map(|tool| function_of(tool)["name"].as_str())
}

pub(super) fn is_offered(tools: &[Value], name: &str) -> bool {
    names(tools).any(|offered| offered == name)
}

/// The JSON types that a tool allows for a parameter. There are none where no schema says.
pub(super) fn parameter_types<'a>(tools: &'a [Value], name: &str, parameter: &str) -> Vec<&'a str> {
    let Some(function) = tools.iter().map(function_of).find(|function| function["name"] == name) else {
        return Vec::new();
    };
    let root = &function["parameters"];
    types(&root["properties"][parameter], root, 0)
}

/// Integers count as numbers.
pub(super) fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn types<'a>(schema: &'a Value, root: &'a Value, depth: usize) -> Vec<&'a str> {
    /// A schema may refer to itself.
    const MAX_DEPTH: usize = 4;
    let listed = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
    let declared = listed("type").chain([&schema["type"]]).filter_map(Value::as_str);
    let mut found = Vec::from_iter(declared.map(|name| if name == "integer" { "number" } else { name }));
    found.extend(listed("enum").chain(schema.get("const")).map(|value| -> &'a str { type_of(value) }));
    // transformers writes `Optional[int]` this way.
    if schema["nullable"] == true && !found.is_empty() {
        found.push("null");
    }
    if depth < MAX_DEPTH {
        let referred = schema["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?));
        let others = ["anyOf", "oneOf", "allOf"].into_iter().flat_map(listed).chain(referred);
        found.extend(others.flat_map(|other| types(other, root, depth + 1)));
    }
    found
}
