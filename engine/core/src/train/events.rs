//! What a run tells its subscribers.

use std::collections::BTreeMap;

use serde::Serialize;

use super::evaluation::{Evaluation, EvaluationSamples};
use super::samples::Sample;
use crate::scoring::Plugins;

/// Something that happened in a run. Text in an event may quote a plugin or a data file.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// What the run chose or did.
    Note(&'a str),
    /// Something is amiss, and the run goes on.
    Warning(&'a str),
    /// The model's weights are being fetched.
    #[non_exhaustive]
    Downloading {
        bytes: u64,
        total_bytes: u64,
    },
    /// An evaluation begins.
    #[non_exhaustive]
    Evaluating {
        tasks: usize,
    },
    Evaluated(&'a EvaluationReport),
    /// The steps begin.
    #[non_exhaustive]
    Training {
        max_steps: u64,
    },
    Stepped(&'a StepReport),
}

/// One finished step.
#[derive(Debug)]
pub struct StepReport {
    /// Counted from 1.
    pub step: u64,
    /// The figures of `metrics.jsonl`. NaN stands for its `null`.
    pub metrics: BTreeMap<String, f64>,
    /// The versions that scored it.
    pub(crate) plugins: Option<Plugins>,
    pub(crate) samples: Vec<Sample>,
}

/// One finished evaluation.
#[derive(Debug)]
pub struct EvaluationReport {
    /// How many steps came before it.
    pub step: u64,
    pub results: Evaluation,
    pub(crate) samples: EvaluationSamples,
}

/// How a run went. As JSON, it is `summary.json`.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub(super) format_version: u32,
    pub(super) status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) error: Option<String>,
    pub(super) model: String,
    /// How many steps were made.
    pub steps: u64,
    /// From when the weights were loaded.
    pub seconds: f64,
    pub eval: BeforeAndAfter,
}

/// Each is `None` if no task is held out.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct BeforeAndAfter {
    pub before: Option<Evaluation>,
    pub after: Option<Evaluation>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Running,
    Finished,
    Failed,
}

type Subscriber = Box<dyn FnMut(&Event) + Send>;

#[derive(Default)]
pub(super) struct Subscribers(Vec<Subscriber>);

impl Subscribers {
    pub fn add(&mut self, subscriber: impl FnMut(&Event) + Send + 'static) {
        self.0.push(Box::new(subscriber));
    }

    pub fn tell(&mut self, event: &Event) {
        self.0.iter_mut().for_each(|subscriber| subscriber(event));
    }

    pub fn warn(&mut self, warnings: &[String]) {
        warnings.iter().for_each(|warning| self.tell(&Event::Warning(warning)));
    }
}
