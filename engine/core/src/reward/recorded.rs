//! The lines of a run's `samples.jsonl`, as the plugins saw them then.

use serde::Deserialize;
use serde_json::Value;

use crate::Result;
use crate::types::{JsonObject, Message, Prompt, Rollout, StopReason, Task};

#[derive(Deserialize)]
struct Line {
    step: u64,
    phase: String,
    group: u64,
    task: LineTask,
    prompt: Prompt,
    completion: String,
    messages: Option<Vec<Message>>,
    prefill: Option<String>,
    stop_reason: StopReason,
    tokens: u32,
    seed: Option<u64>,
    state: Option<JsonObject>,
}

#[derive(Deserialize)]
struct LineTask {
    id: String,
    level: Option<String>,
    data: JsonObject,
}

/// The step, the phase and the group's number.
pub(super) type GroupKey = (u64, String, u64);

pub(crate) struct Recorded {
    pub group: GroupKey,
    pub task: Task,
    pub rollout: Rollout,
}

impl Recorded {
    pub fn is_in(columns: &JsonObject) -> bool {
        ["step", "phase", "group", "plugins"].iter().all(|key| columns.contains_key(*key))
            && columns.get("task").is_some_and(|task| task["data"].is_object())
    }

    /// `seed` serves if the line has none.
    pub fn read(columns: JsonObject, seed: u64) -> Result<Self, String> {
        let line: Line = serde_json::from_value(Value::Object(columns))
            .map_err(|error| format!("this is not a line of samples.jsonl as a run writes it: {error}"))?;
        let mut task = Task::new(line.task.id, line.prompt).with_data(line.task.data);
        task.level = line.task.level;
        let mut rollout = (line.messages.map_or_else(|| Rollout::reply(line.completion), Rollout::new))
            .with_prefill(line.prefill.unwrap_or_default())
            .with_stop_reason(line.stop_reason)
            .with_tokens(line.tokens)
            .with_seed(line.seed.unwrap_or(seed));
        rollout.state = line.state.unwrap_or_default();
        Ok(Self { group: (line.step, line.phase, line.group), task, rollout })
    }
}
