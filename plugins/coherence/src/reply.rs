//! Finds what a reply itself asserts: not its reasoning, its repeats, or what it copies from the prompt.

use std::collections::BTreeSet;

use rollout_plugin::Prompt;

use crate::pieces;
use crate::words::{Terms, stem, words};

const REASONING_TAGS: [(&str, &str); 3] =
    [("<think>", "</think>"), ("<thinking>", "</thinking>"), ("<reasoning>", "</reasoning>")];

/// What follows the reasoning, or `None` if that never ends.
pub fn after_reasoning(text: &str) -> Option<&str> {
    let ends = REASONING_TAGS.iter().filter_map(|(_, close)| Some(text.rfind(close)? + close.len()));
    let rest = &text[ends.max().unwrap_or(0)..];
    REASONING_TAGS.iter().all(|(open, _)| !rest.contains(open)).then_some(rest)
}

pub struct Question {
    /// The end of the last user message, where a question follows its background.
    pub ending: Option<String>,
    messages: Vec<Vec<String>>,
    stems: BTreeSet<String>,
}

impl Question {
    pub fn new(prompt: &Prompt) -> Self {
        let texts: Vec<&str> = match prompt {
            Prompt::Text(text) => vec![text],
            Prompt::Chat(chat) => chat.iter().filter(|m| m.role != "assistant").map(|m| m.content.as_str()).collect(),
            _ => Vec::new(),
        };
        let mut last = pieces::cut(texts.last().unwrap_or(&""));
        let ending = last.iter().rfind(|piece| is_question(piece)).cloned().or_else(|| last.pop());
        let messages: Vec<_> = texts.into_iter().map(words).collect();
        let stems = messages.last().into_iter().flatten().map(|word| stem(word).into()).collect();
        Self { ending, messages, stems }
    }

    /// The stems of these words that carry meaning and that the question does not give away.
    pub fn news<'a>(&self, words: &'a [String], function_words: &Terms) -> BTreeSet<&'a str> {
        let content = words.iter().filter(|word| !function_words.has(word) && !is_conjunction(word));
        content.map(|word| stem(word)).filter(|stem| !self.stems.contains(*stem)).collect()
    }

    /// The pieces of an answer that assert something of their own, each once.
    pub fn statements(&self, answer: &[String], reference: &[String], function_words: &Terms) -> Vec<String> {
        let spaced = |words: &[String]| format!(" {} ", words.join(" "));
        let whole = spaced(&words(&answer.join(" ")));
        let prompt = spaced(&self.messages.concat());
        let last = self.messages.last().filter(|last| !last.is_empty());
        let copies_question = last.is_some_and(|last| whole.contains(&spaced(last)));
        // A right answer may pick one of the question's choices, or quote its background.
        let reference_words = words(&reference.join(" "));
        let needs_news = self.news(&reference_words, function_words).len() >= 3;

        let mut seen = BTreeSet::new();
        let is_statement = |piece: &&String| {
            let own = words(piece);
            let is_copy = (copies_question || needs_news) && prompt.contains(&spaced(&own));
            let is_empty = is_question(piece) || (needs_news && self.news(&own, function_words).is_empty());
            let is_expected = !copies_question && reference.contains(piece);
            (is_expected || !(is_copy || is_empty)) && seen.insert(own)
        };
        answer.iter().filter(is_statement).cloned().collect()
    }
}

pub fn is_conjunction(word: &str) -> bool {
    matches!(word, "and" | "or")
}

fn is_question(piece: &str) -> bool {
    piece.ends_with(['?', '？'])
}
