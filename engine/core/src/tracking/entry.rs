//! What a tracker is told of one step or one evaluation.

use serde::Serialize;
use serde_json::{Value, json};

use crate::events::{EvaluationReport, StepReport};
use crate::types::{Prompt, Sample};

const SAMPLES: usize = 4;
const MAX_TEXT_CHARS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Train,
    Eval,
}

impl Phase {
    /// The first part of each figure's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Train => "train",
            Self::Eval => "eval",
        }
    }
}

/// Places are ordered as they occur in a run, and each occurs once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub step: u64,
    pub phase: Phase,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub place: Place,
    /// All finite.
    pub figures: Vec<(String, f64)>,
    pub samples: Vec<Excerpt>,
}

#[derive(Clone, Serialize)]
pub(super) struct Excerpt {
    pub task: String,
    pub prompt: String,
    pub completion: String,
    pub reward: Option<f64>,
}

impl Entry {
    pub fn of_step(report: &StepReport, with_samples: bool) -> Self {
        let samples = if with_samples { &report.samples[..] } else { &[] };
        Self::new(Place { step: report.step, phase: Phase::Train }, &json!(report.metrics), samples)
    }

    pub fn of_evaluation(report: &EvaluationReport, with_samples: bool) -> Self {
        let samples = if with_samples { &report.samples.sampled[..] } else { &[] };
        Self::new(Place { step: report.step, phase: Phase::Eval }, &json!(report.results), samples)
    }

    /// From a line of `metrics.jsonl`.
    pub fn of_line(line: &str) -> Option<Self> {
        let mut figures: serde_json::Map<_, _> = serde_json::from_str(line).ok()?;
        let step = figures.remove("step")?.as_u64()?;
        figures.retain(|_, value| value.is_number());
        Some(Self::new(Place { step, phase: Phase::Train }, &figures.into(), &[]))
    }

    /// From an evaluation in `summary.json`, which is null until it is made.
    pub fn of_results(step: u64, results: &Value) -> Option<Self> {
        let mut results = results.as_object()?.clone();
        results.remove("step");
        Some(Self::new(Place { step, phase: Phase::Eval }, &results.into(), &[]))
    }

    fn new(place: Place, results: &Value, samples: &[Sample]) -> Self {
        let mut figures = Vec::new();
        flatten(place.phase.name().to_owned(), results, &mut figures);
        // Spread out, so that they are of different tasks.
        let chosen = samples.iter().step_by(samples.len().div_ceil(SAMPLES).max(1));
        Self { place, figures, samples: chosen.map(Excerpt::of).collect() }
    }

    pub fn samples_name(&self) -> String {
        format!("{}/samples", self.place.phase.name())
    }
}

fn flatten(name: String, value: &Value, figures: &mut Vec<(String, f64)>) {
    match value {
        Value::Number(number) => figures.extend(number.as_f64().map(|number| (name, number))),
        Value::Array(ends) if name.ends_with("interval") => {
            ["low", "high"].iter().zip(ends).for_each(|(end, value)| flatten(format!("{name}/{end}"), value, figures));
        }
        Value::Object(estimate) if estimate.contains_key("mean") => flatten(name, &estimate["mean"], figures),
        Value::Object(parts) => {
            parts.iter().for_each(|(part, value)| flatten(format!("{name}/{part}"), value, figures))
        }
        _ => {}
    }
}

impl Excerpt {
    fn of(sample: &Sample) -> Self {
        let prompt = match &sample.task.prompt {
            Prompt::Text(text) => text.as_str(),
            Prompt::Chat(messages) => messages.last().map_or("", |message| &message.content),
            _ => "",
        };
        let (task, completion) = (shortened(&sample.task.id), shortened(&sample.completion));
        Self { task, prompt: shortened(prompt), completion, reward: sample.reward }
    }

    /// For the trackers that get no table.
    pub fn text(&self) -> String {
        let Self { task, prompt, completion, reward } = self;
        let reward = reward.map_or_else(|| "none".to_owned(), |reward| format!("{reward:.4}"));
        format!("task {task}, reward {reward}\nprompt: {prompt}\ncompletion: {completion}")
    }
}

fn shortened(text: &str) -> String {
    text.char_indices().nth(MAX_TEXT_CHARS).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}
