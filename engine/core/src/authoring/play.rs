//! Plays one case of an environment.

use rollout_sandbox::{Episode, Plugin};
use serde::Deserialize;
use serde_json::{Value, json};

use super::expect::metrics_json;
use crate::types::{Failure, JsonObject, LogLine, Message, StopReason, Task};

/// The keys of what [`Script::play`] gives.
pub(super) const EPISODE_KEYS: &[&str] = &["return", "opening", "turns", "outcome", "error"];

/// The model's side of an episode.
pub(super) struct Script {
    seed: u64,
    replies: Vec<Message>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Reply {
    Text(String),
    Message(Message),
}

impl Script {
    /// Removes `seed` and `replies` from a row.
    pub fn take(columns: &mut JsonObject) -> Result<Self, String> {
        let seed = columns.shift_remove("seed").map_or(Some(0), |seed| seed.as_u64());
        let replies = Vec::<Reply>::deserialize(columns.shift_remove("replies").unwrap_or_default());
        let replies = replies.map_err(|_| {
            r#"an environment's case needs `replies`: a list of strings, or of messages such as {"role": "assistant", "content": "..."}"#
        })?;
        let message = |reply| match reply {
            Reply::Text(text) => Message::new("assistant", text),
            Reply::Message(message) => message,
        };
        let seed = seed.ok_or("`seed` must be a whole number, 0 or more")?;
        Ok(Self { seed, replies: replies.into_iter().map(message).collect() })
    }

    pub fn len(&self) -> usize {
        self.replies.len()
    }

    /// All that the environment said, up to any failure.
    pub fn play(&self, plugin: &Plugin, task: &Task) -> (Value, Option<Failure>, Vec<LogLine>) {
        let mut episode = plugin.episode(self.seed);
        let mut result = json!({});
        let mut turns = Vec::new();
        let failure = self.record(&mut episode, task, &mut result, &mut turns).err();
        result["turns"] = turns.into();
        result["error"] = json!(failure);
        (result, failure, episode.take_log())
    }

    fn record(
        &self,
        episode: &mut Episode,
        task: &Task,
        result: &mut Value,
        turns: &mut Vec<Value>,
    ) -> Result<(), Failure> {
        let opening = episode.reset(task)?;
        result["opening"] = json!({"prompt": opening.prompt, "tools": opening.tools});
        let (mut total, mut stop_reason) = (0.0, StopReason::Turns);
        for reply in &self.replies {
            let turn = episode.step(reply, StopReason::Stop)?;
            total += turn.reward;
            turns.push(json!({
                "messages": turn.messages,
                "fresh_context": turn.fresh_context,
                "reward": turn.reward,
                "done": turn.done,
                "metrics": metrics_json(&turn.metrics),
            }));
            if turn.done {
                stop_reason = StopReason::Stop;
                break;
            }
        }
        let ending = episode.finish(stop_reason)?;
        result["outcome"] =
            json!({"reward": ending.reward, "metrics": metrics_json(&ending.metrics), "state": ending.state});
        result["return"] = json!(total + ending.reward);
        Ok(())
    }
}
