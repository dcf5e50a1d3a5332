//! How large a row may be, and how far a file may expand as it is read.

use serde_json::{Map, Value};

pub const MAX_ROW_BYTES: usize = 16 << 20;
pub const MAX_ROW_VALUES: usize = 1_000_000;
/// Well within what the JSON parsers of plugins take.
pub const MAX_NESTING: usize = 64;
pub const TOO_LARGE: &str = "this row is larger than the limit of 16 MiB. Give plugins large inputs as `files`";
pub const TOO_MANY: &str = "this row has more values than the limit of 1,000,000. Give plugins large inputs as `files`";
pub const TOO_DEEP: &str = "this row nests lists and objects deeper than the limit of 64";

/// About what a value takes in memory, beside its text.
pub const VALUE_BYTES: usize = 100;

#[derive(Clone, Copy, Default)]
pub struct Size {
    /// Of strings and keys.
    pub bytes: usize,
    pub values: usize,
}

impl Size {
    pub fn of(value: &Value) -> Self {
        match value {
            Value::String(text) => Self::value(text.len()),
            Value::Array(items) => items.iter().map(Self::of).fold(Self::value(0), Self::plus),
            Value::Object(fields) => Self::of_object(fields),
            _ => Self::value(0),
        }
    }

    pub fn of_object(fields: &Map<String, Value>) -> Self {
        let keys = fields.keys().map(String::len).sum();
        fields.values().map(Self::of).fold(Self::value(keys), Self::plus)
    }

    /// One value with this much text.
    pub fn value(bytes: usize) -> Self {
        Self { bytes, values: 1 }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, values: self.values + other.values }
    }

    pub fn in_memory(self) -> usize {
        self.bytes + self.values * VALUE_BYTES
    }

    #[cfg(feature = "parquet")]
    pub fn check_row(self) -> Result<(), &'static str> {
        match self {
            Self { bytes, .. } if bytes > MAX_ROW_BYTES => Err(TOO_LARGE),
            Self { values, .. } if values > MAX_ROW_VALUES => Err(TOO_MANY),
            _ => Ok(()),
        }
    }
}

/// Counts bytes against a limit that grows with the file, so that large data sets load and small files stay small.
pub struct Expansion {
    base: usize,
    ratio: usize,
    file_bytes: usize,
    used: usize,
}

impl Expansion {
    /// For all of a file's rows. Parquet stores a system prompt that every row repeats only once, hence the ratio.
    pub fn rows(file_bytes: usize) -> Self {
        Self { base: 256 << 20, ratio: 2000, file_bytes, used: 0 }
    }

    /// For what is held beside the rows: decompressed text, or the Parquet pages that are open.
    pub fn unpacked(file_bytes: usize) -> Self {
        Self { base: 128 << 20, ratio: 200, file_bytes, used: 0 }
    }

    fn limit(&self) -> usize {
        self.base.saturating_add(self.ratio.saturating_mul(self.file_bytes))
    }

    pub fn left(&self) -> usize {
        self.limit().saturating_sub(self.used)
    }

    pub fn add(&mut self, bytes: usize) -> Result<(), String> {
        if bytes > self.left() {
            return Err(self.exceeded());
        }
        self.used += bytes;
        Ok(())
    }

    pub fn exceeded(&self) -> String {
        format!(
            "the file expands past the limit of {} MiB ({} MiB and {} times its size). If its rows are meant to \
             be so large, write them as uncompressed JSONL",
            self.limit() >> 20,
            self.base >> 20,
            self.ratio
        )
    }

    #[cfg(feature = "parquet")]
    pub fn release(&mut self, bytes: usize) {
        self.used -= bytes;
    }
}
