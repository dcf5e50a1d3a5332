//! Keeps text that spells a special token from becoming that token.
//!
//! A break goes into each spelling before the template sees it, and comes out once the template's own special tokens
//! are found. The text is then split as any other.

use serde_json::Value;
use tokenizers::normalizer::Range;
use tokenizers::{Model, OffsetType, PreTokenizer, PreTokenizerWrapper};

/// A noncharacter, which no token holds. In escaped text it is only ever next to a break, or part of one.
const RESERVED: char = '\u{fdd0}';
const BREAK: &str = "\u{fdd0}\u{fdd1}";

/// Where escaped text stands in a sequence.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// First, after the special tokens that the tokenizer itself adds.
    TextStart,
    ChatStart,
    /// After other ids, so without the space that some tokenizers put before a text.
    Continuation,
}

/// The tokens that text must not spell.
#[derive(Clone, Debug)]
pub(super) struct Spellings(pub Vec<String>);

impl Spellings {
    pub fn escape(&self, text: &str) -> String {
        let mut escaped = String::with_capacity(text.len());
        let trimmed = text.trim_end();
        let mut may_start = [false; 256];
        for first in self.0.iter().filter_map(|token| token.bytes().next()) {
            may_start[usize::from(first)] = true;
        }
        for (at, letter) in text.char_indices() {
            escaped.push(letter);
            if letter != RESERVED && !may_start[usize::from(text.as_bytes()[at])] {
                continue;
            }
            // A template may join a spelling's start, at the end of one field, to the next field.
            let end = trimmed.get(at..).filter(|end| !end.is_empty());
            let spells =
                |token: &String| text[at..].starts_with(token) || end.is_some_and(|end| token.starts_with(end));
            if letter == RESERVED || self.0.iter().any(spells) {
                escaped.push_str(BREAK);
            }
        }
        escaped
    }

    pub fn escape_all(&self, values: &[Value]) -> Vec<Value> {
        values.iter().map(|value| self.escape_json(value)).collect()
    }

    pub fn escape_json(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.escape(text).into(),
            Value::Array(items) => self.escape_all(items).into(),
            Value::Object(fields) => {
                fields.iter().map(|(key, item)| (self.escape(key), self.escape_json(item))).collect()
            }
            other => other.clone(),
        }
    }
}

/// The tokenizer's own steps, with the breaks taken out after the first.
pub(super) fn encode(tokenizer: &tokenizers::Tokenizer, escaped: &str, place: Place) -> tokenizers::Result<Vec<u32>> {
    let lead = if place == Place::Continuation { BREAK } else { "" };
    let text = format!("{lead}{escaped}");
    let mut pieces = tokenizer.get_added_vocabulary().extract_and_normalize(tokenizer.get_normalizer(), &text);
    pieces.split(|index, piece| {
        Ok(match piece.get().find(lead).filter(|_| index == 0 && !lead.is_empty()) {
            Some(at) => piece.slice(Range::Normalized(at + lead.len()..)),
            None => Some(piece),
        })
    })?;
    pieces.normalize(|piece| if piece.get().contains(BREAK) { piece.replace(BREAK, "") } else { Ok(()) })?;
    if let Some(splitter) = tokenizer.get_pre_tokenizer() {
        splitter.pre_tokenize(&mut pieces)?;
    }
    if let Some(PreTokenizerWrapper::Metaspace(spaces)) = tokenizer.get_pre_tokenizer()
        && place == Place::Continuation
        && !escaped.starts_with([' ', spaces.get_replacement()])
    {
        // It may put a space before every piece, and not only before the text's first.
        let mark = spaces.get_replacement();
        pieces.split(|index, piece| {
            let is_marked = index == 0 && piece.get().starts_with(mark);
            Ok(if is_marked { piece.slice(Range::Normalized(mark.len_utf8()..)) } else { Some(piece) })
        })?;
    }
    pieces.tokenize(|piece| tokenizer.get_model().tokenize(piece.get()))?;
    let encoding = pieces.into_encoding(None, 0, OffsetType::None)?;
    Ok(tokenizer.post_process(encoding, None, place == Place::TextStart)?.get_ids().to_vec())
}
