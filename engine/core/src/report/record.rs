//! What a report knows of a run. It reads each line once, and keeps a bounded amount.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::curve::Curve;
use super::estimate::RecordedEstimate;
use super::groups::Groups;
use super::listing::Listing;
use super::sample::SampleLine;
use crate::{Error, Result};

const METRICS: &str = "metrics.jsonl";
const SAMPLES: &str = "samples.jsonl";
const SUMMARY: &str = "summary.json";
const CONFIG: &str = "config.toml";
const NEWEST_FORMAT: u64 = 2;

/// The figures that get a chart of their own, with its title.
pub(super) const FIGURES: [(&str, &str); 6] = [
    ("completions/mean_length", "Length in tokens"),
    ("entropy", "Entropy"),
    ("kl", "KL"),
    ("frac_reward_zero_std", "Share of groups with equal rewards"),
    ("completions/clipped_ratio", "Share of completions cut off"),
    ("grad_norm", "Gradient norm"),
];
/// The curve of the supervised steps. The `loss` of GRPO says nothing of how well a run goes, and has none.
pub(super) const SFT_LOSS: &str = "sft/loss";
/// A plugin may give new metric names for ever.
const MOST_PLUGIN_METRICS: usize = 48;
const MOST_SWAPS: usize = 50;

#[derive(Default)]
pub(super) struct Record {
    pub folder: PathBuf,
    /// `null` while there is none that can be read.
    pub summary: Value,
    pub config: toml::Table,
    pub steps: Steps,
    pub groups: Groups,
    pub listing: Listing,
    pub damaged_lines: u64,
    metrics_read: u64,
    samples_read: u64,
    skips_samples: bool,
}

#[derive(Default)]
pub(super) struct Steps {
    pub last: u64,
    pub curves: BTreeMap<String, Curve>,
    /// The latest ones.
    pub swaps: VecDeque<Swap>,
    pub first_reward: Option<f64>,
    pub best_reward: Option<f64>,
    last_rewards: VecDeque<f64>,
    plugin_metrics: usize,
    /// Of each plugin, as the last line that had them gave them.
    versions: Option<Map<String, Value>>,
    settings: Map<String, Value>,
    weights: Map<String, Value>,
}

pub(super) struct Swap {
    /// The first step that the change applied to.
    pub step: u64,
    pub plugin: String,
    pub change: String,
}

impl Record {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), ..Self::default() }
    }

    pub fn without_samples(self) -> Self {
        Self { skips_samples: true, ..self }
    }

    /// For a folder that the user named.
    pub fn checked(self) -> Result<Self> {
        let refuse = |problem: String| {
            Err(Error::bad_run_folder(format!("{} {problem}", self.folder.display())).with_path(&self.folder))
        };
        if !self.folder.join(METRICS).is_file() {
            return refuse(format!("is not a run folder: it has no {METRICS}"));
        }
        match self.read_summary()["format_version"].as_u64() {
            Some(version) if version > NEWEST_FORMAT => {
                refuse(format!("has format {version}: it needs a newer engine"))
            }
            _ => Ok(self),
        }
    }

    pub fn catch_up(&mut self) -> Result<()> {
        let metrics = self.folder.join(METRICS);
        let samples = self.folder.join(SAMPLES);
        let shrank = |path: &Path, read: u64| fs::metadata(path).map_or(0, |file| file.len()) < read;
        // A resumed run cuts its files back to the checkpoint.
        if shrank(&metrics, self.metrics_read) || shrank(&samples, self.samples_read) {
            *self = Self { skips_samples: self.skips_samples, ..Self::new(&self.folder) };
        }
        self.summary = self.read_summary();
        let config = fs::read_to_string(self.folder.join(CONFIG));
        self.config = config.ok().and_then(|text| text.parse().ok()).unwrap_or_default();
        self.damaged_lines += read_appended(&metrics, &mut self.metrics_read, |line| self.steps.add(line))
            .map_err(Error::reading(&metrics))?;
        if !self.skips_samples {
            let add = |line: &[u8]| {
                let line = SampleLine::read(line)?;
                self.groups.add(&line);
                self.listing.add(&line);
                Some(())
            };
            self.damaged_lines +=
                read_appended(&samples, &mut self.samples_read, add).map_err(Error::reading(&samples))?;
        }
        Ok(())
    }

    fn read_summary(&self) -> Value {
        let bytes = fs::read(self.folder.join(SUMMARY));
        bytes.ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }

    pub fn status(&self) -> &str {
        self.summary["status"].as_str().unwrap_or("unknown")
    }

    pub fn evaluation(&self, which: &str) -> &Value {
        &self.summary["eval"][which]
    }

    /// A branch may make its first evaluation later than step 0.
    pub fn before_step(&self) -> u64 {
        self.summary["eval"]["before_step"].as_u64().unwrap_or(0)
    }

    /// How many supervised steps the run is to have.
    pub fn sft_steps(&self) -> u64 {
        self.summary["sft"]["max_steps"].as_u64().unwrap_or(0)
    }

    /// The evaluations that are compared, with their names. The warm start's is the last if no GRPO followed it.
    pub fn stages(&self) -> Vec<(&'static str, &Value)> {
        let has_between = !self.evaluation("after_sft").is_null() && self.steps.last > self.sft_steps();
        let between = has_between.then(|| ("after SFT", self.evaluation("after_sft")));
        // A branch that began at the warm start has never seen the model without it.
        let before =
            (!has_between || self.before_step() < self.sft_steps()).then(|| ("before", self.evaluation("before")));
        let stages = [before, between, Some(("after", self.evaluation("after")))];
        stages.into_iter().flatten().collect()
    }

    /// The loss on the held-out examples, with its step.
    pub fn held_out_loss(&self) -> Vec<(u64, f64)> {
        let all = self.summary["sft"]["held_out_loss"].as_array().into_iter().flatten();
        all.filter_map(|measured| measured["step"].as_u64().zip(measured["loss"].as_f64())).collect()
    }

    /// The held-out reward by step.
    pub fn held_out(&self) -> BTreeMap<u64, RecordedEstimate> {
        let during = self.evaluation("during").as_array().into_iter().flatten();
        let during = during.filter_map(|evaluation| Some((evaluation["step"].as_u64()?, evaluation)));
        let ends = [(self.before_step(), "before"), (self.sft_steps(), "after_sft"), (self.steps.last, "after")];
        let ends = ends.map(|(step, which)| (step, self.evaluation(which)));
        during.chain(ends).filter_map(|(step, evaluation)| Some((step, RecordedEstimate::of(evaluation)?))).collect()
    }
}

/// Gives `take` each whole line after `offset`, and returns how many it refused. A line without its end waits.
fn read_appended(path: &Path, offset: &mut u64, mut take: impl FnMut(&[u8]) -> Option<()>) -> io::Result<u64> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0),
        opened => BufReader::new(opened?),
    };
    file.seek(SeekFrom::Start(*offset))?;
    let mut line = Vec::new();
    let mut refused = 0;
    while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        *offset += line.len() as u64;
        refused += u64::from(!line.trim_ascii().is_empty() && take(&line).is_none());
        line.clear();
    }
    Ok(refused)
}

/// The plugin's name, if `key` is that of its `figure`.
pub(super) fn reward_name<'a>(key: &'a str, figure: &str) -> Option<&'a str> {
    key.strip_prefix("rewards/")?.strip_suffix(figure)?.strip_suffix('/')
}

impl Steps {
    fn add(&mut self, line: &[u8]) -> Option<()> {
        let line: Map<String, Value> = serde_json::from_slice(line).ok()?;
        self.last = line.get("step")?.as_u64().filter(|step| *step > self.last)?;
        for (key, value) in line.iter().filter_map(|(key, value)| Some((key, value.as_f64()?))) {
            if self.curves.contains_key(key) || self.admit(key) {
                self.curves.entry(key.clone()).or_default().push(self.last, value);
            }
        }
        if line.get("phase").is_some_and(|phase| phase == "sft")
            && let Some(loss) = line.get("loss").and_then(Value::as_f64)
        {
            self.curves.entry(SFT_LOSS.into()).or_default().push(self.last, loss);
            return Some(());
        }
        if let Some(reward) = line.get("reward").and_then(Value::as_f64) {
            self.first_reward.get_or_insert(reward);
            self.best_reward = Some(self.best_reward.map_or(reward, |best| best.max(reward)));
            push_bounded(&mut self.last_rewards, reward, 10);
        }
        self.note_swaps(&line);
        Some(())
    }

    fn admit(&mut self, key: &str) -> bool {
        if key.starts_with("plugins/") && self.plugin_metrics < MOST_PLUGIN_METRICS {
            self.plugin_metrics += 1;
            return true;
        }
        key == "reward" || reward_name(key, "mean").is_some() || FIGURES.iter().any(|(figure, _)| *figure == key)
    }

    fn note_swaps(&mut self, line: &Map<String, Value>) {
        let Some(versions) = line.get("plugins").and_then(Value::as_object) else { return };
        let weights = line.iter().filter_map(|(key, value)| Some((reward_name(key, "weight")?.into(), value.clone())));
        let weights: Map<_, _> = weights.collect();
        let settings = line.get("plugin_settings").and_then(Value::as_object).unwrap_or(&self.settings).clone();
        if let Some(earlier) = &self.versions {
            let removed = earlier.keys().filter(|name| !versions.contains_key(*name));
            for name in versions.keys().chain(removed) {
                let short = |hash: &Value| hash.as_str().unwrap_or_default().chars().take(8).collect::<String>();
                let mut changes = Vec::new();
                match (earlier.get(name), versions.get(name)) {
                    (None, _) => changes.push("added".to_owned()),
                    (_, None) => changes.push("removed".to_owned()),
                    (Some(old), Some(new)) => {
                        changes.extend((old != new).then(|| format!("version {} → {}", short(old), short(new))));
                        let weight = self.weights.get(name).zip(weights.get(name)).filter(|(old, new)| old != new);
                        changes.extend(weight.map(|(old, new)| format!("weight {old} → {new}")));
                        changes.extend((self.settings.get(name) != settings.get(name)).then(|| "new settings".into()));
                    }
                }
                if !changes.is_empty() {
                    let swap = Swap { step: self.last, plugin: name.clone(), change: changes.join(", ") };
                    push_bounded(&mut self.swaps, swap, MOST_SWAPS);
                }
            }
        }
        self.versions = Some(versions.clone());
        self.settings = settings;
        self.weights = weights;
    }

    pub fn last_ten_reward(&self) -> Option<f64> {
        let count = self.last_rewards.len();
        (count > 0).then(|| self.last_rewards.iter().sum::<f64>() / count as f64)
    }
}

fn push_bounded<T>(latest: &mut VecDeque<T>, item: T, most: usize) {
    if latest.len() == most {
        latest.pop_front();
    }
    latest.push_back(item);
}
