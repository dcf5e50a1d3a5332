//! Finds the pattern in a reply.

use creases::pattern::{FoldFile, Written};
use serde_json::Deserializer;

const MAX_BYTES: usize = 4 << 20;
/// Each try at an object may read the rest of the reply.
const MAX_TRIED_BYTES: usize = 8 * MAX_BYTES;

pub fn pattern(reply: &str) -> Result<Written, String> {
    if reply.len() > MAX_BYTES {
        return Err("the reply is longer than 4 MiB".into());
    }
    let answer = reply.rsplit("</think>").next().unwrap_or(reply);
    let answer = answer.split("<think>").next().unwrap_or(answer);
    let mut found = None;
    let mut problem = "the reply has no <folds>[...]</folds> block and no FOLD object".to_string();
    let lists = blocks(answer).into_iter().map(|block| serde_json::from_str(block).map(Written::List));
    for candidate in lists.chain(files(answer)) {
        match candidate {
            Ok(written) if found.as_ref().is_some_and(|first| *first != written) => {
                return Err("the reply has several different patterns: give one".into());
            }
            Ok(written) => found = Some(written),
            Err(error) => problem = format!("the pattern cannot be read: {:.200}", error.to_string()),
        }
    }
    found.ok_or(problem)
}

fn blocks(text: &str) -> Vec<&str> {
    let lower = text.to_ascii_lowercase();
    let mut blocks = Vec::new();
    let mut start = 0;
    // A stop string may have taken the last closing tag.
    for end in lower.match_indices("</folds>").map(|(end, _)| end).chain([text.len()]) {
        if let Some(open) = lower[start..end].rfind("<folds>") {
            let block = text[start + open + "<folds>".len()..end].trim();
            blocks.push(block.trim_matches('`').trim_start_matches("json"));
        }
        start = end;
    }
    blocks
}

fn files(text: &str) -> Vec<serde_json::Result<Written>> {
    let mut files = Vec::new();
    let last_key = text.rfind("\"vertices_coords\"").unwrap_or(0);
    let mut read_to = 0;
    let mut tried = 0;
    for (start, _) in text[..last_key].match_indices('{') {
        let rest = &text[start..];
        if start < read_to || !rest[1..].trim_start().starts_with('"') {
            continue;
        }
        tried += rest.len();
        if tried > MAX_TRIED_BYTES {
            break;
        }
        let mut stream = Deserializer::from_str(rest).into_iter::<FoldFile>();
        files.extend(stream.next().map(|file| file.map(Written::File)));
        read_to = start + stream.byte_offset();
    }
    files
}
