//! Plays one case of an environment, from its written replies.

use rollout_engine::{
    Action, Environment, JsonObject, Message, Observation, Outcome, StopReason, Task, Turn, run_episode,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::openenv::metrics_json;

/// The keys of a [`Transcript`]'s `json`.
pub const EPISODE_KEYS: &[&str] = &["return", "opening", "turns", "outcome", "error"];

/// The model's side of an episode.
pub struct Script {
    pub seed: u64,
    replies: Vec<Message>,
}

/// All that the environment said, up to any failure.
pub struct Transcript {
    pub json: Value,
    pub turns: usize,
    pub outcome: Outcome,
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

    pub fn play(&self, environment: &mut dyn Environment, task: &Task) -> Transcript {
        let mut json = json!({});
        let mut turns = Vec::new();
        let mut replies = self.replies.iter();
        let result = run_episode(environment, task, |observation| {
            match observation {
                Observation::Opening(opening) => {
                    json["opening"] = json!({"prompt": opening.prompt, "tools": opening.tools});
                }
                Observation::Turn(turn) => {
                    turns.push(turn_json(&turn));
                    if turn.done {
                        return Ok(Action::Finish(StopReason::Stop));
                    }
                }
            }
            Ok(match replies.next() {
                Some(reply) => Action::Reply(reply.clone(), StopReason::Stop),
                None => Action::Finish(StopReason::Turns),
            })
        });
        if let Some(ending) = result.ending {
            json["outcome"] =
                json!({"reward": ending.reward, "metrics": metrics_json(&ending.metrics), "state": ending.state});
            json["return"] = json!(result.outcome.value());
        }
        json["turns"] = json!(turns);
        json["error"] = json!(result.outcome.failure());
        Transcript { json, turns: turns.len(), outcome: result.outcome }
    }
}

fn turn_json(turn: &Turn) -> Value {
    json!({
        "messages": turn.messages,
        "fresh_context": turn.fresh_context,
        "reward": turn.reward,
        "done": turn.done,
        "metrics": metrics_json(&turn.metrics),
    })
}
