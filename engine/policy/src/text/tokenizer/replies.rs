//! A given reply as the ids that the model would have sampled for it, with the EOS that ends it.

use serde_json::{Value, json};

use super::Tokenizer;
use super::escape::{Place, Spellings};
use super::turns::REPLY;
use crate::error::{Error, Result};
use crate::text::template::Reply;

const THINK: (&str, &str) = ("<think>", "</think>");

impl Tokenizer {
    /// Text that goes on from a plain prompt. It may have been written out with its EOS.
    pub fn encode_completion(&self, text: &str) -> Result<Vec<u32>> {
        let ending = |id: &u32| {
            let token = self.inner.id_to_token(*id)?;
            Some((text.trim_end().strip_suffix(&token)?, token))
        };
        let (text, eos) = self.eos_ids.iter().find_map(ending).unwrap_or((text, String::new()));
        self.encode_to_eos(&(self.spellings_in_replies().escape(text) + &eos))
    }

    /// The rest of an assistant's message that a chat has begun.
    pub fn encode_continuation(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_to_eos(&(self.spellings_in_replies().escape(text) + &self.end_of_turn()?))
    }

    /// An assistant's message as the template writes it after the generation prompt, with its reasoning and its calls.
    pub fn encode_reply(&self, message: &Value) -> Result<Vec<u32>> {
        let message = self.spellings_in_replies().escape_json(message);
        let content = message["content"].as_str().unwrap_or_default();
        let prompt = self.render(&[question()], &self.tools_for(&message)?, Reply::New)?;
        let prefill = self.template()?.prefill(&prompt);
        // Llama 3 writes a call in place of the content, and a call is read only as it writes it.
        let may_be_replaced = !calls(&message).is_empty() && !content.contains(THINK.1);
        let is_whole = |text: &str| without_spaces(&[prefill, text].concat()).contains(&without_spaces(content));
        let text = match self.render_answered(&message)?.strip_prefix(&prompt) {
            Some(text) if may_be_replaced || is_whole(text) => text.to_owned(),
            // Some templates take the reasoning out of every reply that they are given.
            _ => {
                after_prefill(prefill, &message)
                    + &self.after_content(&message, &prompt[..prompt.len() - prefill.len()])?
            }
        };
        let mut names = calls(&message).iter().filter_map(|call| call["function"]["name"].as_str());
        if names.any(|name| !text.contains(name)) {
            return Err(calls_are_not_written());
        }
        self.encode_to_eos(&text)
    }

    /// The markup of the message's calls, and the end of its turn. `lead_up` is all that comes before a reply.
    fn after_content(&self, message: &Value, lead_up: &str) -> Result<String> {
        if calls(message).is_empty() {
            return self.end_of_turn();
        }
        let text = self.render_answered(&json!({"role": "assistant", "content": "", "tool_calls": calls(message)}))?;
        text.strip_prefix(lead_up).map(str::to_owned).ok_or_else(calls_are_not_written)
    }

    fn end_of_turn(&self) -> Result<String> {
        let text = self.render_answered(&json!({"role": "assistant", "content": REPLY}))?;
        Ok(text.rsplit_once(REPLY).map_or("", |(_, after)| after).to_owned())
    }

    fn render_answered(&self, message: &Value) -> Result<String> {
        let tools = self.tools_for(message)?;
        self.template()?.render_finished(&[question(), message.clone()], &tools).map_err(Self::refused)
    }

    /// A dummy tool, if only the template for chats with tools would write the message's calls.
    fn tools_for(&self, message: &Value) -> Result<Vec<Value>> {
        if calls(message).is_empty() || !self.template()?.has_tool_use() {
            return Ok(Vec::new());
        }
        let parameters = json!({"type": "object", "properties": {}, "required": []});
        Ok(vec![json!({"type": "function", "function": {"name": "f", "description": "", "parameters": parameters}})])
    }

    /// Sampling ends at the first EOS, and without one it would never end.
    fn encode_to_eos(&self, escaped: &str) -> Result<Vec<u32>> {
        if let Some((_, end)) = self.first_eos(escaped) {
            return self.encode_escaped(&escaped[..end], Place::Continuation);
        }
        let eos = self.own_eos.or(self.eos_ids.first().copied());
        let eos = eos.ok_or_else(|| self.files.unsupported("it has no EOS token to end a reply with".into()))?;
        let mut ids = self.encode_escaped(escaped, Place::Continuation)?;
        ids.push(eos);
        Ok(ids)
    }

    /// Think tags are special tokens in some models, which sample them as such.
    fn spellings_in_replies(&self) -> Spellings {
        Spellings(self.spellings.0.iter().filter(|token| !token.to_lowercase().contains("think")).cloned().collect())
    }
}

fn question() -> Value {
    json!({"role": "user", "content": "Hello"})
}

fn calls(message: &Value) -> &[Value] {
    message["tool_calls"].as_array().map_or(&[], Vec::as_slice)
}

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}

/// The message's text, less what the template has written of it. A think block that the template opened is closed.
fn after_prefill(prefill: &str, message: &Value) -> String {
    let (open, close) = THINK;
    let content = message["content"].as_str().unwrap_or_default();
    if let Some(rest) = content.trim_start().strip_prefix(prefill.trim()).filter(|_| !prefill.trim().is_empty()) {
        return rest.trim_start().to_owned();
    }
    let reasoning = message["reasoning_content"].as_str().unwrap_or_default().trim();
    match prefill.trim() {
        _ if content.contains(close) => content.to_owned(),
        opened if opened == open => format!("{reasoning}\n{close}\n\n{content}"),
        _ => content.to_owned(),
    }
}

fn calls_are_not_written() -> Error {
    Error::Input(
        "a reply has `tool_calls`, but the model's chat template does not write them. Write the calls as the reply's \
         text, or choose a model whose template does"
            .into(),
    )
}
