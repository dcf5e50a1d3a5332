//! Reads the summary, the settings and the logs of a run or a checkpoint.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::layout::{CONFIG, CONFIG_HEADER, METRICS, SUMMARY};
use super::summary::{FORMAT_VERSION, Summary};
use crate::config::Settings;
use crate::plugins::swap::Version;
use crate::{Error, Result};

/// `None` if there is none that can be read. A checkpoint has a copy.
pub(crate) fn read_summary(run: &Path) -> Result<Option<Summary>> {
    let json = fs::read(run.join(SUMMARY)).ok().and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    let json = json.unwrap_or_default();
    if let Some(version) = json["format_version"].as_u64().filter(|version| *version > FORMAT_VERSION.into()) {
        return Err(Error::bad_run_folder(format!(
            "{} has format version {version}. Upgrade the engine",
            run.display()
        ))
        .with_path(run));
    }
    Ok(Summary::deserialize(json).ok())
}

/// Whether its `config.toml` is one that a run wrote. An editor may have dropped the header.
pub(crate) fn has_own_settings(run: &Path) -> bool {
    fs::read_to_string(run.join(CONFIG))
        .is_ok_and(|text| text.starts_with(CONFIG_HEADER) || !matches!(read_summary(run), Ok(None)))
}

/// One setting of a run or a checkpoint. `None` if it cannot be read.
pub(crate) fn saved_setting(folder: &Path, key: &str) -> Option<toml::Value> {
    fs::read_to_string(folder.join(CONFIG)).ok()?.parse::<toml::Table>().ok()?.remove(key)
}

/// The rewards and the environment of the last step, as the metrics name them. They omit native rewards.
pub(crate) fn last_plugins(run: &Path) -> Result<Vec<Version>> {
    #[derive(Deserialize)]
    struct Step {
        plugins: BTreeMap<String, String>,
        plugin_settings: Option<Value>,
    }
    let mut hashes = BTreeMap::new();
    let mut settings = Value::Null;
    read_lines(&run.join(METRICS), |step: Step| {
        hashes = step.plugins;
        settings = step.plugin_settings.unwrap_or_else(|| settings.take());
    })?;
    let version = |(name, sha256): (String, String)| Version { settings: settings[&name].clone(), name, sha256 };
    Ok(hashes.into_iter().map(version).collect())
}

pub(crate) fn saved_settings(folder: &Path) -> Result<Settings> {
    let path = folder.join(CONFIG);
    let saved = Settings::from_toml(&fs::read_to_string(&path).map_err(Error::reading(&path))?);
    saved.map_err(|problem| Error::bad_run_folder(format!("cannot read {}: {problem}", path.display())))
}

/// Passes over lines of another shape, such as one that a kill has cut. A missing file has none.
pub(crate) fn read_lines<T: DeserializeOwned>(path: &Path, mut take: impl FnMut(T)) -> Result<()> {
    if !path.exists() {
        return Ok(());
    }
    for line in BufReader::new(File::open(path).map_err(Error::reading(path))?).split(b'\n') {
        if let Ok(line) = serde_json::from_slice(&line.map_err(Error::reading(path))?) {
            take(line);
        }
    }
    Ok(())
}
