//! What a tracker is told of one step or one evaluation.

use serde::Serialize;
use serde_json::{Value, json};

use crate::events::{EvaluationReport, HeldOutLoss, StepReport};
use crate::types::{Prompt, Sample};

const SAMPLES: usize = 4;
const MAX_TEXT_CHARS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Sft,
    Train,
    EvalLoss,
    Eval,
}

impl Phase {
    /// The first part of each metric's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sft => "sft",
            Self::Train => "train",
            Self::EvalLoss | Self::Eval => "eval",
        }
    }
}

/// Positions are ordered as they occur in a run, and each occurs once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub step: u64,
    pub phase: Phase,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub position: Position,
    /// All finite.
    pub metrics: Vec<(String, f64)>,
    pub samples: Vec<SampleExcerpt>,
}

#[derive(Clone, Serialize)]
pub(super) struct SampleExcerpt {
    pub task: String,
    pub prompt: String,
    pub completion: String,
    pub reward: Option<f64>,
}

impl Entry {
    pub fn of_step(report: &StepReport, samples: &[Sample]) -> Self {
        let phase = if report.is_supervised { Phase::Sft } else { Phase::Train };
        Self::new(Position { step: report.step, phase }, &json!(report.metrics), samples)
    }

    pub fn of_loss(measured: &HeldOutLoss) -> Self {
        Self::new(Position { step: measured.step, phase: Phase::EvalLoss }, &json!({"loss": measured.loss}), &[])
    }

    pub fn of_evaluation(report: &EvaluationReport, samples: &[Sample]) -> Self {
        Self::new(Position { step: report.step, phase: Phase::Eval }, &json!(report.results), samples)
    }

    /// From a line of `metrics.jsonl`.
    pub fn of_line(line: &str) -> Option<Self> {
        let mut metrics: serde_json::Map<_, _> = serde_json::from_str(line).ok()?;
        let step = metrics.remove("step")?.as_u64()?;
        let phase = if metrics.get("phase").is_some_and(|phase| phase == "sft") { Phase::Sft } else { Phase::Train };
        metrics.retain(|_, value| value.is_number());
        Some(Self::new(Position { step, phase }, &metrics.into(), &[]))
    }

    /// From an evaluation in `summary.json`, which is null until it is made.
    pub fn of_results(step: u64, results: &Value) -> Option<Self> {
        let mut results = results.as_object()?.clone();
        results.remove("step");
        Some(Self::new(Position { step, phase: Phase::Eval }, &results.into(), &[]))
    }

    fn new(position: Position, results: &Value, samples: &[Sample]) -> Self {
        let mut metrics = Vec::new();
        flatten(position.phase.name().to_owned(), results, &mut metrics);
        // Spread out, so that they are of different tasks.
        let chosen = samples.iter().step_by(samples.len().div_ceil(SAMPLES).max(1));
        Self { position, metrics, samples: chosen.map(SampleExcerpt::of).collect() }
    }

    pub fn samples_name(&self) -> String {
        format!("{}/samples", self.position.phase.name())
    }
}

fn flatten(name: String, value: &Value, metrics: &mut Vec<(String, f64)>) {
    match value {
        Value::Number(number) => metrics.extend(number.as_f64().map(|number| (name, number))),
        Value::Array(ends) if name.ends_with("interval") => {
            ["low", "high"].iter().zip(ends).for_each(|(end, value)| flatten(format!("{name}/{end}"), value, metrics));
        }
        Value::Object(estimate) if estimate.contains_key("mean") => flatten(name, &estimate["mean"], metrics),
        Value::Object(parts) => {
            parts.iter().for_each(|(part, value)| flatten(format!("{name}/{part}"), value, metrics))
        }
        _ => {}
    }
}

impl SampleExcerpt {
    fn of(sample: &Sample) -> Self {
        let prompt = match &sample.task.prompt {
            Prompt::Text(text) => text.as_str(),
            Prompt::Chat(messages) => messages.last().map_or("", |message| &message.content),
            _ => "",
        };
        Self {
            task: shortened(&sample.task.id),
            prompt: shortened(prompt),
            completion: shortened(&sample.completion),
            reward: sample.reward,
        }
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
