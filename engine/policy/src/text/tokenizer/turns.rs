//! The ids of an episode, which only ever grow: an opening, then sampled ids and observations by turns.

use serde_json::{Value, json};

use super::escape::{self, Place, Spellings};
use super::{ChatPrompt, Tokenizer};
use crate::error::{Error, Result};
use crate::text::template::{ChatTemplate, Reply};
use crate::text::tools;

/// These stand for text in a dummy conversation. Escaped text cannot hold them.
pub(super) const REPLY: &str = "\u{fdd0}reply";
const MESSAGE: &str = "\u{fdd0}message";

/// What a chat opened with that may change how a template writes its later turns.
#[derive(Clone, Debug, Default)]
pub struct ChatHeader {
    /// SmolLM3 looks for `/no_think` in the system message.
    system: Option<String>,
    tools: Vec<Value>,
}

impl ChatHeader {
    pub fn new(messages: &[Value], tools: &[Value]) -> Self {
        let system = messages.first().filter(|first| first["role"] == "system");
        Self { system: system.and_then(|system| system["content"].as_str()).map(str::to_owned), tools: tools.to_vec() }
    }

    /// Whether the system message shows a call of every tool. A name alone may be an ordinary word, such as `guess`.
    fn describes_tools(&self) -> bool {
        const AROUND_NAME: [(&str, &str); 3] = [("", "("), ("\"", "\""), ("function=", ">")];
        let Some(system) = &self.system else { return false };
        let is_in_word = |letter: char| letter.is_alphanumeric() || letter == '_';
        let is_shown = |name: &&str| {
            AROUND_NAME.iter().any(|(before, after)| {
                let call = format!("{before}{name}{after}");
                system.match_indices(&call).any(|(at, _)| !system[..at].ends_with(is_in_word))
            })
        };
        tools::names(&self.tools).filter(is_shown).count() == self.tools.len()
    }
}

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
        let is_ignored = !tools.is_empty() && self.render(&escaped, &[], reply).is_ok_and(|without| without == text);
        if is_ignored && !ChatHeader::new(messages, tools).describes_tools() {
            return Err(Error::Input(
                "the environment offers tools, but the model's chat template ignores them. Choose a model that is \
                 trained to call tools, or show in a system message how each is called, such as [NAME(x=1)] or \
                 {\"name\": \"NAME\", \"arguments\": {\"x\": 1}}"
                    .into(),
            ));
        }
        let ids = self.encode_escaped(&text, Place::ChatStart)?;
        Ok(ChatPrompt { ids, prefill: self.prefill(messages, &text, reply)? })
    }

    /// As [`Self::continue_chat_with`], for a chat with no system message and no tools.
    pub fn continue_chat(&self, reply_ids: &[u32], reply: &Value, messages: &[Value]) -> Result<ChatPrompt> {
        self.continue_chat_with(&ChatHeader::default(), reply_ids, reply, messages)
    }

    /// The ids to append to a sampled reply: the end of its turn, `messages`, and the opening of the next reply.
    ///
    /// They come from a dummy conversation, since some templates rewrite earlier turns.
    pub fn continue_chat_with(
        &self,
        header: &ChatHeader,
        reply_ids: &[u32],
        reply: &Value,
        messages: &[Value],
    ) -> Result<ChatPrompt> {
        let header = &self.dummy_header(header)?;
        let plain = plain_reply();
        let between = self.after(header, &plain, &[says("user", MESSAGE)])?;
        let closes_with_eos = self.first_eos(between.split(MESSAGE).next().unwrap_or_default()).is_some();

        // A template may refuse what a model can sample, such as two calls in one reply.
        let messages = self.spellings.escape_all(messages);
        let calling =
            self.calling(reply).filter(|dummy| closes_with_eos && self.after(header, dummy, &messages).is_ok());
        let dummy = calling.as_ref().unwrap_or(&plain);
        let text = self.after(header, dummy, &messages)?;
        self.check_shown(header, dummy, &messages)?;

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

    /// Mistral's templates move the system message and the tools to the last question. The model has read them once, so
    /// the dummy conversation has them only where they would not be written again.
    fn dummy_header(&self, header: &ChatHeader) -> Result<ChatHeader> {
        let tools = if self.template()?.has_tool_use() { self.spellings.escape_all(&header.tools) } else { Vec::new() };
        let mut dummy = ChatHeader { system: Some(MESSAGE.into()), tools };
        let stays_first = |dummy: &ChatHeader| {
            self.after(dummy, &plain_reply(), &[says("user", "Hello")]).is_ok_and(|text| !text.contains(MESSAGE))
        };
        let system = header.system.as_deref().filter(|_| stays_first(&dummy));
        dummy.system = system.map(|system| self.spellings.escape(system));
        Ok(dummy)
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
    fn after(&self, header: &ChatHeader, dummy: &Value, messages: &[Value]) -> Result<String> {
        let mut chat = Vec::from_iter(header.system.as_deref().map(|system| says("system", system)));
        chat.extend([says("user", "Hello"), dummy.clone()]);
        chat.extend_from_slice(messages);
        match self.render(&chat, &header.tools, Reply::New)?.rsplit_once(REPLY) {
            Some((_, after)) => Ok(after.to_owned()),
            None => Err(self
                .files
                .unsupported("its chat template leaves out earlier replies, so an episode cannot go on".into())),
        }
    }

    /// Some templates drop a role that they do not know, or move system messages to the top.
    fn check_shown(&self, header: &ChatHeader, dummy: &Value, messages: &[Value]) -> Result<()> {
        let mut probes = messages.to_vec();
        for (index, probe) in probes.iter_mut().enumerate().filter(|(_, probe)| probe["content"].is_string()) {
            probe["content"] = format!("{MESSAGE}{index}.").into();
        }
        let text = self.after(header, dummy, &probes)?;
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

fn says(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

fn plain_reply() -> Value {
    says("assistant", REPLY)
}

/// Special tokens, EOS tokens, and the added tokens that frame a turn: DeepSeek does not mark those as special.
pub(super) fn spellings(tokenizer: &tokenizers::Tokenizer, template: Option<&ChatTemplate>, eos: &[u32]) -> Spellings {
    let frame = |roles: &[&str]| {
        let template = template?;
        let chat = Vec::from_iter(roles.iter().map(|role| says(role, ".")));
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
