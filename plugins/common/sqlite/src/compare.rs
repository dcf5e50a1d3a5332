//! When two results are equal.

use std::fmt;

use rusqlite::types::ValueRef;
use serde::Deserialize;

use crate::database::Rows;

/// From here on every real is whole, though it may have been rounded.
const ALL_WHOLE: f64 = (1u64 << (f64::MANTISSA_DIGITS - 1)) as f64;

/// A value. Once [`crate::rounding`] has seen them, equal values are identical: 1.0 is the integer 1.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cell {
    Null,
    Integer(i64),
    RealBits(u64),
    Text(Vec<u8>),
    Blob(Vec<u8>),
}

impl From<ValueRef<'_>> for Cell {
    fn from(value: ValueRef<'_>) -> Self {
        match value {
            ValueRef::Null => Self::Null,
            ValueRef::Integer(integer) => Self::Integer(integer),
            ValueRef::Real(real) if real.abs() < ALL_WHOLE => Self::number(real),
            ValueRef::Real(real) => Self::RealBits(real.to_bits()),
            ValueRef::Text(text) => Self::Text(text.into()),
            ValueRef::Blob(blob) => Self::Blob(blob.into()),
        }
    }
}

impl Cell {
    pub(crate) fn number(real: f64) -> Self {
        const INTEGERS: std::ops::Range<f64> = i64::MIN as f64..-(i64::MIN as f64);
        if real.fract() == 0.0 && INTEGERS.contains(&real) {
            Self::Integer(real as i64)
        } else {
            Self::RealBits(real.to_bits())
        }
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> u64 {
        let heap = if let Self::Text(bytes) | Self::Blob(bytes) = self { bytes.len() } else { 0 };
        (size_of::<Self>() + heap) as u64
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    /// Spider's: some order of the columns makes the rows equal.
    TestSuite,
    /// The sets of rows are equal.
    Bird,
}

/// Which orders count under the test-suite rule.
#[derive(Clone, Copy)]
pub struct Order {
    pub rows: bool,
    pub columns: bool,
}

/// Why a query's result does not count as the gold query's.
pub enum Difference {
    Count { of: &'static str, actual: usize, expected: usize },
    Other(&'static str),
}

impl Difference {
    /// In words that give away nothing of the gold result.
    pub fn hint(&self) -> String {
        match self {
            Self::Count { of, actual, expected } if actual < expected => format!("there are too few {of}"),
            Self::Count { of, .. } => format!("there are too many {of}"),
            Self::Other(text) => (*text).into(),
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count { of, actual, expected } => {
                write!(formatter, "the number of {of} is {actual} and should be {expected}")
            }
            Self::Other(text) => formatter.write_str(text),
        }
    }
}

impl Rule {
    /// How many of a reply's rows the comparison looks at.
    pub fn rows_needed(self, expected: &Rows) -> usize {
        match self {
            Self::TestSuite => expected.count,
            Self::Bird => usize::MAX,
        }
    }

    /// How `actual` differs from `expected`, if it does.
    pub fn difference(self, expected: &Rows, actual: &Rows, order: Order) -> Option<Difference> {
        match self {
            _ if expected.count == actual.count && expected.columns == actual.columns => None,
            Self::TestSuite => test_suite_difference(expected, actual, order),
            Self::Bird => {
                (row_set(expected) != row_set(actual)).then_some(Difference::Other("the sets of rows differ"))
            }
        }
    }
}

fn sorted_rows(rows: &Rows) -> Vec<Vec<&Cell>> {
    let row = |index: usize| rows.columns.iter().map(|column| &column[index]).collect();
    let mut rows: Vec<_> = (0..rows.count).map(row).collect();
    rows.sort_unstable();
    rows
}

fn row_set(rows: &Rows) -> Vec<Vec<&Cell>> {
    let mut rows = sorted_rows(rows);
    rows.dedup();
    rows
}

/// Rows are a sequence when their order counts, and else a multiset.
fn test_suite_difference(expected: &Rows, actual: &Rows, order: Order) -> Option<Difference> {
    let wanted = &expected.columns;
    let got = &actual.columns;
    if expected.count != actual.count {
        Some(Difference::Count { of: "rows", actual: actual.count, expected: expected.count })
    } else if expected.count == 0 || (!order.columns && sorted(wanted) == sorted(got)) {
        None
    } else if wanted.len() != got.len() {
        Some(Difference::Count { of: "columns", actual: got.len(), expected: wanted.len() })
    } else if !same_rows_in_any_order(wanted, got) {
        Some(Difference::Other("the values differ"))
    } else if order.columns && sorted_rows(expected) != sorted_rows(actual) {
        Some(Difference::Other("the columns are in the wrong order"))
    } else {
        order.rows.then_some(Difference::Other("the rows are in the wrong order"))
    }
}

fn sorted<T: Ord>(items: &[T]) -> Vec<&T> {
    let mut items: Vec<&T> = items.iter().collect();
    items.sort_unstable();
    items
}

fn same_rows_in_any_order(wanted: &[Vec<Cell>], got: &[Vec<Cell>]) -> bool {
    let one_class = vec![0; wanted[0].len()];
    assign(wanted, &sorted(got), &one_class, &one_class)
}

/// Finds a column of `unused` for each of `wanted`, backtracking. Rows, on either side, that agree on the columns
/// assigned so far share a class, so each step looks at one column only.
fn assign(wanted: &[Vec<Cell>], unused: &[&Vec<Cell>], wanted_classes: &[usize], got_classes: &[usize]) -> bool {
    let Some((column, later)) = wanted.split_first() else { return true };
    let (wanted_keys, wanted_classes) = refine(wanted_classes, column);
    // `unused` is sorted, so this tries identical columns once.
    (0..unused.len()).filter(|&index| index == 0 || unused[index] != unused[index - 1]).any(|index| {
        let (got_keys, got_classes) = refine(got_classes, unused[index]);
        let others = [&unused[..index], &unused[index + 1..]].concat();
        got_keys == wanted_keys && assign(later, &others, &wanted_classes, &got_classes)
    })
}

/// Each row's class and value, sorted, and each row's new class: the first place of its pair in that list.
fn refine<'a>(classes: &[usize], column: &'a [Cell]) -> (Vec<(usize, &'a Cell)>, Vec<usize>) {
    let rows = classes.iter().copied().zip(column);
    let mut keys: Vec<_> = rows.clone().collect();
    keys.sort_unstable();
    let classes = rows.map(|row| keys.partition_point(|key| *key < row)).collect();
    (keys, classes)
}
