//! The `[plugins.NAME]` table.

use std::time::Duration;

use rollout_sandbox::Limits;
use serde::{Deserialize, Serialize};

use super::JsonObject;

/// How one plugin is run and weighted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PluginSettings {
    /// A plugin that is not enabled is not even read.
    pub enabled: bool,
    /// Multiplies the plugin's score in the total reward.
    #[serde(deserialize_with = "finite")]
    pub weight: f64,
    /// The time limit of one call, written as "2s" or "500ms".
    #[serde(with = "timeout")]
    pub timeout: Duration,
    /// The memory limit of one instance in bytes, written as "256MiB".
    #[serde(with = "memory")]
    pub memory: u64,
    /// The plugin's own settings.
    pub config: JsonObject,
}

impl Default for PluginSettings {
    fn default() -> Self {
        let Limits { timeout, memory, .. } = Limits::default();
        Self { enabled: true, weight: 1.0, timeout, memory, config: JsonObject::new() }
    }
}

impl PluginSettings {
    pub(super) fn limits(&self) -> Limits {
        Limits { timeout: self.timeout, memory: self.memory, ..Limits::default() }
    }
}

fn finite<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let weight = f64::deserialize(deserializer)?;
    if weight.is_finite() { Ok(weight) } else { Err(serde::de::Error::custom("a weight must be a finite number")) }
}

/// A positive amount written with a unit.
struct Quantity {
    /// Each unit's size in the smallest one, which comes first.
    units: &'static [(&'static str, u64)],
    expected: &'static str,
}

const MILLISECONDS: Quantity = Quantity {
    units: &[("ms", 1), ("s", 1_000), ("m", 60_000), ("h", 3_600_000)],
    expected: r#"a time above zero with a unit (ms, s, m or h), such as "2s""#,
};

const BYTES: Quantity = Quantity {
    units: &[
        ("B", 1),
        ("KB", 1_000),
        ("MB", 1_000_000),
        ("GB", 1_000_000_000),
        ("KiB", 1 << 10),
        ("MiB", 1 << 20),
        ("GiB", 1 << 30),
    ],
    expected: r#"a size above zero with a unit (KiB, MiB, GiB, KB, MB or GB), such as "256MiB""#,
};

impl Quantity {
    fn parse(&self, text: &str) -> Option<u64> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
        let (_, size) = self.units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
        let amount = (number.trim().parse::<f64>().ok()? * *size as f64).round();
        // Up to 2^53 an amount survives being written and read again.
        (1.0..=(1_u64 << 53) as f64).contains(&amount).then_some(amount as u64)
    }

    fn format(&self, amount: u64) -> String {
        let (name, size) = self.units.iter().rfind(|(_, size)| amount.is_multiple_of(*size)).unwrap_or(&self.units[0]);
        format!("{}{name}", amount / size)
    }
}

impl serde::de::Visitor<'_> for Quantity {
    type Value = u64;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.expected)
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<u64, E> {
        self.parse(text).ok_or_else(|| E::invalid_value(serde::de::Unexpected::Str(text), &self))
    }
}

mod timeout {
    use super::{Duration, MILLISECONDS};

    pub fn serialize<S: serde::Serializer>(timeout: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&MILLISECONDS.format(timeout.as_millis().try_into().unwrap_or(u64::MAX)))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        deserializer.deserialize_str(MILLISECONDS).map(Duration::from_millis)
    }
}

mod memory {
    use super::BYTES;

    pub fn serialize<S: serde::Serializer>(bytes: &u64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BYTES.format(*bytes))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
        deserializer.deserialize_str(BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_are_written_as_documented() {
        let text = toml::to_string(&PluginSettings::default()).unwrap();
        assert_eq!(text, "enabled = true\nweight = 1.0\ntimeout = \"2s\"\nmemory = \"256MiB\"\n\n[config]\n");
    }

    #[test]
    fn settings_survive_being_written_and_read() {
        let text = "weight = -2\ntimeout = '1.5 s'\nmemory = '100mb'\nconfig = { level = 1 }";
        let settings: PluginSettings = toml::from_str(text).unwrap();
        assert_eq!(settings.weight, -2.0);
        assert_eq!(
            settings.limits(),
            Limits { timeout: Duration::from_millis(1500), memory: 100_000_000, ..Limits::default() }
        );
        assert_eq!(settings.config["level"], 1);
        assert_eq!(toml::from_str::<PluginSettings>(&toml::to_string(&settings).unwrap()).unwrap(), settings);
    }

    #[test]
    fn a_bad_value_is_told_the_right_form() {
        for (text, hint) in [
            ("timeout = 2", "such as \"2s\""),
            ("timeout = '2'", "such as \"2s\""),
            ("timeout = '0s'", "above zero"),
            ("timeout = '-1s'", "above zero"),
            ("timeout = '99999999999999999999h'", "such as"),
            ("memory = '2s'", "such as \"256MiB\""),
            ("memory = 'lots'", "such as \"256MiB\""),
            ("weight = nan", "finite"),
            ("wieght = 1", "unknown field"),
        ] {
            let error = toml::from_str::<PluginSettings>(text).unwrap_err();
            assert!(error.message().contains(hint), "{text}: {error}");
        }
    }
}
