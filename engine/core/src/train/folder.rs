//! The run folder. `docs/reference/run-folder.md` describes its files.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::claim::{Claim, Found};
use super::disk::{files_below, write_file, write_folder};
use super::events::{Event, StepReport};
use super::inputs::{INPUTS, Inputs};
use super::own_files::{SHARD_INDEX, list_result_files, result_files};
use super::provenance::Provenance;
use super::summary::{FORMAT_VERSION, Status, Summary};
use super::trainer::Trainer;
use crate::config::Settings;
use crate::scoring::{LoadedPlugin, Plugins};
use crate::swap::Version;
use crate::{Error, Result};

pub(super) const CONFIG: &str = "config.toml";
pub(super) const METRICS: &str = "metrics.jsonl";
pub(super) const SAMPLES: &str = "samples.jsonl";
pub(super) const SUMMARY: &str = "summary.json";
pub(super) const ADAPTER: &str = "adapter";
pub(super) const MODEL: &str = "model";
pub(super) const PLUGINS: &str = "plugins";

const CONFIG_HEADER: &str = "# Every setting of this run, as resolved.";

pub(super) fn result_name(settings: &Settings) -> &'static str {
    if settings.use_peft { ADAPTER } else { MODEL }
}

pub(super) fn plugin_file(run: &Path, sha256: &str) -> PathBuf {
    run.join(PLUGINS).join(format!("{sha256}.wasm"))
}

/// How far the logs had come at a checkpoint.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct LogPosition {
    metrics_bytes: u64,
    samples_bytes: u64,
    plugin_settings: Value,
}

pub(super) struct RunFolder {
    claim: Claim,
    metrics: Lines,
    samples: Lines,
    /// As the last line of the metrics that has them gave them.
    plugin_settings: Value,
}

impl RunFolder {
    /// Cuts the logs back to `position`, since what followed will be done again.
    pub fn open(
        claim: Claim,
        settings: &Settings,
        inputs: &Inputs,
        plugins: &Plugins,
        position: &LogPosition,
    ) -> Result<Self> {
        let is_resumed = claim.found == Found::RunToResume;
        let result = if is_resumed { result_files(&claim.path) } else { Vec::new() };
        let mut settings = settings.with_absolute_paths();
        for plugin in plugins.iter() {
            settings.plugins.entry(plugin.name().to_owned()).or_default();
        }
        let header = format!("{CONFIG_HEADER} Run folder format {FORMAT_VERSION}.\n");
        write_file(&claim.path.join(CONFIG), (header + &settings.to_toml()?).as_bytes(), true)?;
        list_result_files(&claim.path, &result)?;
        inputs.write(&claim.path)?;
        let folder = Self {
            metrics: Lines::open(claim.path.join(METRICS), position.metrics_bytes)?,
            samples: Lines::open(claim.path.join(SAMPLES), position.samples_bytes)?,
            claim,
            plugin_settings: position.plugin_settings.clone(),
        };
        folder.keep_plugins(plugins)?;
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        &self.claim.path
    }

    /// `None` if there is none that can be read. A checkpoint has a copy.
    pub fn read_summary(run: &Path) -> Result<Option<Summary>> {
        let json = fs::read(run.join(SUMMARY)).ok().and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        let json = json.unwrap_or_default();
        if let Some(version) = json["format_version"].as_u64().filter(|version| *version > FORMAT_VERSION.into()) {
            return Err(Error::Input(format!("{} has format version {version}. Upgrade the engine", run.display())));
        }
        Ok(Summary::deserialize(json).ok())
    }

    /// Whether its `config.toml` is one that a run wrote. An editor may have dropped the header.
    pub fn has_own_settings(run: &Path) -> bool {
        fs::read_to_string(run.join(CONFIG))
            .is_ok_and(|text| text.starts_with(CONFIG_HEADER) || !matches!(Self::read_summary(run), Ok(None)))
    }

    /// One setting of a run or a checkpoint. `None` if it cannot be read.
    pub fn saved_setting(folder: &Path, key: &str) -> Option<toml::Value> {
        fs::read_to_string(folder.join(CONFIG)).ok()?.parse::<toml::Table>().ok()?.remove(key)
    }

    /// The rewards and the environment of the last step, as the metrics name them. They omit native rewards.
    pub fn last_plugins(run: &Path) -> Result<Vec<Version>> {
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

    /// Gives a checkpoint the run's settings and its record of inputs, and its weights their provenance.
    pub fn copy_records(&self, folder: &Path, settings: &Settings, step: u64) -> Result<()> {
        for name in [CONFIG, INPUTS] {
            fs::copy(self.path().join(name), folder.join(name)).map_err(Error::writing(&folder.join(name)))?;
        }
        // Reading all the samples for each checkpoint would slow a long run.
        Provenance::of_run(self.path(), settings, step, None)?.write(&folder.join(result_name(settings)))
    }

    pub fn sync_logs(&self) -> Result<LogPosition> {
        let (metrics_bytes, samples_bytes) = (self.metrics.sync()?, self.samples.sync()?);
        Ok(LogPosition { metrics_bytes, samples_bytes, plugin_settings: self.plugin_settings.clone() })
    }

    /// The folder is the one subscriber whose failure ends a run.
    pub fn record(&mut self, event: &Event) -> Result<()> {
        match event {
            Event::Stepped(report) => {
                report.plugins.iter().try_for_each(|plugins| self.keep_plugins(plugins))?;
                self.samples.append(report.samples.iter().map(|sample| sample.to_json(report.step, "train")))?;
                let line = self.metrics_line(report);
                self.metrics.append([line])
            }
            Event::Evaluated(report) => {
                let names =
                    if report.rescored { ["eval_rescored", "eval_greedy_rescored"] } else { ["eval", "eval_greedy"] };
                let mut phases = names.into_iter().zip([&report.samples.sampled, &report.samples.greedy]);
                phases.try_for_each(|(phase, samples)| {
                    self.samples.append(samples.iter().map(|sample| sample.to_json(report.step, phase)))
                })
            }
            _ => Ok(()),
        }
    }

    pub fn write_summary(&self, summary: &Summary) -> Result<()> {
        Self::write_summary_in(self.path(), summary)
    }

    pub fn write_summary_in(run: &Path, summary: &Summary) -> Result<()> {
        write_file(&run.join(SUMMARY), format!("{:#}\n", json!(summary)).as_bytes(), summary.status != Status::Running)
    }

    /// The adapter, or after full fine-tuning the model.
    pub fn write_result(
        &self,
        Trainer { policy, model, settings, .. }: &Trainer,
        summary: &Summary,
    ) -> Result<PathBuf> {
        let result = result_name(settings);
        let path = self.path().join(result);
        write_folder(&path, SHARD_INDEX, |partial| {
            model.save(policy, partial, &summary.model)?;
            Provenance::of_run(self.path(), settings, summary.steps, Some(self.path()))?.write(partial)?;
            let names = files_below(partial).map_err(Error::writing(partial))?;
            list_result_files(self.path(), &Vec::from_iter(names.iter().map(|name| format!("{result}/{name}"))))
        })?;
        Ok(path)
    }

    fn keep_plugins(&self, plugins: &Plugins) -> Result<()> {
        let folder = self.path().join(PLUGINS);
        fs::create_dir_all(&folder).map_err(Error::writing(&folder))?;
        let files = plugins.iter().map(|plugin| (plugin_file(self.path(), plugin.sha256()), plugin.bytes()));
        files.filter(|(path, _)| !path.exists()).try_for_each(|(path, bytes)| write_file(&path, bytes, true))
    }

    fn metrics_line(&mut self, report: &StepReport) -> Value {
        let by_name = |value: fn(&LoadedPlugin) -> Value| -> Value {
            let plugins = report.plugins.iter().flat_map(Plugins::iter);
            let scoring = plugins.filter(|plugin| plugin.info().is_reward() || plugin.info().is_environment());
            scoring.map(|plugin| (plugin.name(), value(plugin))).collect()
        };
        let metrics = report.metrics.iter().map(|(name, value)| (name.as_str(), json!(value)));
        let mut line: Value = [("step", json!(report.step))].into_iter().chain(metrics).collect();
        line["plugins"] = by_name(|plugin| json!(plugin.sha256()));
        let settings = by_name(|plugin| plugin.settings().to_json());
        if settings != self.plugin_settings {
            line["plugin_settings"] = settings.clone();
            self.plugin_settings = settings;
        }
        line
    }
}

/// Passes over lines of another shape, such as one that a kill has cut. A missing file has none.
pub(super) fn read_lines<T: DeserializeOwned>(path: &Path, mut take: impl FnMut(T)) -> Result<()> {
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

/// A JSONL file that only grows.
struct Lines {
    path: PathBuf,
    file: File,
}

impl Lines {
    /// Keeps the first `bytes`, or all of a file that has been shortened.
    fn open(path: PathBuf, bytes: u64) -> Result<Self> {
        let open = || {
            let file = File::options().create(true).append(true).open(&path)?;
            file.set_len(bytes.min(file.metadata()?.len())).map(|()| file)
        };
        Ok(Self { file: open().map_err(Error::writing(&path))?, path })
    }

    /// Gives its length.
    fn sync(&self) -> Result<u64> {
        self.file.sync_data().and_then(|()| Ok(self.file.metadata()?.len())).map_err(Error::writing(&self.path))
    }

    fn append(&mut self, lines: impl IntoIterator<Item = Value>) -> Result<()> {
        let text: String = lines.into_iter().map(|line| line.to_string() + "\n").collect();
        self.file.write_all(text.as_bytes()).map_err(Error::writing(&self.path))
    }
}
