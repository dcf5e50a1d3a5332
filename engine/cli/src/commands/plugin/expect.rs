//! What a case expects, and how a result is held against it.

use rollout_engine::JsonObject;
use serde_json::{Value, json};

const DEFAULT_TOLERANCE: f64 = 1e-9;

/// A part of a result. What it leaves out is not checked, except that a failure must be expected.
pub struct Expectation {
    fields: JsonObject,
    tolerance: f64,
}

impl Expectation {
    /// Removes `expect` from a row. `keys` are those of the result, and a bare number or null is the first of them.
    pub fn take(columns: &mut JsonObject, keys: &[&str]) -> Result<Self, String> {
        let forms = format!("a number, or an object with some of the keys {}", keys.join(", "));
        let mut fields = match columns.shift_remove("expect") {
            Some(Value::Object(fields)) => fields,
            Some(value @ (Value::Number(_) | Value::Null)) => JsonObject::from_iter([(keys[0].to_owned(), value)]),
            Some(_) => return Err(format!("`expect` must be {forms}")),
            None => JsonObject::new(),
        };
        let tolerance = fields.shift_remove("tolerance").map_or(Some(DEFAULT_TOLERANCE), |value| value.as_f64());
        let tolerance = tolerance.filter(|value| *value >= 0.0).ok_or("`tolerance` must be a number, 0 or more")?;
        if fields.is_empty() {
            return Err(format!("this case expects nothing. Add `expect`: {forms}"));
        }
        if let Some(key) = fields.keys().find(|key| !keys.contains(&key.as_str())) {
            return Err(format!("`expect` has the unknown key {key:?}. It must be {forms}"));
        }
        fields.entry("error").or_insert(Value::Null);
        Ok(Self { fields, tolerance })
    }

    /// One line for each way in which `result` differs.
    pub fn differences(&self, result: &Value) -> Vec<String> {
        let mut found = Vec::new();
        if self.fields["error"].is_null() && !result["error"].is_null() {
            // All else follows from the failure.
            found.push(format!("expected no failure, got {}", result["error"]["kind"]));
        } else {
            self.fields.iter().for_each(|(key, expected)| self.compare(key, expected, &result[key], &mut found));
        }
        found
    }

    fn compare(&self, path: &str, expected: &Value, actual: &Value, found: &mut Vec<String>) {
        let agrees = match (expected, actual) {
            (Value::Object(fields), Value::Object(_)) => {
                let mut compare = |(key, field)| self.compare(&format!("{path}.{key}"), field, &actual[key], found);
                return fields.iter().for_each(|field: (&String, &Value)| compare(field));
            }
            (Value::Array(items), Value::Array(actual)) if items.len() == actual.len() => {
                for (index, (item, actual)) in items.iter().zip(actual).enumerate() {
                    self.compare(&format!("{path}[{index}]"), item, actual, found);
                }
                return;
            }
            (Value::Number(expected), Value::Number(actual)) => {
                expected.as_f64().zip(actual.as_f64()).is_some_and(|(one, other)| (one - other).abs() <= self.tolerance)
            }
            (Value::String(part), Value::String(text)) if matches!(path, "note" | "error.message") => {
                text.contains(part)
            }
            (Value::String(_), Value::Object(_)) if path == "error" => {
                return self.compare(path, &json!({"kind": expected}), actual, found);
            }
            // A string stands for a message with that content.
            (Value::String(_), Value::Object(message)) => message.get("content") == Some(expected),
            _ => expected == actual,
        };
        if !agrees {
            found.push(format!("{path}: expected {expected}, got {actual}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expectation(expect: Value) -> Result<Expectation, String> {
        let mut columns = JsonObject::from_iter([("expect".to_owned(), expect)]);
        Expectation::take(&mut columns, &["value", "metrics", "note", "turns", "error"])
    }

    #[test]
    fn only_what_is_stated_is_checked() {
        let turns = json!([{"role": "user", "content": "Lower."}]);
        let result = json!({"value": 0.1 + 0.2, "metrics": {"a": 1.0, "b": 2.0}, "note": "too long", "turns": turns});
        for (expect, difference) in [
            (json!(0.3), None),
            (json!({"value": 0.31, "tolerance": 0.02}), None),
            (json!({"metrics": {"b": 2, "absent": null}, "note": "long", "turns": ["Lower."]}), None),
            (json!(0.3001), Some("value: expected 0.3001, got 0.3")),
            (json!(null), Some("value: expected null")),
            (json!({"metrics": {"c": 0}}), Some("metrics.c: expected 0, got null")),
            (json!({"note": "short"}), Some("note: ")),
            (json!({"turns": ["Lower"]}), Some("turns[0]: ")),
            (json!({"turns": []}), Some("turns: expected []")),
            (json!({"error": "task"}), Some("error: expected \"task\", got null")),
        ] {
            let found = expectation(expect.clone()).unwrap().differences(&result);
            assert_eq!(found.len(), usize::from(difference.is_some()), "{expect}: {found:?}");
            assert!(found.iter().all(|line| line.starts_with(difference.unwrap())), "{expect}: {found:?}");
        }
    }

    #[test]
    fn a_failure_passes_only_where_it_is_expected() {
        let failed = json!({"value": null, "error": {"kind": "trap", "message": "it broke"}});
        let passes = |expect| expectation(expect).unwrap().differences(&failed).is_empty();
        assert!(passes(json!({"error": "trap"})) && passes(json!({"error": {"message": "broke"}})));
        assert!(!passes(json!(null)) && !passes(json!({"error": "timeout"})));
    }

    #[test]
    fn an_expectation_that_checks_nothing_is_refused() {
        for expect in [json!({}), json!({"tolerance": 1}), json!({"vaule": 1}), json!("1")] {
            assert!(expectation(expect).is_err_and(|problem| problem.contains("value, metrics")));
        }
    }
}
