//! Column names with dots, which reach into nested columns.

use std::borrow::Cow;

use serde_json::Value;

use crate::{JsonObject, Task};

/// The column of that very name, or else the value that its dots lead to. A number picks from a list.
pub fn column<'a>(columns: &'a JsonObject, name: &str) -> Option<&'a Value> {
    if let Some(value) = columns.get(name) {
        return Some(value);
    }
    let (outer, path) = name.split_once('.')?;
    path.split('.').try_fold(columns.get(outer)?, |value, part| match value {
        Value::Array(items) => items.get(part.parse::<usize>().ok()?),
        _ => value.get(part),
    })
}

impl Task {
    /// A column of `data`. Dots reach into a nested one, as in `reward_model.ground_truth`.
    pub fn column(&self, name: &str) -> Option<&Value> {
        column(&self.data, name)
    }

    /// With each nested value that a plugin names as a column of its own, so that no plugin has to follow dots.
    pub(crate) fn with_nested_columns(&self, names: &[String]) -> Cow<'_, Self> {
        let mut task = Cow::Borrowed(self);
        for name in names.iter().filter(|name| !self.data.contains_key(*name)) {
            if let Some(value) = self.column(name) {
                task.to_mut().data.insert(name.clone(), value.clone());
            }
        }
        task
    }
}
