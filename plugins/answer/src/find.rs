//! Finds the places where a text states its final answer.

use crate::MAX_STATEMENTS;
use crate::text::{has_digit, hedges, is_placeholder, sentences, words};

/// How many closing lines may take back a marked answer.
const LAST_WORD_LINES: usize = 8;
const SIGN_OFFS: [&str; 7] =
    ["let me know", "hope th", "hope it", "feel free", "would you like", "anything else", "any other questions"];

/// What a text marks or announces as its answer. The words "final answer" set aside the lines above them.
pub fn explicit<'a>(text: &'a str, numeric: bool, is_value: &impl Fn(&str) -> bool) -> Vec<&'a str> {
    let last_part = text.to_ascii_lowercase().find("final answer").map(|at| text[..at].rfind('\n').unwrap_or(0));
    let in_part = |start: usize| {
        let found = marked(&text[start..], numeric, is_value);
        if found.is_empty() { announced(&text[start..]) } else { found }
    };
    let answers = |found: &Vec<&str>| found.iter().any(|statement| !numeric || has_digit(statement));
    last_part.map(in_part).filter(answers).unwrap_or_else(|| in_part(0))
}

/// Every answer in tags, in a box or after a marker, and any bare number that is announced below them.
pub fn marked<'a>(text: &'a str, numeric: bool, is_value: &impl Fn(&str) -> bool) -> Vec<&'a str> {
    let mut found = Vec::new();
    let mut pieces = text.split("<answer>").peekable();
    untagged(pieces.next().unwrap_or(""), is_value, &mut found);
    while let Some(piece) = pieces.next().filter(|_| found.len() <= MAX_STATEMENTS) {
        // An opening tag that another follows is only a mention.
        let unclosed = if pieces.peek().is_some() { ("", piece) } else { (piece, "") };
        let (inside, after) = piece.split_once("</answer>").unwrap_or(unclosed);
        let before = found.len();
        untagged(inside, is_value, &mut found);
        if found.len() == before {
            if numeric && has_digit(inside) { found.extend(conclusion(inside, true)) } else { found.push(inside) }
        }
        untagged(after, is_value, &mut found);
    }
    found
}

/// A `####` may be a heading and an `A:` a choice, so these count only in the closing lines, or before a bare number.
fn untagged<'a>(text: &'a str, is_value: &impl Fn(&str) -> bool, found: &mut Vec<&'a str>) {
    let before = found.len();
    let boxes = text.split("\\boxed").skip(1).chain(text.split("\\fbox").skip(1));
    for (inside, after) in boxes.filter_map(boxed).take(MAX_STATEMENTS + 1) {
        found.push(inside);
        let after = after.lines().next().unwrap_or("");
        // In "\boxed{0.5} or 17", what follows the box is a second answer.
        found.extend(Some(after).filter(|after| has_digit(after) && words(after).next().is_some_and(hedges)));
    }
    let mut marked_lines = Vec::new();
    let mut values = Vec::new();
    let mut closing = true;
    let mut is_last_word = true;
    for (from_end, line) in lines(text).rev().enumerate() {
        let marker = line.split_once("####").map(|(_, rest)| rest).or_else(|| line.strip_prefix("A:"));
        closing &= marker.is_some();
        // What is claimed above the last mark may have been corrected since.
        is_last_word &= from_end < LAST_WORD_LINES && marker.is_none() && !line.contains("\\boxed");
        if is_last_word {
            values.extend(claims(line).into_iter().map(|claim| claim.text).filter(|text| is_value(text)));
        }
        marked_lines.extend(marker.filter(|rest| !rest.contains("\\boxed") && (closing || is_value(rest))));
        if marked_lines.len().max(values.len()) > MAX_STATEMENTS {
            break;
        }
    }
    found.extend(marked_lines.into_iter().rev());
    if found.len() > before {
        found.extend(values);
    }
}

/// The argument of a box, and what follows it. Without braces, it runs to the end of the formula.
fn boxed(text: &str) -> Option<(&str, &str)> {
    let Some(text) = text.trim_start().strip_prefix('{') else {
        return text.strip_prefix(' ')?.split_once('$').filter(|(inside, _)| !inside.contains(' '));
    };
    let mut depth = 1;
    let end = text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    });
    end.map(|end| (&text[..end], &text[end + 1..]))
}

/// What follows "answer is" or "answer:".
struct Claim<'a> {
    text: &'a str,
    /// A bare label may also head the working.
    certain: bool,
}

fn claims(line: &str) -> Vec<Claim<'_>> {
    let lower = line.to_ascii_lowercase();
    let mut found = Vec::new();
    let mut end = line.len();
    for (place, word) in lower.rmatch_indices("answer").take(MAX_STATEMENTS + 1) {
        let start = end - line[place + word.len()..end].trim_start_matches(['*', '_', '"']).len();
        let is_final = lower[..place].ends_with("final ");
        let (skipped, certain) = match &lower[start..end] {
            rest if rest.starts_with(" is ") || rest.starts_with(" is:") || rest == " is" => (3, true),
            rest if rest.starts_with(':') || is_final && rest.is_empty() => (0, is_final),
            _ => continue,
        };
        found.push(Claim { text: without_reason(line[start + skipped..end].trim_start_matches([':', ' '])), certain });
        end = place;
    }
    found.reverse();
    found
}

fn without_reason(claim: &str) -> &str {
    let parts = sentences(claim);
    if parts.iter().skip(1).any(|part| hedges(part) || words(part).nth(1).is_none() && has_digit(part)) {
        return claim;
    }
    let first = parts.first().copied().unwrap_or(claim);
    [" because ", " since "].iter().fold(first, |rest, word| rest.split_once(word).map_or(rest, |(claim, _)| claim))
}

/// Each claim, or the line below one that is left open.
pub fn announced(text: &str) -> Vec<&str> {
    let lines = prose_lines(text);
    let mut found = Vec::new();
    for (index, line) in lines.iter().enumerate() {
        for Claim { mut text, certain } in claims(line) {
            let mut below = &lines[index + 1..];
            if let [next, rest @ ..] = below
                && is_placeholder(text)
            {
                if !claims(next).is_empty() {
                    continue;
                }
                (text, below) = (next, rest);
                found.extend(below.first().filter(|rival| words(rival).count() == 1 && has_digit(rival)));
            }
            let is_explained = |next: &&str| words(next).next() == Some("Explanation");
            if certain || is_short(text) && !text.contains('=') || below.first().is_none_or(is_explained) {
                found.push(text);
            }
        }
    }
    found.retain(|text| !is_placeholder(text));
    found
}

/// The last line, or for a number its last sentence with one. Any just before it that look like other guesses come too.
pub fn conclusion<'a>(text: &'a str, numeric: bool) -> Vec<&'a str> {
    let lines = prose_lines(text);
    let lines = lines.iter().rev().take(MAX_STATEMENTS + 1).map(|line| without_bullet(line));
    let with_numbers = |line| {
        let parts: Vec<&str> = sentences(line).into_iter().rev().filter(|part| numeric && has_digit(part)).collect();
        if parts.is_empty() { vec![line] } else { parts }
    };
    let mut parts = lines.flat_map(with_numbers);
    let Some(last) = parts.next().filter(|part| !part.ends_with('?')) else {
        return Vec::new();
    };
    // A single letter may number the guesses.
    let wording = |part| words(part).filter(|word| word.len() > 1 && !has_digit(word)).collect::<Vec<_>>();
    let last_wording = wording(last);
    let is_afterthought = words(last).next().is_some_and(hedges);
    let is_rival = |part: &&'a str| {
        if numeric {
            is_afterthought || !part.contains('=') && wording(*part) == last_wording
        } else {
            is_short(part) && !part.trim_end_matches('*').ends_with([':', '.', '!'])
        }
    };
    parts.take(MAX_STATEMENTS).take_while(is_rival).chain([last]).collect()
}

/// Without the "- ", "3. " or "Step 3: " that starts an item.
fn without_bullet(line: &str) -> &str {
    let item = line.trim_start_matches(['#', '*', ' ']);
    let number = item.strip_prefix("Step ").unwrap_or(item);
    let rest = number.trim_start_matches(|c: char| c.is_ascii_digit());
    let marks: &[&str] = match (number.len() - rest.len(), number.len() < item.len()) {
        (0, _) => &["- "],
        (_, true) => &[":", "."],
        (_, false) if rest.contains(char::is_alphabetic) && has_digit(rest) => &[". ", ") "],
        _ => &[],
    };
    marks.iter().find_map(|mark| rest.strip_prefix(mark)).unwrap_or(line)
}

/// The lines that say something, up to the courtesies that end a reply.
fn prose_lines(text: &str) -> Vec<&str> {
    let says_something = |line: &&str| line.contains(char::is_alphanumeric) && !line.starts_with("\\end{");
    let is_sign_off = |line: &&str| {
        let lower = line.to_ascii_lowercase();
        !has_digit(line) && !lower.contains("answer is") && SIGN_OFFS.iter().any(|phrase| lower.contains(phrase))
    };
    let mut lines: Vec<&str> = lines(text).rev().filter(says_something).skip_while(is_sign_off).collect();
    lines.reverse();
    lines
}

fn is_short(text: &str) -> bool {
    text.split_whitespace().nth(3).is_none()
}

fn lines(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty())
}
