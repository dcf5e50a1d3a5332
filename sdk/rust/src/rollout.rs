use serde_json::{Map, Value};

use crate::Message;

/// What the model did with a task.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rollout {
    /// All that followed the prompt.
    pub messages: Vec<Message>,
    /// What the chat template had already written of the last reply, such as an opened think tag.
    pub prefill: String,
    /// `"stop"` when the model ended its reply, `"length"` or `"turns"` when a budget did.
    pub stop_reason: String,
    /// How many tokens were sampled.
    pub tokens: u32,
    /// For any randomness that scoring needs.
    pub seed: u64,
    /// What the environment said at the end: see [`Outcome::with_state`](crate::Outcome::with_state).
    pub state: Map<String, Value>,
}

impl Rollout {
    /// A rollout of one finished reply, for tests. Assign to the other fields as needed.
    pub fn new(reply: impl Into<String>) -> Self {
        Self {
            messages: vec![Message::new("assistant", reply)],
            prefill: String::new(),
            stop_reason: "stop".into(),
            tokens: 0,
            seed: 0,
            state: Map::new(),
        }
    }

    /// The model's last reply, without the prefill. It is empty if there was none.
    pub fn reply(&self) -> &str {
        self.messages.iter().rfind(|message| message.role == "assistant").map_or("", |message| &message.content)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reply_is_the_last_that_the_model_wrote() {
        let mut rollout = Rollout::new("first");
        rollout.messages.extend([Message::new("assistant", "second"), Message::new("user", "well done")]);
        assert_eq!(rollout.reply(), "second");
        rollout.messages.clear();
        assert_eq!(rollout.reply(), "");
    }
}
