//! The run folder. `docs/run-folder.md` describes its files.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use rollout_policy::{Policy, Tokenizer};
use serde_json::{Map, Value, json};

use super::events::{Event, StepReport, Summary};
use crate::config::Settings;
use crate::scoring::Plugins;
use crate::{Error, Result};

pub(super) const FORMAT_VERSION: u32 = 1;

const CONFIG: &str = "config.toml";
const METRICS: &str = "metrics.jsonl";
const SAMPLES: &str = "samples.jsonl";
const SUMMARY: &str = "summary.json";
const ADAPTER: &str = "adapter";
const PLUGINS: &str = "plugins";

pub(super) struct RunFolder {
    path: PathBuf,
    metrics: Lines,
    samples: Lines,
}

impl RunFolder {
    /// Fails if the run would overwrite anything, or move what it needs. Changes nothing.
    pub fn check(settings: &Settings, fresh: bool) -> Result<()> {
        let path = &settings.output_dir;
        let refuse = |problem: &str| Err(Error::Input(format!("{} {problem}", path.display())));
        let Some(taken) =
            [SUMMARY, METRICS, SAMPLES, CONFIG, ADAPTER, PLUGINS].into_iter().find(|name| path.join(name).exists())
        else {
            return Ok(());
        };
        if !holds_run(path) {
            return refuse(&format!("holds `{taken}`, which a run would write to. Choose another folder with --out"));
        }
        if !fresh {
            return refuse("already holds a run. Choose another folder with --out, or pass --fresh to move it aside");
        }
        let folder = path.canonicalize().map_err(Error::reading(path))?;
        let needed = [("the working folder", Path::new(".")), ("the model", Path::new(&settings.model))]
            .into_iter()
            .chain(settings.data.iter().chain(&settings.eval_data).map(|file| ("the data", file.as_path())))
            .chain(settings.plugin_paths.iter().map(|plugin| ("a plugin", Path::new(plugin))));
        for (what, input) in needed {
            if input.canonicalize().is_ok_and(|input| input.starts_with(&folder)) {
                return refuse(&format!("holds {what}, so --fresh cannot move it. Choose another folder with --out"));
            }
        }
        Ok(())
    }

    /// Makes the empty folder, so that a path that cannot be one is found before the long work.
    pub fn reserve(path: &Path) -> Result<()> {
        fs::create_dir_all(path).map_err(|cause| {
            Error::Input(format!("cannot make the folder {}: {cause}. Choose another with --out", path.display()))
        })
    }

    /// Renames the run at `path`, if there is one, to the first free `NAME.old-N`, and returns that.
    pub fn move_aside(path: &Path) -> Result<Option<PathBuf>> {
        if !holds_run(path) {
            return Ok(None);
        }
        let path: PathBuf = path.components().collect();
        let mut names = (1u64..).map(|number| path.with_added_extension(format!("old-{number}")));
        let aside = names.find(|name| name == &path || !name.exists()).unwrap_or_default();
        fs::rename(&path, &aside).map_err(Error::writing(&aside))?;
        Ok(Some(aside))
    }

    pub fn create(settings: &Settings, plugins: &Plugins) -> Result<Self> {
        let path = settings.output_dir.clone();
        Self::reserve(&path)?;
        let folder =
            Self { metrics: Lines::create(path.join(METRICS))?, samples: Lines::create(path.join(SAMPLES))?, path };
        let header = format!("# Every setting of this run, as resolved. Run folder format {FORMAT_VERSION}.\n");
        folder.write(CONFIG, (header + &settings.to_toml()?).as_bytes())?;
        folder.keep_plugins(plugins)?;
        Ok(folder)
    }

    /// The folder is the one subscriber whose failure ends a run.
    pub fn record(&mut self, event: &Event) -> Result<()> {
        match event {
            Event::Stepped(report) => {
                self.samples.append(report.samples.iter().map(|sample| sample.to_json(report.step, "train")))?;
                self.metrics.append([metrics_line(report)])
            }
            Event::Evaluated(report) => {
                let phases = [("eval", &report.samples.sampled), ("eval_greedy", &report.samples.greedy)];
                phases.into_iter().try_for_each(|(phase, samples)| {
                    self.samples.append(samples.iter().map(|sample| sample.to_json(report.step, phase)))
                })
            }
            _ => Ok(()),
        }
    }

    pub fn write_summary(&self, summary: &Summary) -> Result<()> {
        self.write(SUMMARY, format!("{:#}\n", json!(summary)).as_bytes())
    }

    /// The adapter appears whole or not at all.
    pub fn write_adapter(&self, policy: &Policy, tokenizer: &Tokenizer, base_model: &str) -> Result<PathBuf> {
        let path = self.path.join(ADAPTER);
        let partial = path.with_added_extension("partial");
        fs::create_dir_all(&partial).map_err(Error::writing(&partial))?;
        policy.save_adapter(&partial, base_model)?;
        tokenizer.save(&partial)?;
        fs::rename(&partial, &path).map_err(Error::writing(&path))?;
        Ok(path)
    }

    fn keep_plugins(&self, plugins: &Plugins) -> Result<()> {
        let folder = self.path.join(PLUGINS);
        fs::create_dir_all(&folder).map_err(Error::writing(&folder))?;
        plugins.iter().try_for_each(|plugin| self.write(&format!("{PLUGINS}/{}.wasm", plugin.sha256()), plugin.bytes()))
    }

    /// Through a rename, so that a reader never sees half a file.
    fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let path = self.path.join(name);
        let partial = path.with_added_extension("partial");
        fs::write(&partial, bytes).and_then(|()| fs::rename(&partial, &path)).map_err(Error::writing(&path))
    }
}

fn holds_run(path: &Path) -> bool {
    [METRICS, SAMPLES].iter().all(|name| path.join(name).exists())
}

fn metrics_line(report: &StepReport) -> Value {
    let plugins = report.plugins.iter().flat_map(Plugins::rewards);
    let hashes: Map<_, _> = plugins.map(|plugin| (plugin.name().to_owned(), json!(plugin.sha256()))).collect();
    let metrics = report.metrics.iter().map(|(name, value)| (name.as_str(), json!(value)));
    [("step", json!(report.step))].into_iter().chain(metrics).chain([("plugins", hashes.into())]).collect()
}

/// A JSONL file that only grows.
struct Lines {
    path: PathBuf,
    file: File,
}

impl Lines {
    /// Fails if the file exists, so of two runs that race for a folder only one gets it.
    fn create(path: PathBuf) -> Result<Self> {
        Ok(Self { file: File::create_new(&path).map_err(Error::writing(&path))?, path })
    }

    fn append(&mut self, lines: impl IntoIterator<Item = Value>) -> Result<()> {
        let text: String = lines.into_iter().map(|line| line.to_string() + "\n").collect();
        self.file.write_all(text.as_bytes()).map_err(Error::writing(&self.path))
    }
}
