//! The ids of an episode, which only ever grow: an opening, then sampled ids and observations by turns.

use serde_json::{Value, json};

use super::escape::{self, Place, Spellings};
use super::{ChatPrompt, Tokenizer};
use crate::error::{Error, Result};
use crate::text::template::{ChatTemplate, Reply};

/// These stand for text in a dummy conversation. Escaped text cannot hold them.
pub(super) const REPLY: &str = "\u{fdd0}reply";
const MESSAGE: &str = "\u{fdd0}message";

impl Tokenizer {
    /// As [`Self::encode_text`], but text that spells a special token stays text.
    pub fn open_text(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_escaped(&self.spellings.escape(text), Place::TextStart)
    }

    /// Text to append to earlier ids: no BOS, and no special token.
    pub fn continue_text(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_escaped(&self.spellings.escape(text), Place::Continuation)
    }

    /// As [`Self::encode_chat`], with tools. Text that spells a special token stays text.
    pub fn open_chat(&self, messages: &[Value], tools: &[Value]) -> Result<ChatPrompt> {
        self.open_chat_with(messages, tools, Reply::New)
    }

    pub fn open_chat_with(&self, messages: &[Value], tools: &[Value], reply: Reply) -> Result<ChatPrompt> {
        let escaped = self.spellings.escape_all(messages);
        let text = self.render(&escaped, &self.spellings.escape_all(tools), reply)?;
        if !tools.is_empty() && self.render(&escaped, &[], reply).is_ok_and(|without| without == text) {
            return Err(Error::Input(
                "the environment offers tools, but the model's chat template ignores them. Choose a model that is \
                 trained to call tools, or describe them in a message"
                    .into(),
            ));
        }
        let ids = self.encode_escaped(&text, Place::ChatStart)?;
        Ok(ChatPrompt { ids, prefill: self.prefill(messages, &text, reply)? })
    }

    /// The ids to append to a sampled reply: the end of its turn, `messages`, and the opening of the next reply.
    ///
    /// They come from a dummy conversation, since some templates rewrite earlier turns.
    pub fn continue_chat(&self, reply_ids: &[u32], reply: &Value, messages: &[Value]) -> Result<ChatPrompt> {
        let plain = json!({"role": "assistant", "content": REPLY});
        let between = self.after(&plain, &[json!({"role": "user", "content": MESSAGE})])?;
        let closes_with_eos = self.first_eos(between.split(MESSAGE).next().unwrap_or_default()).is_some();

        // A template may refuse what a model can sample, such as two calls in one reply.
        let messages = self.spellings.escape_all(messages);
        let calling = self.calling(reply).filter(|dummy| closes_with_eos && self.after(dummy, &messages).is_ok());
        let dummy = calling.as_ref().unwrap_or(&plain);
        let text = self.after(dummy, &messages)?;
        self.check_shown(dummy, &messages)?;

        let ended = reply_ids.last().is_some_and(|id| self.eos_ids.contains(id));
        let start = match self.first_eos(&text).filter(|_| closes_with_eos) {
            Some((_, end)) if ended => end,
            // What comes before is the markup of the calls, which the model has written in its own way.
            Some((start, _)) if calling.is_some() => start,
            _ => 0,
        };
        let ids = self.encode_escaped(&text[start..], Place::Continuation)?;
        Ok(ChatPrompt { ids, prefill: self.template()?.prefill(&text[start..]).into() })
    }

    /// A dummy reply with the calls of `reply`, if it has any.
    fn calling(&self, reply: &Value) -> Option<Value> {
        let mut calls = self.spellings.escape_all(reply["tool_calls"].as_array().filter(|calls| !calls.is_empty())?);
        for call in &mut calls {
            call.get_mut("function")?.as_object_mut()?.insert("arguments".into(), json!({"text": REPLY}));
        }
        Some(json!({"role": "assistant", "content": REPLY, "tool_calls": calls}))
    }

    /// What the template writes after the last of a dummy reply's own text.
    fn after(&self, dummy: &Value, messages: &[Value]) -> Result<String> {
        let chat = [&[json!({"role": "user", "content": "Hello"}), dummy.clone()], messages].concat();
        match self.render(&chat, &[], Reply::New)?.rsplit_once(REPLY) {
            Some((_, after)) => Ok(after.to_owned()),
            None => Err(self
                .files
                .unsupported("its chat template leaves out earlier replies, so an episode cannot go on".into())),
        }
    }

    /// Some templates drop a role that they do not know, or move system messages to the top.
    fn check_shown(&self, dummy: &Value, messages: &[Value]) -> Result<()> {
        let mut probes = messages.to_vec();
        for (index, probe) in probes.iter_mut().enumerate().filter(|(_, probe)| probe["content"].is_string()) {
            probe["content"] = format!("{MESSAGE}{index}.").into();
        }
        let text = self.after(dummy, &probes)?;
        let lost = |probe: &&Value| {
            probe["tool_calls"].is_null() && probe["content"].as_str().is_some_and(|mark| !text.contains(mark))
        };
        if let Some(probe) = probes.iter().find(lost) {
            return Err(Error::Input(format!(
                "the model's chat template does not show a message of role {} after a reply. Use the role \"user\"",
                probe["role"]
            )));
        }
        Ok(())
    }

    pub(super) fn first_eos(&self, text: &str) -> Option<(usize, usize)> {
        let tokens = self.eos_ids.iter().filter_map(|id| self.inner.id_to_token(*id));
        tokens.filter_map(|token| text.find(&token).map(|at| (at, at + token.len()))).min()
    }

    pub(super) fn encode_escaped(&self, escaped: &str, place: Place) -> Result<Vec<u32>> {
        self.within_limit(escaped, |text| escape::encode(&self.inner, text, place))
    }
}

/// Special tokens, EOS tokens, and the added tokens that frame a turn: DeepSeek does not mark those as special.
pub(super) fn spellings(tokenizer: &tokenizers::Tokenizer, template: Option<&ChatTemplate>, eos: &[u32]) -> Spellings {
    let frame = |roles: &[&str]| {
        let template = template?;
        let chat = Vec::from_iter(roles.iter().map(|role| json!({"role": role, "content": "."})));
        let text = template.render(&chat, &[]).ok()?;
        text.strip_suffix(template.prefill(&text)).map(str::to_owned)
    };
    let frames =
        String::from_iter([&["user", "assistant", "user"][..], &["system", "user"]].into_iter().filter_map(frame));
    let guarded = tokenizer.get_added_tokens_decoder().into_iter().filter(|(id, token)| {
        let text = token.content.trim();
        token.special || eos.contains(id) || (text.starts_with(['<', '[']) && frames.contains(text))
    });
    Spellings(guarded.map(|(_, token)| token.content).collect())
}
