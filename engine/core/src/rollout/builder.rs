//! A trajectory under way: its tokens, its transcript and its limits. Ids are only ever appended.

use std::sync::Arc;

use rollout_policy::{ChatHeader, ChatPrompt, Completion, FinishReason, Reply, ToolCalls, tool_calls};
use serde_json::{Value, json};

use crate::config::EnvironmentSettings;
use crate::data::chat::tools_of;
use crate::data::prompt::{prefill, with_system_prompt};
use crate::env::episode::{Action, Observation};
use crate::model::loading::Model;
use crate::types::{
    Failure, FailureKind, Message, Opening, Prompt, Rollout, Segment, StopReason, Task, TokenizedPrompt, Trajectory,
    Turn,
};

/// How many characters are kept of a call that cannot be read.
const EXAMPLE_LENGTH: usize = 300;

pub(crate) struct TrajectoryBuilder<'a> {
    model: &'a Model,
    limits: &'a EnvironmentSettings,
    tools: Vec<Value>,
    /// Of the chat that the model's context begins with.
    header: ChatHeader,
    trajectory: Trajectory,
    /// The same as text, as reward functions see it.
    rollout: Rollout,
    last_reply: Vec<u32>,
    turns: usize,
}

/// Where new tokens go.
#[derive(Clone, Copy, PartialEq)]
enum Context {
    /// After all that the model has read so far.
    Continued,
    /// Into a new segment: the model sees nothing of what came before.
    Fresh,
}

impl<'a> TrajectoryBuilder<'a> {
    pub fn new(model: &'a Model, limits: &'a EnvironmentSettings) -> Self {
        Self {
            model,
            limits,
            tools: Vec::new(),
            header: ChatHeader::default(),
            trajectory: Trajectory::default(),
            rollout: Rollout::new(Vec::new()),
            last_reply: Vec::new(),
            turns: 0,
        }
    }

    /// What the model reads before its next reply.
    pub fn context(&self) -> &[u32] {
        self.trajectory.segments.last().map_or(&[], |segment| &segment.ids)
    }

    /// `task` as this trajectory met it.
    pub fn task(&self, task: &Arc<Task>) -> Arc<Task> {
        self.trajectory.task(task)
    }

    /// All that has followed the prompt.
    pub fn transcript(&self) -> &[Message] {
        &self.rollout.messages
    }

    /// How many replies the model has given.
    pub fn turns(&self) -> usize {
        self.turns
    }

    /// How many more tokens an episode may add to its context.
    pub fn tokens_left(&self) -> usize {
        self.tokens_left_in(Context::Continued)
    }

    /// Begins a trajectory that has no environment.
    pub fn open_with_prompt(&mut self, prompt: &TokenizedPrompt) {
        self.tools = tools_of(&prompt.task).to_vec();
        self.add_prompt(ChatPrompt { ids: prompt.ids.clone(), prefill: prompt.prefill.clone() }, Context::Fresh);
    }

    /// Adds what the environment said. Gives why the episode ends here, if it does.
    pub fn add_observation(&mut self, observation: Observation) -> Result<Option<StopReason>, Failure> {
        match observation {
            Observation::Opening(opening) => self.add_opening(opening).map(|()| None),
            Observation::Turn(turn) => self.add_turn(turn),
        }
    }

    /// Adds what the model sampled, and gives it as the environment is to see it.
    pub fn add_reply(&mut self, completion: Completion) -> rollout_policy::Result<Action> {
        let mut message = Message::new("assistant", self.model.tokenizer.decode(&completion.tokens)?);
        self.read_calls(&mut message);
        let is_cut_off = completion.finish_reason == FinishReason::Length;
        let stop_reason = if is_cut_off { StopReason::Length } else { StopReason::Stop };
        self.trajectory.append(&completion.tokens, Some(&completion.log_probs));
        self.trajectory.entropies.extend(completion.entropies);
        self.trajectory.truncated |= is_cut_off;
        self.trajectory.text.clone_from(&message.content);
        self.rollout.messages.push(message.clone());
        self.rollout.stop_reason = stop_reason;
        self.last_reply = completion.tokens;
        self.turns += 1;
        Ok(Action::Reply(message, stop_reason))
    }

    /// The trajectory, and the same as reward functions see it.
    pub fn finish(self) -> (Trajectory, Rollout) {
        let tokens = self.trajectory.sampled_tokens() as u32;
        (self.trajectory, self.rollout.with_tokens(tokens))
    }

    fn read_calls(&mut self, reply: &mut Message) {
        let text = format!("{}{}", self.rollout.prefill, reply.content);
        let ToolCalls { calls, unreadable } = tool_calls(&text, &self.tools);
        if !calls.is_empty() {
            reply.extra.insert("tool_calls".to_owned(), calls.into());
        }
        self.trajectory.unreadable_calls.extend(unreadable.map(|call| call.chars().take(EXAMPLE_LENGTH).collect()));
    }

    fn add_opening(&mut self, opening: Opening) -> Result<(), Failure> {
        self.tools = opening.tools.into_iter().map(Value::Object).collect();
        let prompt = with_system_prompt(opening.prompt, &self.model.dataset);
        let encoded = self.encode(&prompt);
        self.trajectory.opening = Some(prompt);
        let encoded = encoded?;
        let limit = self.tokens_left_in(Context::Fresh);
        if encoded.ids.len() >= limit {
            let problem = format!(
                "its opening of {} tokens leaves no room for a reply: `max_episode_tokens` and the model allow {limit}",
                self.model.length_text(encoded.ids.len())
            );
            return Err(Failure::new(FailureKind::Task, problem));
        }
        self.model.show_if_first(&encoded.ids).map_err(unusable)?;
        self.add_prompt(encoded, Context::Fresh);
        Ok(())
    }

    fn add_turn(&mut self, turn: Turn) -> Result<Option<StopReason>, Failure> {
        let reply = json!(self.rollout.messages.last());
        self.rollout.messages.extend(turn.messages.iter().cloned());
        if turn.done {
            return Ok(Some(StopReason::Stop));
        }
        if self.turns >= self.limits.max_turns {
            self.rollout.stop_reason = StopReason::Turns;
            return Ok(Some(StopReason::Turns));
        }
        let context = if turn.fresh_context { Context::Fresh } else { Context::Continued };
        let encoded = self.encode_turn(turn.messages, &reply, context)?;
        if encoded.ids.len() >= self.tokens_left_in(context) {
            self.trajectory.truncated = true;
            self.rollout.stop_reason = StopReason::Length;
            return Ok(Some(StopReason::Length));
        }
        self.add_prompt(encoded, context);
        Ok(None)
    }

    /// Adds tokens that carry no loss.
    fn add_prompt(&mut self, prompt: ChatPrompt, context: Context) {
        if context == Context::Fresh {
            self.trajectory.segments.push(Segment::default());
        }
        self.trajectory.append(&prompt.ids, None);
        self.rollout.prefill = prompt.prefill;
    }

    fn tokens_left_in(&self, context: Context) -> usize {
        let in_context = if context == Context::Fresh { 0 } else { self.context().len() };
        let in_model = self.model.positions().saturating_sub(in_context);
        self.limits.max_episode_tokens.saturating_sub(self.trajectory.tokens()).min(in_model)
    }

    /// An episode that opened with plain text goes on as plain text, and a chat as a chat.
    fn encode_turn(&mut self, messages: Vec<Message>, reply: &Value, context: Context) -> Result<ChatPrompt, Failure> {
        let tokenizer = &self.model.tokenizer;
        if !matches!(self.trajectory.opening, Some(Prompt::Text(_))) {
            return match context {
                Context::Fresh => self.encode(&with_system_prompt(Prompt::Chat(messages), &self.model.dataset)),
                Context::Continued => tokenizer
                    .continue_chat_with(&self.header, &self.last_reply, reply, &as_json(&messages))
                    .map_err(unusable),
            };
        }
        let text = messages.iter().map(|message| message.content.as_str()).collect::<Vec<_>>().join("\n");
        match context {
            Context::Fresh => self.encode(&Prompt::Text(text)),
            Context::Continued => {
                let ids = tokenizer.continue_text(&text).map_err(unusable)?;
                Ok(self.with_prefill(ids, &Prompt::Text(text)))
            }
        }
    }

    fn with_prefill(&self, ids: Vec<u32>, prompt: &Prompt) -> ChatPrompt {
        ChatPrompt { ids, prefill: prefill(prompt, &self.model.dataset).unwrap_or_default().to_owned() }
    }

    fn encode(&mut self, prompt: &Prompt) -> Result<ChatPrompt, Failure> {
        let tokenizer = &self.model.tokenizer;
        let encoded = match prompt {
            Prompt::Chat(messages) if !messages.is_empty() => {
                let reply = if prefill(prompt, &self.model.dataset).is_some() { Reply::Continued } else { Reply::New };
                let messages = as_json(messages);
                self.header = ChatHeader::new(&messages, &self.tools);
                tokenizer.open_chat_with(&messages, &self.tools, reply)
            }
            Prompt::Text(text) if !text.is_empty() && self.tools.is_empty() => {
                tokenizer.open_text(text).map(|ids| self.with_prefill(ids, prompt))
            }
            Prompt::Text(text) if !text.is_empty() => {
                return Err(unusable("tools need a chat, and the prompt is text"));
            }
            _ => return Err(unusable("the prompt is empty")),
        };
        encoded.map_err(unusable)
    }
}

fn as_json(messages: &[Message]) -> Vec<Value> {
    messages.iter().map(|message| json!(message)).collect()
}

fn unusable(cause: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::Invalid, format!("what it said cannot be shown to the model: {cause}"))
}
