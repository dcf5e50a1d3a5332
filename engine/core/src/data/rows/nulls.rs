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

/// Gives each row the columns that others have, as nulls. A row that lacks the `required` one is left to be refused.
pub(super) fn fill_columns(path: &Path, rows: &mut [Row], required: Option<&str>, mut limit: Expansion) -> Result<()> {
    let mut seen = HashSet::new();
    let keys = rows.iter().flat_map(|row| row.columns.keys());
    let names: Vec<String> = keys.filter(|name| seen.insert(*name)).cloned().collect();

    let size = |name: &String| Size::value(name.len()).in_memory();
    let whole: usize = names.iter().map(size).sum();
    if rows.iter().any(|row| limit.add(whole - row.columns.keys().map(size).sum::<usize>()).is_err()) {
        return Err(Error::bad_data(format!(
            "the rows of {} have {} different columns, and giving each row all of them would pass the limit on \
             expansion. Put the keys that vary in one object",
            path.display(),
            names.len()
        ))
        .with_path(path));
    }

    let lower_names: Vec<String> = names.iter().map(|name| name.to_lowercase()).collect();
    let required = required.map(str::to_lowercase);
    for row in rows.iter_mut().filter(|row| row.columns.len() < names.len()) {
        // A null must not hide a column that this row spells in another letter case.
        let own: HashSet<String> = row.columns.keys().map(|name| name.to_lowercase()).chain(required.clone()).collect();
        let missing = names.iter().zip(&lower_names).filter(|(_, lower)| !own.contains(*lower));
        row.columns.extend(missing.map(|(name, _)| (name.clone(), Value::Null)));
    }
    Ok(())
}
