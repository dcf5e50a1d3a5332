//! `metrics.jsonl` and `samples.jsonl`, and the plugins that they name by their hashes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use crate::events::{Event, PluginRecord, StepReport, Subscriber};
use crate::storage::checkpoint::LogPosition;
use crate::storage::disk::{Durability, write_file};
use crate::storage::layout::{METRICS, PLUGINS, SAMPLES, plugin_files};
use crate::types::Sample;
use crate::{Error, Result};

/// Whole lines are written once they come to this much, so a usual step's appear in one write.
const BUFFER_BYTES: usize = 1 << 20;

/// The one subscriber whose failure ends a run. A clone writes to the same files.
#[derive(Clone)]
pub(super) struct RunLogs {
    run: PathBuf,
    metrics: JsonLines,
    samples: JsonLines,
    /// As the last line of the metrics that has them gave them.
    plugin_settings: Value,
}

impl RunLogs {
    /// Cuts the logs back to `position`, since what followed will be done again.
    pub fn open(run: &Path, position: &LogPosition, plugins: &[PluginRecord]) -> Result<Self> {
        let logs = Self {
            run: run.to_owned(),
            metrics: JsonLines::open(run.join(METRICS), position.metrics_bytes)?,
            samples: JsonLines::open(run.join(SAMPLES), position.samples_bytes)?,
            plugin_settings: position.plugin_settings.clone(),
        };
        logs.save_plugins(plugins)?;
        Ok(logs)
    }

    /// Makes sure that the logs are on the disk, and moves `position` to their ends.
    pub fn sync(&self, position: &mut LogPosition) -> Result<()> {
        position.metrics_bytes = self.metrics.sync()?;
        position.samples_bytes = self.samples.sync()?;
        Ok(())
    }

    fn save_plugins(&self, plugins: &[PluginRecord]) -> Result<()> {
        let folder = self.run.join(PLUGINS);
        fs::create_dir_all(&folder).map_err(Error::writing(&folder))?;
        for plugin in plugins {
            let [component, python] = plugin_files(&self.run, &plugin.sha256);
            let path = if rollout_sandbox::is_python_source(&plugin.component) { python } else { component };
            if !path.exists() {
                write_file(&path, &plugin.component, Durability::Synced)?;
            }
        }
        Ok(())
    }

    pub fn append_samples(&self, samples: &[Sample], step: u64, phase: &str) -> Result<()> {
        self.samples.append(samples.iter().map(|sample| sample.line(step, phase)))
    }

    fn metrics_line(&mut self, report: &StepReport) -> Value {
        let metrics = report.metrics.iter().map(|(name, value)| (name.as_str(), json!(value)));
        let mut line: Value = [("step", json!(report.step))].into_iter().chain(metrics).collect();
        if report.is_supervised {
            line["phase"] = "sft".into();
        }
        line["plugins"] = by_plugin(report, |plugin| json!(plugin.sha256));
        let settings = plugin_settings(report);
        if settings != self.plugin_settings {
            line["plugin_settings"] = settings.clone();
            self.plugin_settings = settings;
        }
        line
    }
}

impl Subscriber for RunLogs {
    fn on_event(&mut self, event: &Event, _warnings: &mut Vec<String>) -> Result<()> {
        match event {
            Event::Stepped(report) => {
                self.save_plugins(&report.plugins)?;
                self.append_samples(&report.samples, report.step, "train")?;
                let line = self.metrics_line(report);
                self.metrics.append([line])
            }
            Event::Evaluated(report) => {
                let suffix = if report.rescored { "_rescored" } else { "" };
                self.append_samples(report.samples(), report.step, &format!("eval{suffix}"))?;
                self.append_samples(report.greedy_samples(), report.step, &format!("eval_greedy{suffix}"))
            }
            _ => Ok(()),
        }
    }
}

/// The settings of the plugins that scored a step, by name.
pub(super) fn plugin_settings(report: &StepReport) -> Value {
    by_plugin(report, |plugin| plugin.settings.clone())
}

fn by_plugin(report: &StepReport, value: impl Fn(&PluginRecord) -> Value) -> Value {
    let scoring = report.plugins.iter().filter(|plugin| plugin.gives_reward);
    scoring.map(|plugin| (plugin.name.as_str(), value(plugin))).collect()
}

/// A file that only grows.
#[derive(Clone)]
struct JsonLines {
    path: PathBuf,
    file: Arc<File>,
}

impl JsonLines {
    /// Keeps the first `bytes`, or all of a file that has been shortened.
    fn open(path: PathBuf, bytes: u64) -> Result<Self> {
        let open = || {
            let file = File::options().create(true).append(true).open(&path)?;
            file.set_len(bytes.min(file.metadata()?.len())).map(|()| Arc::new(file))
        };
        Ok(Self { file: open().map_err(Error::writing(&path))?, path })
    }

    /// Gives its length.
    fn sync(&self) -> Result<u64> {
        self.file.sync_data().and_then(|()| Ok(self.file.metadata()?.len())).map_err(Error::writing(&self.path))
    }

    fn append(&self, lines: impl IntoIterator<Item: Serialize>) -> Result<()> {
        let write = || -> io::Result<()> {
            let mut file = &*self.file;
            let mut text = Vec::new();
            for line in lines {
                serde_json::to_writer(&mut text, &line)?;
                text.push(b'\n');
                if text.len() >= BUFFER_BYTES {
                    file.write_all(&text)?;
                    text.clear();
                }
            }
            file.write_all(&text)
        };
        write().map_err(Error::writing(&self.path))
    }
}
