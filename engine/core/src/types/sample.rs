//! Trajectories as people read them: the lines of `samples.jsonl`.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{JsonObject, Message, Outcome, Prompt, StopReason, Task};

/// One scored rollout: a line of `samples.jsonl`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sample {
    /// Which task of the batch, from 0.
    pub group: usize,
    /// Which of that task's rollouts, from 0.
    pub index: usize,
    /// With its prompt as the model saw it.
    pub task: Arc<Task>,
    /// The last reply's text.
    pub completion: String,
    /// What the chat template had already written of that reply.
    pub prefill: String,
    /// All that followed the prompt.
    pub messages: Vec<Message>,
    /// How many were sampled.
    pub tokens: usize,
    pub stop_reason: StopReason,
    /// Seeded the randomness of its scoring.
    pub seed: u64,
    /// What the environment said when the episode finished.
    pub state: JsonObject,
    /// The weighted sum. `None` if no reward applies, or if any failed.
    pub reward: Option<f64>,
    /// Only a step's samples have one.
    pub advantage: Option<f64>,
    /// By name: the plugins, the native rewards, then the environment.
    pub outcomes: Vec<(String, Outcome)>,
}

/// It borrows the task's columns, which may be far larger than all the rest.
#[derive(Serialize)]
struct Line<'a> {
    step: u64,
    phase: &'a str,
    group: usize,
    sample: usize,
    task: LineTask<'a>,
    prompt: &'a Prompt,
    completion: &'a str,
    prefill: &'a str,
    seed: u64,
    tokens: usize,
    stop_reason: StopReason,
    reward: Option<f64>,
    advantage: Option<f64>,
    plugins: JsonObject,
    #[serde(skip_serializing_if = "Option::is_none")]
    messages: Option<&'a [Message]>,
    #[serde(skip_serializing_if = "JsonObject::is_empty")]
    state: &'a JsonObject,
}

#[derive(Serialize)]
struct LineTask<'a> {
    id: &'a str,
    level: Option<&'a str>,
    data: &'a JsonObject,
}

impl Sample {
    pub(crate) fn line<'a>(&'a self, step: u64, phase: &'a str) -> impl Serialize {
        Line {
            step,
            phase,
            group: self.group,
            sample: self.index,
            task: LineTask { id: &self.task.id, level: self.task.level.as_deref(), data: &self.task.data },
            prompt: &self.task.prompt,
            completion: &self.completion,
            prefill: &self.prefill,
            seed: self.seed,
            tokens: self.tokens,
            stop_reason: self.stop_reason,
            reward: self.reward,
            advantage: self.advantage,
            plugins: self.outcomes.iter().map(|(name, outcome)| (name.clone(), outcome_json(outcome))).collect(),
            messages: (self.messages.len() > 1).then_some(&self.messages),
            state: &self.state,
        }
    }
}

fn outcome_json(outcome: &Outcome) -> Value {
    let metrics = outcome.score().into_iter().flat_map(|score| &score.metrics);
    json!({
        "value": outcome.value(),
        "metrics": metrics.map(|(name, value)| (name.clone(), json!(value))).collect::<Map<_, _>>(),
        "note": outcome.score().and_then(|score| score.note.as_ref()),
        "error": outcome.failure(),
        "log": outcome.log,
    })
}
