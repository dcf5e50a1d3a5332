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

    /// In milliseconds, largest first.
    const UNITS: [(&str, u32); 4] = [("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1)];

    /// In the largest unit that divides it. Saved plugin settings are compared as text, so this form must not change.
    pub fn serialize<S: serde::Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        let millis = time.as_millis();
        let divides = |&(_, size): &(&str, u32)| millis > 0 && millis.is_multiple_of(size.into());
        let (unit, size) = UNITS.into_iter().find(divides).unwrap_or(("s", 1_000));
        serializer.collect_str(&format_args!("{}{unit}", millis / u128::from(size)))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        let expected = r#"a time above zero with a unit (ms, s, m or h), such as "2s""#;
        deserializer.deserialize_str(WithUnit { expected, parse })
    }

    fn parse(text: &str) -> Option<Duration> {
        // To humantime, "5M" is five months.
        let text = text.to_lowercase();
        let millis = in_one_unit(&text).or_else(|| Some(humantime::parse_duration(&text).ok()?.as_secs_f64() * 1e3))?;
        let millis = millis.round();
        (1.0..=LARGEST as f64).contains(&millis).then(|| Duration::from_millis(millis as u64))
    }

    /// The milliseconds in any decimal number of one unit. humantime refuses some, such as ".5s" and "0.001h".
    fn in_one_unit(text: &str) -> Option<f64> {
        UNITS.into_iter().find_map(|(unit, size)| {
            let number: f64 = text.trim().strip_suffix(unit)?.trim().parse().ok()?;
            Some(number * f64::from(size))
        })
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

pub(super) mod optional_byte_size {
    use serde::{Deserialize, Serialize};

    #[derive(Deserialize, Serialize)]
    struct Size(#[serde(with = "super::byte_size")] u64);

    pub fn serialize<S: serde::Serializer>(bytes: &Option<u64>, serializer: S) -> Result<S::Ok, S::Error> {
        bytes.map(Size).serialize(serializer)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
        Ok(Option::<Size>::deserialize(deserializer)?.map(|size| size.0))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, value::Serializer};

    use super::duration;

    fn rewritten(text: &str) -> Value {
        let time = duration::deserialize(Value::from(text)).unwrap();
        duration::serialize(&time, Serializer).unwrap()
    }

    #[test]
    fn a_time_is_written_in_the_largest_unit_that_divides_it() {
        for text in ["90s", "1500ms", "24h", "61m"] {
            assert_eq!(rewritten(text), text);
        }
        assert_eq!(rewritten("1m 30s"), "90s");
        assert_eq!(rewritten("120s"), "2m");
    }

    #[test]
    fn any_decimal_number_is_read_to_the_nearest_millisecond() {
        let cases = [(".5s", "500ms"), ("2.s", "2s"), ("+2s", "2s"), ("0.001h", "3600ms"), ("1600us", "2ms")];
        for (text, written) in cases {
            assert_eq!(rewritten(text), written);
        }
        for text in ["-1s", "0.4ms", "nans", "infs", "s", "2"] {
            assert!(duration::deserialize(Value::from(text)).is_err(), "{text}");
        }
    }
}
