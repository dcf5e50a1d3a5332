//! Finds the places where a text states its final answer.

const LABELS: [&str; 4] = ["final answer:", "final answer**:", "answer:", "answer**:"];

/// Every answer in tags, in a box or after a marker. A `####` may be a heading, an `A:` a choice and an `Answer:` the
/// start of the working, so these count only in the closing lines, or before what looks like an answer.
pub fn marked(text: &str, is_value: impl Fn(&str) -> bool) -> Vec<&str> {
    let mut found = Vec::new();
    let mut pieces = text.split("<answer>");
    untagged(pieces.next().unwrap_or(""), &is_value, &mut found);
    for piece in pieces {
        let (inside, after) = piece.split_once("</answer>").unwrap_or((piece, ""));
        let before = found.len();
        untagged(inside, &is_value, &mut found);
        if found.len() == before {
            found.push(inside);
        }
        untagged(after, &is_value, &mut found);
    }
    found
}

fn untagged<'a>(text: &'a str, is_value: &impl Fn(&str) -> bool, found: &mut Vec<&'a str>) {
    found.extend(text.split("\\boxed{").skip(1).filter_map(braced));
    let mut marked_lines = Vec::new();
    let mut closing = true;
    for (from_end, line) in lines(text).rev().enumerate() {
        if marked_lines.len() > crate::MAX_STATEMENTS {
            break;
        }
        let marker = line.split_once("####").map(|(_, rest)| rest).or_else(|| line.strip_prefix("A:"));
        let label = labelled(line);
        closing &= marker.or(label).is_some();
        let stated = match label {
            Some(rest) => Some(rest).filter(|rest| from_end == 0 || is_short(rest)),
            None => marker.filter(|rest| closing || is_value(rest)),
        };
        marked_lines.extend(stated.filter(|rest| !rest.contains("\\boxed{")));
    }
    found.extend(marked_lines.into_iter().rev());
}

fn labelled(line: &str) -> Option<&str> {
    let line = line.trim_start_matches(['#', '*', ' ']);
    let label = LABELS.iter().find(|label| line.get(..label.len()).is_some_and(|s| s.eq_ignore_ascii_case(label)))?;
    Some(&line[label.len()..]).filter(|rest| !crate::text::is_placeholder(rest))
}

/// The text up to the brace that closes one already open.
fn braced(text: &str) -> Option<&str> {
    let mut depth = 1;
    let end = text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })?;
    Some(&text[..end])
}

/// What follows each "answer is", without the reason that it gives.
pub fn announced(text: &str) -> Vec<&str> {
    let rests = lines(text).flat_map(|line| line.split("nswer is").skip(1));
    let rests = rests.filter(|rest| rest.starts_with([' ', ':']) && !crate::text::is_placeholder(rest));
    let claim = |rest| [" because ", " since "].iter().fold(rest, |rest: &str, word| before(rest, word));
    rests.map(claim).collect()
}

fn before<'a>(text: &'a str, word: &str) -> &'a str {
    text.split_once(word).map_or(text, |(before, _)| before)
}

/// The last line, after those above it if they all look like items of a list of guesses.
pub fn last_lines(text: &str, numeric: bool) -> Vec<&str> {
    let mut lines = lines(text).rev().filter(|line| line.contains(char::is_alphanumeric));
    let Some(last) = lines.next().filter(|line| !line.ends_with('?')) else {
        return Vec::new();
    };
    let wording = |line: &str| line.replace(|c: char| !c.is_alphabetic(), "");
    let last_wording = wording(last);
    let is_rival = |line: &&str| {
        if numeric {
            !line.contains('=') && wording(line) == last_wording
        } else {
            is_short(line) && !line.trim_end_matches('*').ends_with([':', '.', '!'])
        }
    };
    lines.take(crate::MAX_STATEMENTS).take_while(is_rival).chain([last]).collect()
}

fn is_short(text: &str) -> bool {
    text.split_whitespace().nth(3).is_none()
}

fn lines(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty())
}
