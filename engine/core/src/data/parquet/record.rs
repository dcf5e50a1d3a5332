//! Puts rows together from their leaf columns, and stops as soon as one passes a limit.

use serde_json::{Map, Value};

use super::column::{Column, Entry};
use super::fault::Fault;
use super::pages::Budget;
use super::schema::{Node, Shape};
use crate::data::rows::limits::Size;

/// The rows of one row group.
pub(super) struct Records<'a> {
    columns: Vec<Column>,
    budget: &'a mut Budget,
    /// Of the row so far.
    size: Size,
}

impl<'a> Records<'a> {
    pub fn new(columns: Vec<Column>, budget: &'a mut Budget) -> Self {
        Self { columns, budget, size: Size::default() }
    }

    pub fn read(&mut self, fields: &[(String, Node)]) -> Result<Map<String, Value>, Fault> {
        self.size = Size::value(0);
        let mut row = Map::with_capacity(fields.len());
        for (name, node) in fields {
            let value = self.value_or_null(node)?;
            self.insert(&mut row, name.clone(), value)?;
        }
        Ok(row)
    }

    /// Gives the pages back to the budget.
    pub fn finish(self) -> Result<(), Fault> {
        for mut column in self.columns {
            if column.peek(self.budget)?.is_some() {
                return Err(Fault::damaged("a column has more rows than its row group"));
            }
        }
        Ok(())
    }

    fn value_or_null(&mut self, node: &Node) -> Result<Value, Fault> {
        match self.value(node)? {
            Some(value) => Ok(value),
            None => self.count(Size::value(0)).map(|()| Value::Null),
        }
    }

    fn value(&mut self, node: &Node) -> Result<Option<Value>, Fault> {
        if self.entry(node.leaves.start)?.definition < node.definition {
            self.skip(node)?;
            return Ok(None);
        }
        let value = match &node.shape {
            Shape::Scalar | Shape::Null => {
                let value = self.columns[node.leaves.start].take(self.budget)?;
                self.count(Size::of(&value))?;
                return Ok(Some(value));
            }
            Shape::Struct(fields) => self.object(fields)?.into(),
            Shape::List { repetition, item } => {
                let mut items = Vec::new();
                self.repeat(node, *repetition, |records| records.value_or_null(item).map(|item| items.push(item)))?;
                items.into()
            }
            Shape::Map { repetition, key, value } => {
                let mut entries = Map::new();
                self.repeat(node, *repetition, |records| {
                    let key = records.value_or_null(key)?;
                    let key = key.as_str().map_or_else(|| key.to_string(), str::to_owned);
                    entries.insert(key, records.value_or_null(value)?);
                    Ok(())
                })?;
                entries.into()
            }
        };
        self.count(Size::value(0))?;
        Ok(Some(value))
    }

    /// Arrow fills in a null for each key that an object lacks and another has, so null fields are left out.
    fn object(&mut self, fields: &[(String, Node)]) -> Result<Map<String, Value>, Fault> {
        let mut object = Map::new();
        for (name, node) in fields {
            let value = match node.shape {
                Shape::Null => Some(self.value_or_null(node)?),
                _ => self.value(node)?,
            };
            if let Some(value) = value {
                self.insert(&mut object, name.clone(), value)?;
            }
        }
        Ok(object)
    }

    fn insert(&mut self, object: &mut Map<String, Value>, key: String, value: Value) -> Result<(), Fault> {
        self.count(Size { bytes: key.len(), values: 0 })?;
        if object.contains_key(&key) {
            return Err(Fault::InRow(format!("there are two columns or fields named {key:?}. Rename one")));
        }
        object.insert(key, value);
        Ok(())
    }

    /// Calls `read` for each item of a list or map.
    fn repeat(
        &mut self,
        node: &Node,
        repetition: u8,
        mut read: impl FnMut(&mut Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if self.entry(node.leaves.start)?.definition == node.definition {
            return self.skip(node);
        }
        read(self)?;
        while self.columns[node.leaves.start].peek(self.budget)?.is_some_and(|next| next.repetition == repetition) {
            read(self)?;
        }
        Ok(())
    }

    /// A null or an empty list has one entry in each column below it.
    fn skip(&mut self, node: &Node) -> Result<(), Fault> {
        for leaf in node.leaves.clone() {
            self.entry(leaf)?;
            self.columns[leaf].skip();
        }
        Ok(())
    }

    fn entry(&mut self, leaf: usize) -> Result<Entry, Fault> {
        self.columns[leaf].peek(self.budget)?.ok_or_else(|| Fault::damaged("a column has too few rows"))
    }

    fn count(&mut self, size: Size) -> Result<(), Fault> {
        self.size = self.size.plus(size);
        self.size.check_row().map_err(|problem| Fault::InRow(problem.into()))
    }
}
