//! A subset of JSON Schema 2020-12. References are inlined at load, so a check is bounded by the schema's size.
//!
//! The `boon` and `jsonschema` crates gather every fault under an `anyOf`, which for a long reply can take most of an
//! instance's memory. They would also make the component five to ten times as large.

mod load;

use std::collections::{BTreeMap, BTreeSet};

use regex_lite::Regex;
use serde_json::{Map, Value};

/// A fault is the path to a value, then what is wrong with it.
type Check = Result<(), String>;

/// A value must pass every rule.
pub struct Schema(Vec<Rule>);

enum Rule {
    Never,
    Type(Vec<String>),
    Enum(BTreeSet<String>),
    Bound { keyword: String, measure: fn(&Value) -> Option<f64>, holds: fn(&f64, &f64) -> bool, limit: f64 },
    Pattern(Regex),
    Required(Vec<String>),
    Fields { named: BTreeMap<String, Schema>, others: Schema },
    Items(Schema),
    Unique,
    AllOf(Vec<Schema>),
    AnyOf(Vec<Schema>),
    OneOf(Vec<Schema>),
}

impl Schema {
    pub fn check(&self, value: &Value) -> Check {
        self.0.iter().try_for_each(|rule| rule.check(value))
    }

    /// For a value that fails: the share of the required fields that are right, with one more part for the rest.
    pub fn progress(&self, value: &Value) -> f64 {
        let names = self.0.iter().find_map(|rule| if let Rule::Required(names) = rule { Some(names) } else { None });
        let fields = self.0.iter().filter(|rule| matches!(rule, Rule::Fields { .. }));
        let is_right = |name: &&String| {
            let alone = value.get(name).map(|field| Value::Object(Map::from_iter([(name.to_string(), field.clone())])));
            alone.is_some_and(|alone| fields.clone().all(|rule| rule.check(&alone).is_ok()))
        };
        names.map_or(0.0, |names| names.iter().filter(is_right).count() as f64 / (names.len() + 1) as f64)
    }
}

impl Rule {
    fn check(&self, value: &Value) -> Check {
        let passed = |schemas: &[Schema]| schemas.iter().filter(|schema| schema.check(value).is_ok()).count();
        let fault = match (self, value) {
            (Self::Never, _) => "is not allowed".into(),
            (Self::Type(types), _) if !types.iter().any(|name| has_type(value, name)) => {
                format!("must be of type {}", types.join(" or "))
            }
            (Self::Enum(allowed), _) if !allowed.contains(&canonical(value)) => "is none of the allowed values".into(),
            (Self::Bound { keyword, measure, holds, limit }, _)
                if measure(value).is_some_and(|m| !holds(&m, limit)) =>
            {
                format!("is past its `{keyword}` of {limit}")
            }
            (Self::Pattern(regex), Value::String(text)) if !regex.is_match(text) => format!("must match {regex}"),
            (Self::Required(names), Value::Object(fields)) => {
                let missing = names.iter().find(|name| !fields.contains_key(*name));
                return missing.map_or(Ok(()), |name| Err(format!("[{name:?}] is missing")));
            }
            (Self::Fields { named, others }, Value::Object(fields)) => {
                return fields.iter().try_for_each(|(name, field)| {
                    let shown = |fault| format!("[{:?}]{fault}", name.chars().take(60).collect::<String>());
                    named.get(name).unwrap_or(others).check(field).map_err(shown)
                });
            }
            (Self::Items(schema), Value::Array(items)) => {
                let check = |(index, item)| schema.check(item).map_err(|fault| format!("[{index}]{fault}"));
                return items.iter().enumerate().try_for_each(check);
            }
            (Self::Unique, Value::Array(items))
                if BTreeSet::from_iter(items.iter().map(canonical)).len() < items.len() =>
            {
                "repeats an item".into()
            }
            (Self::AllOf(schemas), _) => return schemas.iter().try_for_each(|schema| schema.check(value)),
            (Self::AnyOf(schemas), _) if passed(schemas) == 0 => "fits no schema of `anyOf`".into(),
            (Self::OneOf(schemas), _) if passed(schemas) != 1 => "must fit exactly one schema of `oneOf`".into(),
            _ => return Ok(()),
        };
        Err(format!(" {fault}"))
    }
}

fn has_type(value: &Value, name: &str) -> bool {
    match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(_) => name == "number" || name == "integer" && value.as_f64().is_some_and(|n| n.fract() == 0.0),
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    }
}

/// One text for all the values that the standard calls equal, such as 1 and 1.0.
fn canonical(value: &Value) -> String {
    match value {
        Value::Number(number) if number.is_f64() => (number.as_f64().unwrap_or_default() + 0.0).to_string(),
        Value::Array(items) => format!("[{}]", items.iter().map(canonical).collect::<Vec<_>>().join(",")),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(name, field)| format!("{name:?}:{}", canonical(field)));
            format!("{{{}}}", Vec::from_iter(BTreeSet::from_iter(fields)).join(","))
        }
        _ => value.to_string(),
    }
}
