//! Tasks as the token ids that the model is given.

use std::collections::HashSet;
use std::sync::{Arc, PoisonError};

use rollout_policy::{ChatPrompt, Reply};
use rollout_sandbox::printable;
use serde_json::{Value, json};

use super::loading::Model;
use crate::config::TaskFormat;
use crate::data::chat::{for_template, has_no_content, has_tool_history, tools_of};
use crate::data::prompt::{self, ModelKind};
use crate::events::{Event, Subscribers};
use crate::types::{Message, Prompt, Task, TokenizedPrompt};
use crate::{Error, Result};

/// How many characters are shown of each end of a long prompt.
const SHOWN: usize = 1000;

impl Model {
    pub fn kind(&self) -> ModelKind {
        if self.tokenizer.has_template() { ModelKind::Chat } else { ModelKind::Plain }
    }

    pub fn tokenize_all(&self, tasks: Vec<Task>) -> Result<Vec<TokenizedPrompt>> {
        tasks.into_iter().map(|task| self.tokenize(task)).collect()
    }

    /// Turns a task into the ids that the model is given.
    pub fn tokenize(&self, task: Task) -> Result<TokenizedPrompt> {
        if self.in_environment {
            let task = prompt::for_environment(task, &self.dataset, self.kind());
            return Ok(TokenizedPrompt { task: Arc::new(task), ids: Vec::new(), prefill: String::new() });
        }
        let mut prompt = self.tokenize_whole(task)?;
        let length = prompt.ids.len();
        let excess = length.saturating_sub(self.prompt_limit());
        if excess > 0 && !self.truncated.get().is_some_and(|reported| reported.contains(&prompt.task.id)) {
            return Err(Error::bad_data(self.too_long(&prompt.task, length)).with_setting("max_prompt_length"));
        }
        // The end holds the question, and the template's opening of the reply.
        prompt.ids.drain(..excess);
        Ok(prompt)
    }

    /// As [`Self::tokenize`], however long the prompt is.
    pub(crate) fn tokenize_whole(&self, task: Task) -> Result<TokenizedPrompt> {
        let is_empty = task.prompt == Prompt::Text(String::new());
        let task = prompt::for_rewards(task, &self.dataset, self.kind());
        let refused = |problem: &str| Error::bad_data(format!("task {}: {problem}", printable(&task.id)));
        let encoded = match self.dataset.task_format {
            TaskFormat::V1 => self.encode_v1(&task.prompt),
            TaskFormat::V2 => self.encode(&task.prompt, tools_of(&task)),
        };
        let ChatPrompt { ids, prefill } = encoded.map_err(|error| refused(&error.to_string()))?;
        if ids.is_empty() || is_empty {
            return Err(refused("its prompt is empty. Fill it in, or remove the task"));
        }
        Ok(TokenizedPrompt { task: Arc::new(task), ids, prefill })
    }

    fn encode(&self, prompt: &Prompt, tools: &[Value]) -> Result<ChatPrompt> {
        self.encode_for(prompt, tools, true)
    }

    /// Unless it `may_continue`, a chat that ends with the assistant is answered in a new turn.
    pub(super) fn encode_for(&self, prompt: &Prompt, tools: &[Value], may_continue: bool) -> Result<ChatPrompt> {
        let prefill = prompt::prefill(prompt, &self.dataset).filter(|_| may_continue);
        let messages = match prompt {
            Prompt::Text(text) => {
                let ids = self.tokenizer.encode_with_one_bos(text)?;
                return Ok(ChatPrompt { ids, prefill: prefill.unwrap_or_default().to_owned() });
            }
            Prompt::Chat(messages) => messages,
            _ => return Err(unknown_kind()),
        };
        if prefill.is_some() && messages.last().is_some_and(|last| last.extra.contains_key("tool_calls")) {
            return Err(Error::bad_data(
                "its prompt ends with the assistant's tool calls, which cannot be continued. Add the tools' results, \
                 or remove that message"
                    .into(),
            ));
        }
        let reply = if prefill.is_some() { Reply::Continued } else { Reply::New };
        let encode = |as_json: fn(&Message) -> Value| {
            self.tokenizer.encode_chat_with(&Vec::from_iter(messages.iter().map(as_json)), tools, reply)
        };
        Ok(match encode(for_template) {
            // Many templates need a content, though it be empty.
            Err(_) if messages.iter().any(has_no_content) => encode(|message| json!(message)),
            encoded => encoded,
        }?)
    }

    /// A run that began in run folder format 1 keeps its ids: see `data::v1`.
    fn encode_v1(&self, prompt: &Prompt) -> Result<ChatPrompt> {
        match prompt {
            Prompt::Text(text) => Ok(ChatPrompt { ids: self.tokenizer.encode_text(text)?, prefill: String::new() }),
            Prompt::Chat(chat) => Ok(self.tokenizer.encode_chat(&Vec::from_iter(chat.iter().map(|it| json!(it))))?),
            _ => Err(unknown_kind()),
        }
    }

    /// Whether the task has tools, and its prompt is the same without them.
    pub(crate) fn ignores_tools(&self, task: &Task) -> Result<bool> {
        let mut bare = task.clone();
        bare.extra.clear();
        Ok(self.tokenize_whole(bare)?.ids == self.tokenize_whole(task.clone())?.ids)
    }

    /// What the chat template would leave out of the prompt's calls and their results.
    pub(crate) fn unshown_tool_history(&self, prompt: &Prompt, tools: &[Value]) -> Option<String> {
        let Prompt::Chat(chat) = prompt else { return None };
        let messages = has_tool_history(prompt).then(|| Vec::from_iter(chat.iter().map(|message| json!(message))))?;
        self.tokenizer.unshown_tool_history(&messages, tools)
    }

    /// The most tokens in a prompt.
    pub(crate) fn prompt_limit(&self) -> usize {
        let in_model = self.positions().saturating_sub(self.max_completion_length);
        in_model.min(self.dataset.max_prompt_length.unwrap_or(in_model))
    }

    pub(crate) fn allow_truncating(&self, ids: HashSet<String>) {
        self.truncated.get_or_init(|| ids);
    }

    /// A number of ids, for a message.
    pub(crate) fn length_text(&self, ids: usize) -> String {
        match self.tokenizer.limit() {
            Some(limit) if ids > limit => format!("over {limit}"),
            _ => ids.to_string(),
        }
    }

    pub(crate) fn too_long(&self, task: &Task, length: usize) -> String {
        let id = printable(&task.id);
        let length = self.length_text(length);
        let limit = self.prompt_limit();
        if self.dataset.max_prompt_length == Some(limit) {
            return format!(
                "task {id}: its prompt of {length} tokens is longer than `max_prompt_length`, {limit}. Shorten the \
                 prompt, or raise the limit"
            );
        }
        format!(
            "task {id}: its prompt of {length} tokens and a completion of {} do not fit in the model's {} positions. \
             Shorten the prompt, or lower `max_completion_length`",
            self.max_completion_length,
            self.positions()
        )
    }

    /// Has the next prompt that [`Self::show_if_first`] gets shown to these subscribers.
    pub fn await_first_prompt(&mut self, subscribers: &Subscribers) {
        self.first_prompt_for = Some(subscribers.clone()).into();
    }

    /// Shows the ids as text, with every special token.
    pub fn show_if_first(&self, ids: &[u32]) -> rollout_policy::Result<()> {
        let waiting = self.first_prompt_for.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(mut subscribers) = waiting {
            let text = printable(&shortened(&self.tokenizer.decode_with_special_tokens(ids)?));
            subscribers
                .emit(&Event::Note(&format!("first prompt, as the model gets it ({} tokens): {text}", ids.len())));
        }
        Ok(())
    }
}

pub(crate) fn shortened(text: &str) -> String {
    let characters: Vec<char> = text.chars().collect();
    let left_out = characters.len().saturating_sub(2 * SHOWN);
    if left_out == 0 {
        return text.to_owned();
    }
    let start = String::from_iter(&characters[..SHOWN]);
    let end = String::from_iter(&characters[SHOWN + left_out..]);
    format!("{start} [{left_out} characters not shown] {end}")
}

fn unknown_kind() -> Error {
    Error::bad_data("its kind of prompt cannot be trained on".into())
}
