//! An episode under way: its tokens, its transcript and its budgets. Ids are only ever appended.

use rollout_policy::{ChatPrompt, Completion, FinishReason, Reply, tool_calls};
use rollout_sandbox::{Opening, Turn};
use serde_json::{Value, json};

use super::episode::{Episode, Piece};
use super::model::Model;
use crate::config::Settings;
use crate::data::prompt::{prefill, with_system_prompt};
use crate::scoring::{Failure, FailureKind, Message, Prompt, Rollout, StopReason};

pub(super) struct Dialogue<'a> {
    settings: &'a Settings,
    model: &'a Model,
    /// As the environment opened the episode.
    pub prompt: Option<Prompt>,
    tools: Vec<Value>,
    episode: Episode,
    rollout: Rollout,
    last_reply: Vec<u32>,
    pub turns: usize,
}

impl<'a> Dialogue<'a> {
    pub fn new(settings: &'a Settings, model: &'a Model) -> Self {
        Self {
            settings,
            model,
            prompt: None,
            tools: Vec::new(),
            episode: Episode::default(),
            rollout: Rollout::new(Vec::new()),
            last_reply: Vec::new(),
            turns: 0,
        }
    }

    /// What the model reads before its next reply.
    pub fn context(&self) -> &[u32] {
        self.episode.pieces.last().map_or(&[], |piece| &piece.ids)
    }

    /// How many more tokens fit, in this context or in a fresh one.
    pub fn room(&self, fresh: bool) -> usize {
        let in_model = self.model.positions().saturating_sub(if fresh { 0 } else { self.context().len() });
        self.settings.max_episode_tokens.saturating_sub(self.episode.tokens()).min(in_model)
    }

    /// Adds tokens that carry no loss.
    pub fn show(&mut self, ChatPrompt { ids, prefill }: ChatPrompt, fresh: bool) {
        self.episode.pieces.extend(fresh.then(Piece::default));
        self.episode.append(&ids, None);
        self.rollout.prefill = prefill;
    }

    pub fn open(&mut self, opening: Opening) -> Result<(), Failure> {
        self.tools = opening.tools.into_iter().map(Value::Object).collect();
        let prompt = with_system_prompt(opening.prompt, self.settings);
        let encoded = self.encode(&prompt);
        self.prompt = Some(prompt);
        let (encoded, room) = (encoded?, self.room(true));
        if encoded.ids.len() >= room {
            let problem = format!(
                "its opening of {} tokens leaves no room for a reply: `max_episode_tokens` and the model allow {room}",
                self.model.length_text(encoded.ids.len())
            );
            return Err(Failure::new(FailureKind::Task, problem));
        }
        self.model.show_if_first(&encoded.ids).map_err(unusable)?;
        self.show(encoded, true);
        Ok(())
    }

    /// Records what the model sampled, and gives it as the environment is to see it.
    pub fn reply(&mut self, completion: Completion) -> rollout_policy::Result<(Message, StopReason)> {
        let mut message = Message::new("assistant", self.model.tokenizer.decode(&completion.tokens)?);
        if !self.tools.is_empty() {
            let calls = tool_calls(&format!("{}{}", self.rollout.prefill, message.content));
            message.extra.extend((!calls.is_empty()).then(|| ("tool_calls".to_owned(), calls.into())));
        }
        let stop_reason =
            if completion.finish_reason == FinishReason::Length { StopReason::Length } else { StopReason::Stop };
        self.episode.append(&completion.tokens, Some(&completion.log_probs));
        self.episode.entropies.extend(completion.entropies);
        self.episode.truncated |= stop_reason == StopReason::Length;
        self.episode.text.clone_from(&message.content);
        self.rollout.messages.push(message.clone());
        (self.rollout.stop_reason, self.last_reply) = (stop_reason, completion.tokens);
        self.turns += 1;
        Ok((message, stop_reason))
    }

    /// Takes the environment's answer to the last reply. Gives why the episode ends here, if it does.
    pub fn observe(&mut self, Turn { messages, fresh_context, done, .. }: Turn) -> Result<Option<StopReason>, Failure> {
        let reply = json!(self.rollout.messages.last());
        self.rollout.messages.extend(messages.iter().cloned());
        if done {
            return Ok(Some(StopReason::Stop));
        }
        if self.turns >= self.settings.max_turns {
            self.rollout.stop_reason = StopReason::Turns;
            return Ok(Some(StopReason::Turns));
        }
        let as_text = || messages.iter().map(|message| message.content.as_str()).collect::<Vec<_>>().join("\n");
        let encoded = match (matches!(self.prompt, Some(Prompt::Text(_))), fresh_context) {
            (true, true) => self.encode(&Prompt::Text(as_text()))?,
            (true, false) => {
                let text = as_text();
                let ids = self.model.tokenizer.continue_text(&text).map_err(unusable)?;
                self.plain(ids, &Prompt::Text(text))
            }
            (false, true) => self.encode(&with_system_prompt(Prompt::Chat(messages), self.settings))?,
            (false, false) => {
                self.model.tokenizer.continue_chat(&self.last_reply, &reply, &as_json(&messages)).map_err(unusable)?
            }
        };
        if encoded.ids.len() >= self.room(fresh_context) {
            (self.episode.truncated, self.rollout.stop_reason) = (true, StopReason::Length);
            return Ok(Some(StopReason::Length));
        }
        self.show(encoded, fresh_context);
        Ok(None)
    }

    /// The episode, and the same as plugins see it.
    pub fn close(self) -> (Episode, Rollout) {
        let tokens = self.episode.sampled_tokens() as u32;
        (self.episode, self.rollout.with_tokens(tokens))
    }

    fn plain(&self, ids: Vec<u32>, prompt: &Prompt) -> ChatPrompt {
        ChatPrompt { ids, prefill: prefill(prompt, self.settings).unwrap_or_default().to_owned() }
    }

    fn encode(&self, prompt: &Prompt) -> Result<ChatPrompt, Failure> {
        let tokenizer = &self.model.tokenizer;
        let encoded = match prompt {
            Prompt::Chat(messages) if !messages.is_empty() => {
                let reply = if prefill(prompt, self.settings).is_some() { Reply::Continued } else { Reply::New };
                tokenizer.open_chat_with(&as_json(messages), &self.tools, reply)
            }
            Prompt::Text(text) if !text.is_empty() && self.tools.is_empty() => {
                tokenizer.open_text(text).map(|ids| self.plain(ids, prompt))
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
