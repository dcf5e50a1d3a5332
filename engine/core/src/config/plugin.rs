//! The `[plugins.NAME]` table.

use std::{path::PathBuf, sync::Arc, time::Duration};

use rollout_sandbox::{Grants, Limits, Models, printable};
use serde::{Deserialize, Serialize};

use crate::types::{JsonObject, ScoreRange};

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
    /// The least and the greatest score that the plugin gives.
    pub range: Option<ScoreRange>,
    pub on_failure: OnFailure,
    /// The run ends after this many steps with failures and no score. 0 is never.
    pub max_failed_steps: u64,
    /// A grant: this folder, read-only.
    pub files: Option<PathBuf>,
    /// A grant: the host's models.
    pub models: bool,
    /// How long one call may keep the host's models working.
    #[serde(with = "duration")]
    pub models_timeout: Duration,
    /// The time limit of one call, written as "2s" or "500ms".
    #[serde(with = "duration")]
    pub timeout: Duration,
    /// The memory limit of one instance in bytes, written as "256MiB".
    #[serde(with = "memory")]
    pub memory: u64,
    /// The plugin's own settings.
    pub config: JsonObject,
}

impl Default for PluginSettings {
    fn default() -> Self {
        let Limits { timeout, memory, models_timeout } = Limits::default();
        Self {
            enabled: true,
            weight: 1.0,
            range: None,
            on_failure: OnFailure::Worst,
            max_failed_steps: 3,
            files: None,
            models: false,
            models_timeout,
            timeout,
            memory,
            config: JsonObject::new(),
        }
    }
}

impl PluginSettings {
    pub(crate) fn limits(&self) -> Limits {
        Limits { timeout: self.timeout, memory: self.memory, models_timeout: self.models_timeout }
    }

    pub(crate) fn grants(&self, models: Arc<dyn Models>) -> Grants {
        Grants { files: self.files.clone(), models: self.models.then_some(models) }
    }

    /// The same settings, usable from any folder.
    pub fn with_absolute_paths(&self) -> Self {
        let files = self.files.clone().map(|folder| std::path::absolute(&folder).unwrap_or(folder));
        Self { files, ..self.clone() }
    }

    /// As a run records them.
    pub fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(self.with_absolute_paths()).unwrap_or_default()
    }
}

/// The key of a plugin's table, as a settings file and `--set` take it.
pub fn table_name(plugin: &str) -> String {
    let is_bare = plugin.chars().all(|character| character.is_ascii_alphanumeric() || "-_".contains(character));
    let plugin = printable(plugin);
    if is_bare { format!("plugins.{plugin}") } else { format!("plugins.\"{plugin}\"") }
}

/// What a failed call is worth.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    /// The worst score that the plugin is known to give, and a rank below every rollout that it scored.
    Worst,
    /// The rollout is left out of the advantages.
    Skip,
    /// The run ends.
    Stop,
    /// This score, before the weight.
    #[serde(untagged)]
    Value(f64),
}

impl<'de> Deserialize<'de> for OnFailure {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        match (value.as_str(), value.as_f64()) {
            (Some("worst"), _) => Ok(Self::Worst),
            (Some("skip"), _) => Ok(Self::Skip),
            (Some("stop"), _) => Ok(Self::Stop),
            (_, Some(score)) => Ok(Self::Value(score)),
            _ => Err(serde::de::Error::custom(r#"it must be "worst", "skip", "stop" or a finite number"#)),
        }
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

pub mod duration {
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
        let expected = "enabled = true\nweight = 1.0\non_failure = \"worst\"\nmax_failed_steps = 3\nmodels = false\n\
            models_timeout = \"1m\"\ntimeout = \"2s\"\nmemory = \"256MiB\"\n\n[config]\n";
        assert_eq!(text, expected);
    }

    #[test]
    fn settings_survive_being_written_and_read() {
        let text =
            "weight = -2\non_failure = -1\nfiles = 'db'\ntimeout = '1.5 s'\nmemory = '100mb'\nconfig = { level = 1 }";
        let settings: PluginSettings = toml::from_str(text).unwrap();
        assert_eq!((settings.weight, settings.on_failure), (-2.0, OnFailure::Value(-1.0)));
        assert_eq!((settings.limits().timeout, settings.limits().memory), (Duration::from_millis(1500), 100_000_000));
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
            ("range = [1, 0]", "such as [0, 1]"),
            ("on_failure = nan", "finite"),
            ("on_failure = 'zero'", "\"skip\""),
            ("wieght = 1", "unknown field"),
        ] {
            let error = toml::from_str::<PluginSettings>(text).unwrap_err();
            assert!(error.message().contains(hint), "{text}: {error}");
        }
    }
}
