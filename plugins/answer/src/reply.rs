//! Sets aside the parts of a reply that cannot answer: its reasoning, and what it copies from the prompt.

use std::cell::OnceCell;

use equivalence::Formula;
use rollout_plugin::{Prompt, Rollout};

use crate::Reading;
use crate::prose::{Conjunctions, Passage, passages};
use crate::text::{has_digit, words};

pub const ECHO: &str = "the reply only repeats the prompt";
const MAX_REPLY_BYTES: usize = 256 << 10;
/// Only a question's end is searched for the numbers and formulas that it gives.
const QUESTION_CHARS: usize = 4000;
const REASONING_TAGS: [&str; 3] = ["think", "thinking", "reasoning"];

pub struct Question<'a> {
    messages: Vec<&'a str>,
    words: OnceCell<String>,
    formulas: OnceCell<Vec<Formula>>,
}

impl<'a> Question<'a> {
    pub fn new(prompt: &'a Prompt) -> Self {
        let messages = match prompt {
            Prompt::Text(text) => vec![text.trim()],
            Prompt::Chat(chat) => chat.iter().filter(|m| m.role != "assistant").map(|m| m.content.trim()).collect(),
            _ => Vec::new(),
        };
        Self { messages, words: OnceCell::new(), formulas: OnceCell::new() }
    }

    pub fn last(&self) -> &str {
        let last = self.messages.last().unwrap_or(&"");
        &last[last.char_indices().rev().nth(QUESTION_CHARS).map_or(0, |(place, _)| place)..]
    }

    /// The formulas of the question, without its choices.
    pub fn formulas(&self) -> &[Formula] {
        self.formulas.get_or_init(|| {
            // The question may be left open, as "17 * 23 =" is.
            let parse = |passage: &Passage| {
                let text = passage.text.trim_end_matches(['=', '?', '_', ' ', '$']);
                // Without its closing `$`, the opening one would be a currency sign.
                let closing = if passage.text[text.len()..].contains('$') { "$" } else { "" };
                Formula::given(&format!("{text}{closing}")).ok()
            };
            passages(self.stem(), Conjunctions::Separate).iter().filter_map(parse).collect()
        })
    }

    pub fn holds(&self, formula: &Formula) -> bool {
        self.formulas().iter().any(|given| given.has_side(formula))
    }

    /// Each number of the question, even in a formula that cannot be parsed.
    pub fn numbers(&self) -> impl Iterator<Item = Formula> {
        let runs = self.stem().split(|c: char| !c.is_ascii_digit() && c != '.');
        runs.filter(|run| has_digit(run)).filter_map(|run| Formula::given(run).ok())
    }

    pub fn has_choices(&self) -> bool {
        self.stem().len() < self.last().len()
    }

    fn stem(&self) -> &str {
        let choices = ["(A)", "\nA)", "\nA.", "\nA:"].iter().filter_map(|label| self.last().rfind(label)).max();
        &self.last()[..choices.unwrap_or(self.last().len())]
    }

    /// A text of fewer words may be in the prompt by chance, as one of the choices or in an example.
    pub fn is_repeated_by(&self, text: &str, fewest_words: usize) -> bool {
        let prompt = || self.words.get_or_init(|| spaced(&self.messages.join(" ")));
        let could_fit = text.len() <= 2 * self.messages.iter().map(|message| message.len() + 1).sum::<usize>();
        could_fit && words(text).nth(fewest_words - 1).is_some() && prompt().contains(&spaced(text))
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
        Ok(with_matrices_in_one_line(text))
    }
}

/// An answer is sought line by line, and a matrix may take several.
fn with_matrices_in_one_line(text: &str) -> String {
    let mut pieces = text.split("\\begin{");
    let start = pieces.next().unwrap_or("").to_owned();
    pieces.fold(start, |joined, piece| {
        let is_matrix = piece.split_once('}').is_some_and(|(name, _)| name.ends_with("matrix") || name == "cases");
        let (rows, rest) = piece.split_at(piece.find("\\end{").filter(|_| is_matrix).unwrap_or(0));
        joined + "\\begin{" + &rows.replace('\n', " ") + rest
    })
}

fn spaced(text: &str) -> String {
    words(&text.to_lowercase()).fold(" ".into(), |joined: String, word| joined + word + " ")
}
