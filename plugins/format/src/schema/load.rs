//! Turns a schema's keywords into rules, and refuses those that are not supported.

use std::collections::BTreeMap;

use rollout_plugin::{Failure, Result};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{Rule, Schema, canonical};

const MAX_DEPTH: usize = 32;
const MAX_SCHEMAS: usize = 5000;
const TYPES: [&str; 7] = ["null", "boolean", "integer", "number", "string", "array", "object"];
const NOT_CHECKED: [&str; 13] = [
    "$schema",
    "$id",
    "$comment",
    "$defs",
    "definitions",
    "title",
    "description",
    "default",
    "examples",
    "format",
    "deprecated",
    "readOnly",
    "writeOnly",
];

impl Schema {
    /// From a table, or from JSON in a string.
    pub fn new(setting: &Value) -> Result<Self> {
        let root = match setting {
            Value::String(text) => text.parse().map_err(|error| refusal(format!("it is not JSON: {error}")))?,
            table => table.clone(),
        };
        Loader { root: &root, loaded: 0 }.schema(&root, 0)
    }
}

struct Loader<'a> {
    root: &'a Value,
    loaded: usize,
}

impl Loader<'_> {
    fn schema(&mut self, source: &Value, depth: usize) -> Result<Schema> {
        self.loaded += 1;
        if depth > MAX_DEPTH || self.loaded > MAX_SCHEMAS {
            let limits = format!("{MAX_DEPTH} levels or {MAX_SCHEMAS} parts");
            return Err(refusal(format!("it has a recursive `$ref`, or over {limits}: write out fewer levels")));
        }
        let keywords = match source {
            Value::Bool(allowed) => return Ok(Schema(if *allowed { Vec::new() } else { vec![Rule::Never] })),
            Value::Object(keywords) => keywords,
            _ => return Err(refusal(format!("{source} is no schema: write an object, true or false"))),
        };
        let mut rules = Vec::new();
        for (keyword, value) in keywords {
            match keyword.as_str() {
                "properties" | "additionalProperties" => {}
                // Inlined at the same level, so that its required fields earn partial credit.
                "$ref" if keywords.keys().all(|key| key == "$ref" || NOT_CHECKED.contains(&key.as_str())) => {
                    return self.target(value, depth + 1);
                }
                "uniqueItems" => rules.extend(read::<bool>(keyword, value)?.then_some(Rule::Unique)),
                _ if NOT_CHECKED.contains(&keyword.as_str()) => {}
                _ => rules.push(self.rule(keyword, value, depth + 1)?),
            }
        }
        rules.push(self.fields(keywords, depth + 1)?);
        Ok(Schema(rules))
    }

    fn target(&mut self, reference: &Value, depth: usize) -> Result<Schema> {
        let target = reference.as_str().and_then(|path| self.root.pointer(path.strip_prefix('#')?));
        let fault = || refusal(format!("`$ref` {reference} is not in the schema: write it as \"#/$defs/NAME\""));
        self.schema(target.ok_or_else(fault)?, depth)
    }

    fn fields(&mut self, keywords: &Map<String, Value>, depth: usize) -> Result<Rule> {
        let mut named = BTreeMap::new();
        if let Some(properties) = keywords.get("properties") {
            for (name, source) in read::<Map<String, Value>>("properties", properties)? {
                named.insert(name, self.schema(&source, depth)?);
            }
        }
        let others = keywords.get("additionalProperties").map(|source| self.schema(source, depth)).transpose()?;
        Ok(Rule::Fields { named, others: others.unwrap_or(Schema(Vec::new())) })
    }

    fn rule(&mut self, keyword: &str, value: &Value, depth: usize) -> Result<Rule> {
        let mut schemas = || -> Result<Vec<Schema>> {
            read::<Vec<Value>>(keyword, value)?.iter().map(|source| self.schema(source, depth)).collect()
        };
        let bound =
            |measure, holds| Ok(Rule::Bound { keyword: keyword.into(), measure, holds, limit: read(keyword, value)? });
        let length = |value: &Value| value.as_str().map(|text| text.chars().count() as f64);
        let count = |value: &Value| value.as_array().map(|items| items.len() as f64);
        match keyword {
            "allOf" => schemas().map(Rule::AllOf),
            "anyOf" => schemas().map(Rule::AnyOf),
            "oneOf" => schemas().map(Rule::OneOf),
            "$ref" => Ok(Rule::AllOf(vec![self.target(value, depth)?])),
            "items" => self.schema(value, depth).map(Rule::Items),
            "type" => types(value).map(Rule::Type),
            "required" => read(keyword, value).map(Rule::Required),
            "const" => Ok(Rule::Enum([canonical(value)].into())),
            "enum" => Ok(Rule::Enum(read::<Vec<Value>>(keyword, value)?.iter().map(canonical).collect())),
            "pattern" => crate::pattern::compile(&read::<String>(keyword, value)?)
                .map(Rule::Pattern)
                .map_err(|error| refusal(format!("`pattern` {value}: {error}"))),
            "minimum" => bound(Value::as_f64, f64::ge),
            "maximum" => bound(Value::as_f64, f64::le),
            "exclusiveMinimum" => bound(Value::as_f64, f64::gt),
            "exclusiveMaximum" => bound(Value::as_f64, f64::lt),
            "minLength" => bound(length, f64::ge),
            "maxLength" => bound(length, f64::le),
            "minItems" => bound(count, f64::ge),
            "maxItems" => bound(count, f64::le),
            _ => Err(refusal(format!("the keyword `{keyword}` is not supported: remove it"))),
        }
    }
}

fn types(value: &Value) -> Result<Vec<String>> {
    let names: Vec<String> = value.as_str().map_or_else(|| read("type", value), |name| Ok(vec![name.into()]))?;
    match names.iter().find(|name| !TYPES.contains(&name.as_str())) {
        Some(name) => Err(refusal(format!("{name:?} is no `type`: use one of {}", TYPES.join(", ")))),
        None => Ok(names),
    }
}

fn read<T: DeserializeOwned>(keyword: &str, value: &Value) -> Result<T> {
    T::deserialize(value).map_err(|error| refusal(format!("`{keyword}`: {error}")))
}

fn refusal(cause: String) -> Failure {
    Failure::config(format!("`schema`: {cause}"))
}
