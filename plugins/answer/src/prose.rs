//! Finds the formulas in a sentence.

use std::ops::Range;

use crate::text::{has_digit, hedges, is_bound_or_denied, is_operand_in_words, words};

/// A stretch of a sentence with no words in it.
pub struct Passage<'a> {
    pub text: &'a str,
    /// The rest of the sentence, if its words follow with no punctuation.
    pub after: &'a str,
    /// Whether the words around it make it a bound, a denial or one guess among others.
    pub is_qualified: bool,
    /// Whether the sentence says that something is it, or that it is something.
    pub is_asserted: bool,
}

/// Whether "and" and "or" join the formulas on either side into one.
#[derive(Clone, Copy, PartialEq)]
pub enum Conjunctions {
    Join,
    Separate,
}

pub fn passages(text: &str, conjunctions: Conjunctions) -> Vec<Passage<'_>> {
    let mut spans: Vec<Range<usize>> = Vec::new();
    let mut end = 0;
    let mut continues = false;
    for (word, is_prose) in
        prose_words(text).into_iter().map(|word| (word, true)).chain([(text.len()..text.len(), false)])
    {
        let has_formula =
            text[end..word.start].contains(char::is_alphanumeric) || text[end..word.start].contains(['∞', '∅']);
        match spans.last_mut() {
            Some(last) if has_formula && continues => last.end = word.start,
            _ if has_formula => spans.push(end..word.start),
            _ => {}
        }
        let is_conjunction = is_prose && matches!(&text[word.clone()], "and" | "or" | "和" | "或");
        continues = has_formula && is_conjunction && conjunctions == Conjunctions::Join;
        end = word.end;
    }
    spans.into_iter().map(|span| passage(text, span)).collect()
}

/// What follows the `=` where the left side only names the value: `\text{Area} = 5` or `\lim_{x \to 0} f(x) = 5`.
pub fn after_label(text: &str) -> Option<&str> {
    let (label, value) = text.rsplit_once('=')?;
    let start = label.trim_start_matches(['$', ' ']);
    let names_value =
        ["\\text", "\\lim", "\\int", "\\det", "\\max", "\\min"].iter().any(|name| start.starts_with(name));
    let has_other_value = label.contains('=') || hedges(label) || words(label).any(|word| word == "not");
    Some(value).filter(|_| names_value && !has_other_value)
}

/// Whether a text only gives a rough number, as "approximately 4.47" and "or about 33%" do.
pub fn is_approximation(text: &str) -> bool {
    let start = text.find(|c: char| c.is_ascii_digit()).unwrap_or(text.len());
    let lead = text[..start].replace('≈', " approx ");
    let mut lead = words(&lead).filter(|word| !matches!(*word, "or" | "text" | "quad" | "boxed"));
    let rest = text[start..].trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let is_one_number = !has_digit(rest.split(['^', '²', '³']).next().unwrap_or("").trim_end_matches("10"));
    is_one_number
        && matches!((lead.next(), lead.next()), (Some("approx" | "approximately" | "about" | "roughly"), None))
}

/// Without a closing aside such as "(approximately 4.47)".
pub fn without_approximation(text: &str) -> &str {
    let split = text.rsplit_once('(').filter(|(value, aside)| {
        let ends_text = aside.split_once(')').is_some_and(|(_, rest)| words(rest).next().is_none());
        ends_text && is_approximation(aside) && !hedges(aside) && has_digit(value)
    });
    split.map_or(text, |(value, _)| value.trim_end_matches([' ', '\\']))
}

pub fn has_words(text: &str) -> bool {
    !prose_words(text).is_empty()
}

fn passage(text: &str, span: Range<usize>) -> Passage<'_> {
    let before = text[..span.start].to_lowercase();
    let after = &text[span.end..];
    let is_set_off = text[span.clone()].starts_with([',', ':', '.', ';']);
    let is_qualified = is_bound_or_denied(&before, after)
        || words(&before).rev().take(3).any(hedges)
        || is_operand_in_words(if is_set_off { "" } else { &before }, after)
        || words(after).next().is_some_and(|word| hedges(word) || equivalence::is_scale(word));
    let inside = text[span].trim_start_matches([' ', ',', ':', '.', ';', '*', ')', '，', '：']);
    let text = inside.trim_end_matches([' ', '\n', ',', ':', '.', ';', '?', '*', '(', '，', '。']);
    let lead = words(&before).next_back();
    let is_subject = lead.is_none_or(|word| matches!(word, "so" | "thus" | "hence" | "therefore"));
    let is_asserted = is_subject && words(after).next().is_none_or(|word| word == "is")
        || matches!(lead, Some("is" | "are" | "be" | "was" | "s" | "get" | "obtain"));
    let after = if inside.trim_end().len() == text.len() { after } else { "" };
    Passage { text, after, is_qualified, is_asserted }
}

/// The places of the words that are outside braces, and are not commands or products of variables.
fn prose_words(text: &str) -> Vec<Range<usize>> {
    let has_paired_dollars = text.matches('$').count().is_multiple_of(2);
    let mut found = Vec::new();
    let mut open_braces = 0;
    let mut in_math = false;
    let mut start = 0;
    while let Some(first) = text[start..].chars().next() {
        let rest = &text[start..];
        let is_same_script = |c: char| c.is_alphabetic() && c.is_ascii() == first.is_ascii();
        let length = rest.find(|c| !is_same_script(c)).unwrap_or(rest.len()).max(first.len_utf8());
        let (run, after) = rest.split_at(length);
        let is_command = text[..start].ends_with('\\');
        match first {
            '{' => open_braces += 1,
            '}' => open_braces -= 1,
            '$' if !is_command && has_paired_dollars => in_math = !in_math,
            '(' | '[' | ')' | ']' if is_command => in_math = "([".contains(first),
            _ if !first.is_alphabetic() || is_command || open_braces > 0 => {}
            _ if is_prose(run, &text[..start], after) && (run.len() > 2 || !in_math) => {
                found.push(start..start + length)
            }
            _ => {}
        }
        start += length;
    }
    found
}

fn is_prose(run: &str, before: &str, after: &str) -> bool {
    let precedes_word =
        after.strip_prefix(' ').and_then(|rest| rest.split([' ', '.', ',']).next()).is_some_and(|next| {
            next.chars().all(char::is_alphabetic) && equivalence::is_word(next) && !matches!(next, "and" | "or" | "is")
        });
    let is_article = matches!(run, "a" | "A" | "I") && precedes_word && (before.is_empty() || before.ends_with(' '));
    is_article || before.ends_with(['\'', '’']) && matches!(run, "s" | "t") || equivalence::is_word(run)
}
