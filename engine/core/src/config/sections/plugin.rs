//! The `[plugins.NAME]` table.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use http::HeaderName;
use rollout_sandbox::{AllowedHost, Grants, HttpGrant, Limits, Models, printable};
use serde::{Deserialize, Serialize};

use crate::config::units::{byte_size, duration};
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
    /// The least and the greatest score that the plugin gives. Unset: 0 to 1, and what is seen beyond.
    pub range: Option<ScoreRange>,
    /// What a failed call is worth.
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
    /// A grant: HTTP requests to these hosts, such as `localhost:8080`, and to no others.
    #[serde(deserialize_with = "hosts")]
    pub http: Vec<String>,
    /// By host, from a header to the variable that holds its value. A key is no setting, since a run records those.
    #[serde(deserialize_with = "header_variables")]
    pub http_headers_env: BTreeMap<String, BTreeMap<String, String>>,
    /// How long one call may wait for HTTP responses.
    #[serde(with = "duration")]
    pub http_timeout: Duration,
    /// The work of all the Python that one call runs, in billions of WASM instructions.
    #[serde(deserialize_with = "above_zero")]
    pub python_work: f64,
    /// The limit on the CPU time and sleeps of one call. A plugin that hangs holds a thread for this long.
    #[serde(with = "duration")]
    pub timeout: Duration,
    /// The memory limit of one instance, in bytes. Calls that run at once each have an instance.
    #[serde(with = "byte_size")]
    pub memory: u64,
    /// `false` runs a Python file in the user's own interpreter, with all that the user can reach.
    pub sandbox: bool,
    /// Outside the sandbox, the most worker processes that score at once.
    #[serde(deserialize_with = "at_least_one")]
    pub workers: usize,
    /// The Python whose packages a Python file gets. Unset: that of a virtual environment, or `python3`.
    pub python: Option<PathBuf>,
    /// How long a Python file's imports and top-level code may take.
    #[serde(with = "duration")]
    pub load_timeout: Duration,
    /// The plugin's own settings.
    pub config: JsonObject,
}

impl Default for PluginSettings {
    fn default() -> Self {
        let Limits { timeout, memory, models_timeout, http_timeout, python_work } = Limits::default();
        Self {
            enabled: true,
            weight: 1.0,
            range: None,
            on_failure: OnFailure::Worst,
            max_failed_steps: 3,
            files: None,
            models: false,
            models_timeout,
            http: Vec::new(),
            http_headers_env: BTreeMap::new(),
            http_timeout,
            python_work,
            timeout,
            memory,
            sandbox: true,
            workers: 4,
            python: None,
            load_timeout: Duration::from_secs(120),
            config: JsonObject::new(),
        }
    }
}

impl PluginSettings {
    pub(crate) fn limits(&self) -> Limits {
        Limits {
            timeout: self.timeout,
            memory: self.memory,
            models_timeout: self.models_timeout,
            http_timeout: self.http_timeout,
            python_work: self.python_work,
        }
    }

    pub(crate) fn grants(&self, models: Arc<dyn Models>, http: Option<Arc<HttpGrant>>) -> Grants {
        Grants { files: self.files.clone(), models: self.models.then_some(models), http }
    }

    /// Whether its grants let it spend most of a call waiting, for a model or a server.
    pub(crate) fn may_wait(&self) -> bool {
        self.models || !self.http.is_empty()
    }

    /// The same settings, usable from any folder.
    #[cfg(feature = "train")]
    pub(crate) fn with_absolute_paths(&self) -> Self {
        let absolute = |path: &Option<PathBuf>| path.clone().map(|path| std::path::absolute(&path).unwrap_or(path));
        Self { files: absolute(&self.files), python: absolute(&self.python), ..self.clone() }
    }

    /// As a run records them.
    #[cfg(feature = "train")]
    pub(crate) fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(self.with_absolute_paths()).unwrap_or_default()
    }
}

/// The key of a plugin's table, as a settings file and `ConfigBuilder::set` take it.
pub(crate) fn table_name(plugin: &str) -> String {
    let is_bare = plugin.chars().all(|character| character.is_ascii_alphanumeric() || "-_".contains(character));
    let plugin = printable(plugin);
    if is_bare { format!("plugins.{plugin}") } else { format!("plugins.\"{plugin}\"") }
}

/// What a failed call is worth.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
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

fn above_zero<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let work = f64::deserialize(deserializer)?;
    if work.is_finite() && work > 0.0 {
        Ok(work)
    } else {
        Err(serde::de::Error::custom("it must be a number above zero"))
    }
}

fn at_least_one<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let count = usize::deserialize(deserializer).ok().filter(|&count| count > 0);
    count.ok_or_else(|| serde::de::Error::custom("it must be a whole number, 1 or more"))
}

fn hosts<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let hosts = Vec::<String>::deserialize(deserializer)
        .map_err(|_| serde::de::Error::custom(r#"it must be a list of hosts, such as ["localhost:8080"]"#))?;
    for host in &hosts {
        host.parse::<AllowedHost>().map_err(serde::de::Error::custom)?;
    }
    Ok(hosts)
}

const HTTP_HEADERS_RULE: &str = "it gives each host a table from headers to environment variables, which \
    it names in capitals: http_headers_env = { \"localhost:8080\" = { Authorization = \"MY_TOKEN\" } }";

/// The error quotes nothing, since a key may have been written in place of a variable's name.
fn header_variables<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, BTreeMap<String, String>>, D::Error> {
    let is_sound = |(header, variable): (&String, &String)| {
        header.parse::<HeaderName>().is_ok()
            && variable.starts_with(|first: char| !first.is_ascii_digit())
            && variable.chars().all(|character| matches!(character, 'A'..='Z' | '0'..='9' | '_'))
    };
    match BTreeMap::<String, BTreeMap<String, String>>::deserialize(deserializer) {
        Ok(hosts) if hosts.values().flatten().all(is_sound) => Ok(hosts),
        _ => Err(serde::de::Error::custom(HTTP_HEADERS_RULE)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_are_written_as_documented() {
        let text = toml::to_string(&PluginSettings::default()).unwrap();
        let expected = "enabled = true\nweight = 1.0\non_failure = \"worst\"\nmax_failed_steps = 3\nmodels = false\n\
            models_timeout = \"1m\"\nhttp = []\nhttp_timeout = \"1m\"\npython_work = 1000.0\ntimeout = \"2s\"\n\
            memory = \"256MiB\"\nsandbox = true\nworkers = 4\nload_timeout = \"2m\"\n\n[http_headers_env]\n\n[config]\n";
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
            ("python_work = 0", "above zero"),
            ("workers = 0", "1 or more"),
            ("http = true", "a list of hosts"),
            ("http = ['localhost:8080/mcp']", "no path"),
            ("http_headers_env = { Authorization = 'TOKEN' }", "gives each host a table"),
            ("http_headers_env.localhost.Authorization = 'Bearer abc'", "in capitals"),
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
