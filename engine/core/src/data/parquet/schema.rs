//! A file's schema as the shape of JSON values.

use std::ops::Range;

use parquet::basic::{ConvertedType, LogicalType, Repetition};
use parquet::schema::types::{SchemaDescriptor, Type};

use super::fault::Fault;
use crate::data::rows::limits::{MAX_NESTING, TOO_DEEP};

pub(super) struct Node {
    /// The definition level from which it is not null. A list or map has items from the next.
    pub definition: u8,
    /// The leaf columns below it, of which there is at least one.
    pub leaves: Range<usize>,
    pub shape: Shape,
}

pub(super) enum Shape {
    Scalar,
    /// Arrow's type for a key that was null wherever it was written.
    Null,
    Struct(Vec<(String, Node)>),
    /// `repetition` is the level of every item after the first.
    List {
        repetition: u8,
        item: Box<Node>,
    },
    Map {
        repetition: u8,
        key: Box<Node>,
        value: Box<Node>,
    },
}

/// The columns of a row.
pub(super) fn fields(schema: &SchemaDescriptor) -> Result<Vec<(String, Node)>, Fault> {
    // A list takes two steps of a path. This also keeps levels within a byte.
    if schema.columns().iter().any(|leaf| leaf.path().parts().len() > 2 * MAX_NESTING) {
        return Err(Fault::InRow(TOO_DEEP.into()));
    }
    Leaves(0).fields(schema.root_schema(), Depth { definition: 0, repetition: 0 })
}

#[derive(Clone, Copy)]
struct Depth {
    definition: u8,
    repetition: u8,
}

impl Depth {
    fn optional(self) -> Self {
        Self { definition: self.definition + 1, ..self }
    }

    fn repeated(self) -> Self {
        Self { definition: self.definition + 1, repetition: self.repetition + 1 }
    }
}

/// Counts the leaf columns so far.
struct Leaves(usize);

impl Leaves {
    fn fields(&mut self, group: &Type, depth: Depth) -> Result<Vec<(String, Node)>, Fault> {
        group.get_fields().iter().map(|field| Ok((field.name().to_owned(), self.field(field, depth)?))).collect()
    }

    fn field(&mut self, field: &Type, depth: Depth) -> Result<Node, Fault> {
        match field.get_basic_info().repetition() {
            Repetition::REQUIRED => self.node(field, depth),
            Repetition::OPTIONAL => self.node(field, depth.optional()),
            Repetition::REPEATED => {
                let item = self.node(field, depth.repeated())?;
                let leaves = item.leaves.clone();
                let shape = Shape::List { repetition: depth.repeated().repetition, item: item.into() };
                Ok(Node { definition: depth.definition, leaves, shape })
            }
        }
    }

    /// One occurrence of a field.
    fn node(&mut self, field: &Type, depth: Depth) -> Result<Node, Fault> {
        let first = self.0;
        let shape = if field.is_primitive() {
            self.0 += 1;
            let is_null = field.get_basic_info().logical_type() == Some(LogicalType::Unknown);
            if is_null { Shape::Null } else { Shape::Scalar }
        } else {
            self.group(field, depth)?
        };
        if first == self.0 {
            return Err(Fault::Unreadable(format!("the struct {:?} has no fields", field.name())));
        }
        Ok(Node { definition: depth.definition, leaves: first..self.0, shape })
    }

    fn group(&mut self, group: &Type, depth: Depth) -> Result<Shape, Fault> {
        use ConvertedType::{LIST, MAP, MAP_KEY_VALUE};
        let annotation = group.get_basic_info().converted_type();
        let repeated = match (annotation, group.get_fields()) {
            (LIST | MAP | MAP_KEY_VALUE, [only]) if only.get_basic_info().repetition() == Repetition::REPEATED => only,
            _ => return Ok(Shape::Struct(self.fields(group, depth)?)),
        };
        let depth = depth.repeated();
        let repetition = depth.repetition;
        // Early writers repeated the item itself, under these names if it was a struct of one field.
        let is_item = repeated.name() == "array" || repeated.name().ends_with("_tuple");
        Ok(match if repeated.is_group() { repeated.get_fields() } else { &[] } {
            [key, value] if annotation != LIST => {
                Shape::Map { repetition, key: self.field(key, depth)?.into(), value: self.field(value, depth)?.into() }
            }
            [item] if !is_item => Shape::List { repetition, item: self.field(item, depth)?.into() },
            _ => Shape::List { repetition, item: self.node(repeated, depth)?.into() },
        })
    }
}
