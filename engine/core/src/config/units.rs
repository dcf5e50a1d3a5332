//! Times and sizes, which are written with a unit.

use std::fmt;

use serde::de::{Error, Unexpected, Visitor};

/// The most milliseconds or bytes. It keeps sums of them from overflowing.
const LARGEST: u64 = 1 << 53;

/// Reads a string, and gives the right form in every error.
struct WithUnit<T> {
    expected: &'static str,
    parse: fn(&str) -> Option<T>,
}

impl<T> Visitor<'_> for WithUnit<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.expected)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        (self.parse)(text).ok_or_else(|| E::invalid_value(Unexpected::Str(text), &self))
    }
}

pub(super) mod duration {
    use std::time::Duration;

    use super::{LARGEST, WithUnit};

    pub fn serialize<S: serde::Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_duration(*time))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        let expected = r#"a time above zero with a unit (ms, s, m or h), such as "2s""#;
        deserializer.deserialize_str(WithUnit { expected, parse })
    }

    fn parse(text: &str) -> Option<Duration> {
        // To humantime, "5M" is five months.
        let time = humantime::parse_duration(&text.to_lowercase()).ok()?;
        (Duration::from_millis(1)..=Duration::from_millis(LARGEST)).contains(&time).then_some(time)
    }
}

pub(super) mod byte_size {
    use bytesize::{ByteSize, GB, GIB, KB, KIB, MB, MIB};

    use super::{LARGEST, WithUnit};

    /// In a unit that divides it, since `ByteSize` rounds what it displays.
    pub fn serialize<S: serde::Serializer>(bytes: &u64, serializer: S) -> Result<S::Ok, S::Error> {
        let units = [("GiB", GIB), ("MiB", MIB), ("KiB", KIB), ("GB", GB), ("MB", MB), ("KB", KB)];
        let (unit, size) = units.into_iter().find(|&(_, size)| bytes.is_multiple_of(size)).unwrap_or(("B", 1));
        serializer.collect_str(&format_args!("{}{unit}", bytes / size))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
        let expected = r#"a size above zero with a unit (KiB, MiB, GiB, KB, MB or GB), such as "256MiB""#;
        deserializer.deserialize_str(WithUnit { expected, parse })
    }

    fn parse(text: &str) -> Option<u64> {
        let bytes = text.parse::<ByteSize>().ok()?.as_u64();
        let has_unit = text.contains(char::is_alphabetic);
        (has_unit && (1..=LARGEST).contains(&bytes)).then_some(bytes)
    }
}
