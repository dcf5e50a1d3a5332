//! Compares answers as text.

const HEDGES: [&str; 6] = ["or", "either", "maybe", "perhaps", "possibly", "alternatively"];

pub fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

pub fn hedges(text: &str) -> bool {
    words(text).any(|word| HEDGES.iter().any(|hedge| word.eq_ignore_ascii_case(hedge)))
}

pub fn is_placeholder(text: &str) -> bool {
    text.chars().all(|c| c.is_whitespace() || matches!(c, '.' | '…' | '*' | ':'))
}

/// The end of a sentence such as "The capital is Paris", or else the whole text.
pub fn stated(text: &str) -> &str {
    text.split_once(" is ").filter(|_| !hedges(text)).map_or(text, |(_, end)| end)
}

pub fn same(one: &str, other: &str) -> bool {
    plain(one) == plain(other)
}

/// Without case, emphasis, quotes, a full stop, or space that parts no words.
fn plain(text: &str) -> String {
    let text = text.to_lowercase().replace("\\dfrac", "\\frac").replace("\\tfrac", "\\frac");
    let text = ["\\left", "\\right", "\\(", "\\)", "**"].iter().fold(text, |text, markup| text.replace(markup, ""));
    let text = text.trim_matches(|c: char| c.is_whitespace() || "\"'`“”$:".contains(c));
    let text = text.trim_end_matches(['.', '!', '。', '"', '”', '$', '`']);
    let text = text.strip_prefix("\\text{").and_then(|text| text.strip_suffix('}')).unwrap_or(text);
    let choice = text.strip_prefix('(').and_then(|text| text.strip_suffix(')')).filter(|letter| letter.len() == 1);
    choice.unwrap_or(text).split_whitespace().fold(String::new(), |joined, piece| {
        let parts_words = joined.ends_with(char::is_alphanumeric) && piece.starts_with(char::is_alphanumeric);
        joined + if parts_words { " " } else { "" } + piece
    })
}
