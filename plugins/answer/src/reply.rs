//! Sets aside the parts of a reply that cannot answer: its reasoning, and what it copies from the prompt.

use rollout_plugin::{Prompt, Rollout};

use crate::Reading;
use crate::text::words;

pub const ECHO: &str = "the reply only repeats the prompt";
const MAX_REPLY_BYTES: usize = 256 << 10;
const REASONING_TAGS: [&str; 3] = ["think", "thinking", "reasoning"];

pub struct Question<'a> {
    messages: Vec<&'a str>,
    words: String,
}

impl<'a> Question<'a> {
    pub fn new(prompt: &'a Prompt) -> Self {
        let messages = match prompt {
            Prompt::Text(text) => vec![text.trim()],
            Prompt::Chat(chat) => chat.iter().filter(|m| m.role != "assistant").map(|m| m.content.trim()).collect(),
            _ => Vec::new(),
        };
        Self { words: spaced(&messages.join(" ")), messages }
    }

    pub fn last(&self) -> &str {
        self.messages.last().unwrap_or(&"")
    }

    /// A text of fewer words may be in the prompt by chance, as one of the choices or in an example.
    pub fn is_repeated_by(&self, text: &str, fewest_words: usize) -> bool {
        words(text).nth(fewest_words - 1).is_some() && self.words.contains(&spaced(text))
    }

    pub fn answering_part(&self, rollout: &Rollout) -> Reading<String> {
        let reply = rollout.reply();
        if reply.trim().is_empty() {
            return Err("the reply is empty");
        }
        if reply.len() > MAX_REPLY_BYTES {
            return Err("the reply is longer than 256 KiB");
        }
        let sentences = self.messages.iter().filter(|message| words(message).nth(2).is_some());
        let own = sentences.fold(reply.to_owned(), |reply, message| reply.replace(message, "\n"));
        if own.trim().is_empty() {
            return Err(ECHO);
        }

        let whole = format!("{}{own}", rollout.prefill);
        let mut text = whole.as_str();
        for tag in REASONING_TAGS {
            text = text.rsplit_once(&format!("</{tag}>")).map_or(text, |(_, after)| after);
        }
        if REASONING_TAGS.iter().any(|tag| text.contains(&format!("<{tag}>"))) {
            return Err("the reasoning is never closed, so no answer follows it");
        }
        Ok(text.into())
    }
}

fn spaced(text: &str) -> String {
    words(&text.to_lowercase()).fold(" ".into(), |joined: String, word| joined + word + " ")
}
