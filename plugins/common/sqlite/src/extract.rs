//! Takes the query out of a reply.
//!
//! One query is chosen by its place in the text, never by whether it works, so offering several gains nothing.

const TAGS: [&str; 4] = ["answer", "solution", "sql", "query"];
/// How many lines or sentences a query amid prose may span. Each is one call of the parser.
const MAX_ENDS: usize = 64;
const MAX_NAME_BYTES: usize = 256;

/// The query in `reply`, or else the text that stands in its place. `parses` tells SQL from prose.
pub fn query(reply: &str, mut parses: impl FnMut(&str) -> bool) -> &str {
    let mut text = after_reasoning(reply);
    for tag in TAGS {
        text = inside_tag(text, tag).unwrap_or(text);
    }
    text = inside_fence(text).unwrap_or(text).trim();
    if parses(text) {
        return text;
    }
    let Some(start) = start_in_prose(text) else { return text };
    let (before, from_start) = text.split_at(start);
    let ends = possible_ends(from_start, before.ends_with('`'));
    let candidates = || ends.iter().rev().map(|&end| from_start[..end].trim_end());
    candidates().find(|candidate| parses(candidate)).or(candidates().next()).unwrap_or(from_start)
}

fn after_reasoning(reply: &str) -> &str {
    let answer = reply.rsplit_once("</think>").map_or(reply, |(_, answer)| answer);
    answer.split_once("<think>").map_or(answer, |(answer, _unfinished)| answer)
}

fn inside_tag<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
    let lower = text.to_ascii_lowercase();
    let open = format!("<{tag}>");
    let close = format!("</{tag}>");
    // A stop string may have taken the closing tag.
    let end = lower.rfind(&close).unwrap_or(text.len());
    let inside = &text[lower[..end].rfind(&open)? + open.len()..end];
    mentions_select(inside).then_some(inside)
}

/// The last fenced block with a query. One that was cut off counts only if there is no other.
fn inside_fence(text: &str) -> Option<&str> {
    let pieces: Vec<&str> = text.split("```").collect();
    let blocks = pieces.iter().enumerate().skip(1).step_by(2).filter(|(_, block)| mentions_select(block));
    let (_, block) = blocks.max_by_key(|&(index, _)| (index + 1 < pieces.len(), index))?;
    let block = block.trim_matches('`');
    let label = block.split(char::is_whitespace).next().unwrap_or_default();
    let is_language = label.to_ascii_lowercase().contains("sql") && label.chars().all(char::is_alphanumeric);
    Some(if is_language { &block[label.len()..] } else { block })
}

fn mentions_select(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    // A shell's output may end in "2 rows selected".
    lower.matches("select").count() > lower.matches("selected").count()
}

/// Where the query starts: the last that is set apart, or else the first inside a sentence.
fn start_in_prose(text: &str) -> Option<usize> {
    let lower = text.to_ascii_lowercase();
    let mut starts: Vec<usize> = ["select", "with"]
        .into_iter()
        .flat_map(|keyword| lower.match_indices(keyword))
        .filter(|&(start, keyword)| {
            let before = &lower[..start];
            let after = &lower[start + keyword.len()..];
            !before.ends_with(is_word)
                && after.starts_with(|c: char| c.is_whitespace() || c == '*')
                && (keyword == "select" || names_a_subquery(after))
        })
        .map(|(start, _)| start)
        .collect();
    starts.sort_unstable();

    let in_capitals = |start: &usize| text[*start..].starts_with("SELECT") || text[*start..].starts_with("WITH");
    // "Select the rows that..." is a sentence.
    let in_one_case = |start: &usize| in_capitals(start) || text[*start..].starts_with(char::is_lowercase);
    let set_apart = starts.iter().rfind(|&start| in_one_case(start) && is_set_apart(&lower[..*start]));
    let in_code = || starts.iter().rfind(|&&start| text[..start].ends_with('`'));
    set_apart.or_else(in_code).or_else(|| starts.iter().find(|start| in_capitals(start))).or(starts.first()).copied()
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Tells `WITH recent AS (` from "with this change".
fn names_a_subquery(after_with: &str) -> bool {
    // Reading on to the end from each of many keywords would take quadratic time.
    let mut words = after_with[..after_with.floor_char_boundary(MAX_NAME_BYTES)].split_whitespace();
    let name = words.next().unwrap_or_default();
    let next = words.next().unwrap_or_default();
    name == "recursive" || name.contains('(') || next == "as" || next.starts_with("as(") || next.starts_with('(')
}

/// Whether what follows `before` comes after a marker such as "Fixed SQL:", or starts a line and is no subquery.
fn is_set_apart(before: &str) -> bool {
    let previous =
        without_last_comment(before).trim_end_matches(|c: char| c.is_whitespace() || matches!(c, '*' | '`' | '"'));
    let last_word = previous.rsplit(|c| !is_word(c)).next().unwrap_or_default();
    let continues = previous.ends_with(['(', ')']) || matches!(last_word, "union" | "all" | "except" | "intersect");
    previous.is_empty() || previous.ends_with(':') || (before[previous.len()..].contains('\n') && !continues)
}

/// Drops a comment that ends the line before, where it hides that a query goes on.
fn without_last_comment(before: &str) -> &str {
    let Some(lines) = before.trim_end_matches([' ', '\t']).strip_suffix('\n') else { return before };
    let line_start = lines.rfind('\n').map_or(0, |newline| newline + 1);
    let code = lines[line_start..].find("--").map(|dashes| lines[..line_start + dashes].trim_end());
    code.filter(|code| code.ends_with('(')).unwrap_or(before)
}

/// Where a query at the start of `text` may end: at each line or sentence, up to what must end it.
fn possible_ends(text: &str, in_code: bool) -> Vec<usize> {
    let mut ends = Vec::new();
    // What closes the string, name or comment that we are in.
    let mut closer = None;
    for (index, c) in text.char_indices() {
        let (through, after) = text.split_at(index + c.len_utf8());
        if let Some(mark) = closer {
            if through.ends_with(mark) {
                closer = None;
                ends.extend((c == '\n').then_some(index));
            }
            continue;
        }
        let at_a_break = after.is_empty() || after.starts_with(char::is_whitespace);
        match c {
            _ if ends.len() >= MAX_ENDS => return ends,
            ';' => return [ends, vec![index]].concat(),
            '`' if in_code || after.starts_with("``") => return [ends, vec![index]].concat(),
            '\n' | '`' => ends.push(index),
            '.' if at_a_break => ends.push(index),
            '*' if after.starts_with('*') => ends.push(index),
            '"' if at_a_break || after.starts_with('.') => ends.push(index),
            '\'' => closer = Some("'"),
            '"' => closer = Some("\""),
            '-' if after.starts_with('-') => closer = Some("\n"),
            '/' if after.starts_with('*') => closer = Some("*/"),
            _ => {}
        }
    }
    ends.push(text.len());
    ends
}
