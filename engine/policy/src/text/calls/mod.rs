//! Finds the tool calls in a reply, in the markup of the common model families.
//!
//! | file | reads |
//! |---|---|
//! | `tagged` | calls that follow a tag, such as `<tool_call>` |
//! | `untagged` | calls that stand alone or in a code fence, which only the offered tools' names tell from prose |
//! | `json`, `xml`, `pythonic` | the three notations of a call itself |

mod json;
mod pythonic;
mod tagged;
mod untagged;
mod xml;

use serde_json::{Map, Value, json};

const THINK: [(&str, &str); 2] = [("<think>", "</think>"), ("[THINK]", "[/THINK]")];
const FENCE: &str = "```";

/// What a reply calls outside its think blocks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ToolCalls<'a> {
    /// Each is `{"type": "function", "function": {"name", "arguments"}}`, with an `id` if the model wrote one.
    pub calls: Vec<Value>,
    /// The reply from the first place where it looks like a call that cannot be read.
    pub unreadable: Option<&'a str>,
}

struct Call {
    name: String,
    arguments: Map<String, Value>,
    id: Option<String>,
}

/// Some calls, and the text after them.
type Read<'a> = (Vec<Call>, &'a str);

/// What stands at one place in a reply, if it is more than prose.
enum Found<'a> {
    Calls(Read<'a>),
    Unreadable,
}

/// Tagged calls are read whatever they name. `tools` are the offered ones, which untagged calls have to name.
pub fn tool_calls<'a>(text: &'a str, tools: &[Value]) -> ToolCalls<'a> {
    let mut scan = Scan::default();
    let mut has_thought = false;
    let mut rest = text;
    while !rest.is_empty() {
        let closed = THINK.iter().find_map(|(_, close)| rest.strip_prefix(close));
        if let Some((_, close)) = THINK.iter().find(|(open, _)| rest.starts_with(open)) {
            let Some((_, after)) = rest.split_once(close) else {
                // Qwen3.5 sometimes calls without ending its thought.
                scan.tagged.unreadable = scan.tagged.unreadable.or_else(|| first_tagged_call(rest, tools));
                break;
            };
            rest = after;
            has_thought = true;
        } else if let Some(after) = closed.filter(|_| !has_thought) {
            // The template opened this block, so all until here was thought.
            scan = Scan::default();
            rest = after;
            has_thought = true;
        } else {
            rest = scan.advance(rest, tools);
        }
    }
    // A model that tags its calls means any others as prose.
    if scan.tagged == ToolCalls::default() { scan.untagged } else { scan.tagged }
}

/// The text from its first whole tagged call.
fn first_tagged_call<'a>(text: &'a str, tools: &[Value]) -> Option<&'a str> {
    let mut places = text.char_indices().map(|(at, _)| &text[at..]);
    places.find(|rest| matches!(tagged::read(rest, tools), Some(Found::Calls(_))))
}

/// What comes before a place in the answer, apart from white space.
#[derive(Clone, Copy, Default, PartialEq)]
enum Position {
    #[default]
    AnswerStart,
    LineStart,
    Inline,
}

#[derive(Default)]
struct Scan<'a> {
    tagged: ToolCalls<'a>,
    untagged: ToolCalls<'a>,
    position: Position,
    is_in_code: bool,
}

impl<'a> Scan<'a> {
    /// Takes the calls at the start of `text`, or else a little of its prose, and gives the rest.
    fn advance(&mut self, text: &'a str, tools: &[Value]) -> &'a str {
        let mut after = tagged::read(text, tools).and_then(|found| self.tagged.add(found, text));
        if after.is_none() && self.tagged.calls.is_empty() && tagged::is_remnant(text) {
            self.tagged.add(Found::Unreadable, text);
        }
        if after.is_none() && !self.is_in_code && !tools.is_empty() {
            after = untagged::read(text, self.position, tools).and_then(|found| self.untagged.add(found, text));
        }
        if let Some(after) = after {
            self.position = Position::Inline;
            return after;
        }
        self.skip_prose(text)
    }

    fn skip_prose(&mut self, text: &'a str) -> &'a str {
        let mut letters = text.chars();
        self.position = match (letters.next(), self.position) {
            (Some('\n'), Position::Inline) => Position::LineStart,
            (Some(letter), position) if letter.is_whitespace() => position,
            _ => Position::Inline,
        };
        if let Some(after) = text.strip_prefix(FENCE) {
            self.is_in_code = !self.is_in_code;
            return after;
        }
        tagged::after_quoted_tag(text).unwrap_or(letters.as_str())
    }
}

impl<'a> ToolCalls<'a> {
    /// Gives the text after the calls, if they could be read.
    fn add(&mut self, found: Found<'a>, at: &'a str) -> Option<&'a str> {
        let Found::Calls((calls, after)) = found else {
            self.unreadable.get_or_insert(at);
            return None;
        };
        self.calls.extend(calls.into_iter().map(Value::from));
        Some(after)
    }
}

impl From<Call> for Value {
    fn from(Call { name, arguments, id }: Call) -> Self {
        let mut call = json!({"type": "function", "function": {"name": name, "arguments": arguments}});
        if let Some(id) = id {
            call["id"] = id.into();
        }
        call
    }
}

/// A tool's name, where markup has it between two tags.
fn plain_name(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|name| !name.is_empty() && !name.contains(['<', '[', '{', '\n']))
}
