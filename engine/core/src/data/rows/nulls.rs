//! Arrow gives every row and message all the keys that any has, and fills the gaps with nulls. JSON leaves the gaps.
//! Both are brought to one form.

use std::collections::HashSet;
use std::path::Path;

use serde_json::Value;

use super::limits::{Expansion, Size};
use super::row::Row;
use crate::{Error, Result};

/// In the usual form, or in ShareGPT's.
pub(super) fn is_message(value: &Value) -> bool {
    value["role"].is_string() || value["from"].is_string() && value["value"].is_string()
}

/// Templates ask whether a message has a key, so a null one must go. But they all read `content`.
pub(super) fn tidy_chat(column: &mut Value) {
    let Some(messages) = column.as_array_mut().filter(|items| items.iter().all(is_message)) else { return };
    for message in messages.iter_mut().filter_map(Value::as_object_mut) {
        message.retain(|_, value| !value.is_null());
        if message.contains_key("tool_calls") && !message.contains_key("content") {
            message.shift_insert(1, "content".into(), Value::Null);
        }
    }
}

/// Takes the null fields out of all objects in `value`, but for those with a `kept` key.
pub(crate) fn remove_nulls(value: &mut Value, kept: &[&str]) {
    match value {
        Value::Object(fields) => {
            fields.retain(|key, field| !field.is_null() || kept.contains(&key.as_str()));
            fields.values_mut().for_each(|field| remove_nulls(field, kept));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| remove_nulls(item, kept)),
        _ => {}
    }
}

/// The columns that any row of a file has.
#[derive(Default)]
pub(super) struct AllColumns {
    /// In the order in which they came, each with its spelling in lower case.
    names: Vec<(String, String)>,
    seen: HashSet<String>,
    rows: usize,
    /// What the rows' own columns would take as nulls.
    written_bytes: usize,
}

impl AllColumns {
    pub fn add(&mut self, row: &Row) {
        self.rows += 1;
        for name in row.columns.keys() {
            self.written_bytes += null_bytes(name);
            if !self.seen.contains(name) {
                self.seen.insert(name.clone());
                self.names.push((name.clone(), name.to_lowercase()));
            }
        }
    }

    /// Refuses a file in which the nulls for all missing columns would pass the limit.
    pub fn check_filling(&self, path: &Path, limit: Expansion) -> Result<()> {
        let whole_row: usize = self.names.iter().map(|(name, _)| null_bytes(name)).sum();
        if whole_row.saturating_mul(self.rows) - self.written_bytes <= limit.left() {
            return Ok(());
        }
        Err(Error::bad_data(format!(
            "the rows of {} have {} different columns, and giving each row all of them would pass the limit on \
             expansion. Put the keys that vary in one object",
            path.display(),
            self.names.len()
        ))
        .with_path(path))
    }

    /// Gives the row the columns that others have, as nulls. One that lacks the `required` one is left to be refused.
    pub fn fill(&self, row: &mut Row, required: Option<&str>) {
        if row.columns.len() == self.names.len() {
            return;
        }
        // A null must not hide a column that this row spells in another letter case.
        let own = row.columns.keys().map(String::as_str).chain(required);
        let own: HashSet<String> = own.map(str::to_lowercase).collect();
        let missing = self.names.iter().filter(|(_, lower)| !own.contains(lower));
        row.columns.extend(missing.map(|(name, _)| (name.clone(), Value::Null)));
    }
}

fn null_bytes(name: &str) -> usize {
    Size::value(name.len()).in_memory()
}
