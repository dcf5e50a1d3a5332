//! Supervised examples as token ids. Each reply follows the ids that the model would be given to sample it.

use rollout_policy::ChatHeader;
use serde_json::{Value, json};

use super::loading::Model;
use crate::data::Example;
use crate::data::chat::{for_template, has_no_content, tools_of};
use crate::data::prompt::{self, prefill};
use crate::types::{Message, Prompt, Segment};
use crate::{Error, Result};

/// A chat whose template rewrites earlier turns has a segment for each reply. Any other has one.
#[derive(Default)]
pub(crate) struct TokenizedExample {
    /// The replies that fit.
    pub segments: Vec<Segment>,
    /// The tokens up to the end of the first reply that does not fit, if there is one.
    pub too_long: Option<usize>,
}

impl Model {
    pub fn tokenize_example(&self, example: &Example, max_length: usize) -> Result<TokenizedExample> {
        let mut task = example.task.clone();
        task.prompt = example.opening.clone();
        let mut context = prompt::for_rewards(task, &self.dataset, self.kind()).prompt;
        if let (Prompt::Text(text), [_, _, ..]) = (&context, &example.messages[..]) {
            context = Prompt::Chat(vec![Message::new("user", text)]);
        }
        let mut tokenized = TokenizedExample::default();
        let mut last_reply = None;
        for (index, message) in example.messages.iter().cloned().enumerate() {
            let is_continuation = index == 0 && matches!(&context, Prompt::Chat(_)) && self.is_begun(&context);
            if is_trained(&message) {
                let prompt = match (tokenized.segments.last(), last_reply, &context) {
                    (Some(segment), Some(at), Prompt::Chat(chat)) if self.in_environment => {
                        let header = ChatHeader::new(&[json!(chat[0])], tools_of(&example.task));
                        self.append_turn(&header, &segment.ids, &chat[at..])?
                    }
                    _ => self.encode_for(&context, tools_of(&example.task), is_continuation)?.ids,
                };
                // The reply would be learnt from a result that the model never saw.
                if let Some(problem) = self.unshown_tool_history(&context, tools_of(&example.task)) {
                    return Err(Error::bad_data(problem));
                }
                let reply = self.encode_reply(&message, &context, is_continuation)?;
                if prompt.len() + reply.len() > max_length {
                    tokenized.too_long = Some(prompt.len() + reply.len());
                    break;
                }
                tokenized.add(prompt, &reply);
            }
            let Prompt::Chat(chat) = &mut context else { break };
            let is_reply = is_trained(&message);
            match chat.last_mut() {
                Some(begun) if is_continuation && is_reply => begun.content.push_str(&message.content),
                _ => chat.push(message),
            }
            if is_reply {
                last_reply = Some(chat.len() - 1);
            }
        }
        Ok(tokenized)
    }

    /// Whether the prompt holds the start of its reply.
    pub(crate) fn is_begun(&self, prompt: &Prompt) -> bool {
        prefill(prompt, &self.dataset).is_some()
    }

    /// The ids that the model would have sampled for `message` after `context`.
    pub fn encode_reply(&self, message: &Message, context: &Prompt, is_continuation: bool) -> Result<Vec<u32>> {
        let tokenizer = &self.tokenizer;
        Ok(match context {
            Prompt::Text(_) if !message.extra.contains_key("tool_calls") => {
                tokenizer.encode_completion(&message.content)
            }
            Prompt::Text(_) => {
                Err(rollout_policy::Error::Input("tool calls need a chat, and the prompt is text".into()))
            }
            _ if is_continuation => tokenizer.encode_continuation(&message.content),
            _ => match tokenizer.encode_reply(&for_template(message)) {
                // Many templates need a content, though it be empty.
                Err(_) if has_no_content(message) => tokenizer.encode_reply(&json!(message)),
                encoded => encoded,
            },
        }?)
    }

    /// An episode's ids only ever grow. `turn` is the reply that `ids` end with, and all that answered it.
    fn append_turn(&self, header: &ChatHeader, ids: &[u32], turn: &[Message]) -> Result<Vec<u32>> {
        let answers = Vec::from_iter(turn[1..].iter().map(|message| json!(message)));
        Ok([ids, &self.tokenizer.continue_chat_with(header, ids, &json!(turn[0]), &answers)?.ids].concat())
    }
}

impl TokenizedExample {
    fn add(&mut self, prompt: Vec<u32>, reply: &[u32]) {
        let mut segment = self.segments.pop_if(|last| prompt.starts_with(&last.ids)).unwrap_or_default();
        segment.ids = prompt;
        segment.mask.resize(segment.ids.len(), false);
        segment.ids.extend(reply);
        segment.mask.resize(segment.ids.len(), true);
        self.segments.push(segment);
    }
}

/// As in OpenAI's fine-tuning files, a `weight` of 0 makes a reply part of the context.
fn is_trained(message: &Message) -> bool {
    let is_empty = message.content.trim().is_empty() && !message.extra.contains_key("tool_calls");
    message.role == "assistant" && !is_empty && message.extra.get("weight").and_then(Value::as_f64) != Some(0.0)
}
