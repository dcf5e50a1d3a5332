//! An environment plugin that stands between the server's JSON and the model.

use std::ops::ControlFlow;

use rollout_sandbox::{Opening, Turn};
use serde_json::Value;

use super::wire::StepResponse;
use crate::types::{Environment, Failure, FailureKind, Message, Prompt, StopReason, Task};

pub(super) struct Translator(pub Box<dyn Environment>);

impl Translator {
    /// The plugin's own opening, then what it makes of the first observation.
    pub fn opening(&mut self, task: &Task, answer: &StepResponse) -> Result<Opening, Failure> {
        let mut opening = self.0.reset(task)?;
        let turn = self.observe(answer)?;
        opening.prompt = match opening.prompt {
            _ if turn.fresh_context => Prompt::Chat(turn.messages),
            Prompt::Text(text) => Prompt::Text(turn.messages.iter().fold(text, |text, next| text + &next.content)),
            Prompt::Chat(messages) => Prompt::Chat([messages, turn.messages].concat()),
            other => other,
        };
        Ok(opening)
    }

    pub fn observe(&mut self, answer: &StepResponse) -> Result<Turn, Failure> {
        self.0.step(&Message::new("observation", answer.body.to_string()), StopReason::Stop)
    }

    /// The action with the turn that held it, or a turn that ends the episode with nothing sent.
    pub fn act(&mut self, reply: &Message, stop: StopReason) -> Result<ControlFlow<Turn, (Value, Turn)>, Failure> {
        let mut message = reply.clone();
        message.role = "action".into();
        let turn = self.0.step(&message, stop)?;
        if turn.done {
            return Ok(ControlFlow::Break(turn));
        }
        match turn.messages.first().map(|message| serde_json::from_str(&message.content)) {
            Some(Ok(action @ Value::Object(_))) if turn.messages.len() == 1 => {
                Ok(ControlFlow::Continue((action, turn)))
            }
            _ => Err(Failure::new(
                FailureKind::Invalid,
                "the translator must answer an action with one message that holds a JSON object, or end the episode",
            )),
        }
    }
}
