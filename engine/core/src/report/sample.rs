//! A line of `samples.jsonl`, of which little is parsed until it is shown.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::html::shorten;

const MOST_COLUMNS: usize = 24;
const MOST_COLUMN_CHARACTERS: usize = 400;

#[derive(Deserialize)]
pub(super) struct SampleLine<'a> {
    pub step: u64,
    pub phase: String,
    pub group: u64,
    pub sample: u64,
    pub reward: Option<f64>,
    #[serde(skip)]
    pub bytes: &'a [u8],
}

/// A task's columns may be far larger than all the rest, so they are never built as values.
#[derive(Deserialize)]
struct Shown<'a> {
    #[serde(borrow, default)]
    task: ShownTask<'a>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Default, Deserialize)]
struct ShownTask<'a> {
    id: Option<Value>,
    level: Option<Value>,
    #[serde(borrow)]
    data: Option<BTreeMap<String, &'a RawValue>>,
}

impl<'a> SampleLine<'a> {
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        Some(Self { bytes, ..serde_json::from_slice(bytes).ok()? })
    }

    /// The whole line, with its task's columns as short texts.
    pub fn shown(&self) -> Value {
        let Ok(Shown { task, mut rest }) = serde_json::from_slice(self.bytes) else { return Value::Null };
        // The page has these two elsewhere.
        let is_shown =
            |(name, value): &(String, &RawValue)| name != "prompt" && name != "level" && value.get() != "null";
        let brief = |(name, value): (String, &RawValue)| {
            let text = serde_json::from_str::<String>(value.get());
            (name, shorten(text.as_deref().unwrap_or(value.get()), MOST_COLUMN_CHARACTERS).into())
        };
        let columns: Map<_, _> =
            task.data.into_iter().flatten().filter(is_shown).take(MOST_COLUMNS).map(brief).collect();
        rest.insert("task".into(), json!({"id": task.id, "level": task.level, "data": columns}));
        rest.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_kept_whole_but_for_its_long_columns() {
        let line = |data: Value| {
            let task = json!({"id": "a:1", "level": "easy", "data": data});
            json!({"step": 1, "phase": "train", "group": 0, "sample": 0, "task": task, "reward": 0.1, "seed": u64::MAX})
        };
        let written = line(json!({"answer": "a\nb", "cases": vec![0; 5000], "hint": null, "prompt": "?"})).to_string();
        let cases = format!("[{}0 [… 9601 characters …] {}0]", "0,".repeat(99), "0,".repeat(99));
        let shown = SampleLine::read(written.as_bytes()).unwrap().shown();
        assert_eq!(shown, line(json!({"answer": "a\nb", "cases": cases})));
    }
}
