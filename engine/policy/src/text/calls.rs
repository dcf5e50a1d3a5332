//! Finds the tool calls in a reply, in the markup of the common model families.

use serde_json::{Deserializer, Value, json};

/// Reads what follows a tag. It returns the calls as written, and the text after them.
type Reader = fn(&str) -> Option<(Vec<Value>, &str)>;

const MARKUP: [(&str, Reader); 5] = [
    ("<tool_call>", objects),
    ("<|python_tag|>", objects),
    ("<function=", llama_function),
    ("[TOOL_CALLS]", mistral),
    ("<｜tool▁call▁begin｜>", deepseek),
];
const THINK: [(&str, &str); 2] = [("<think>", "</think>"), ("[THINK]", "[/THINK]")];

/// The well-formed calls outside think blocks, each `{"type": "function", "function": {"name", "arguments"}}`.
pub fn tool_calls(text: &str) -> Vec<Value> {
    let (mut calls, mut rest) = bare(text);
    let mut thought = false;
    while let Some(letter) = rest.chars().next() {
        if let Some((_, close)) = THINK.iter().find(|(open, _)| rest.starts_with(open)) {
            let (found, after) = bare(rest.split_once(close).map_or("", |(_, after)| after));
            calls.extend(found);
            rest = after;
            thought = true;
        } else if let Some(after) = THINK.iter().find_map(|(_, close)| rest.strip_prefix(close)).filter(|_| !thought) {
            // The template opened this block, so all until here was thought.
            (calls, rest) = bare(after);
            thought = true;
        } else if let Some((found, after)) = MARKUP.iter().find_map(|(tag, read)| read(rest.strip_prefix(tag)?)) {
            calls.extend(found);
            rest = after;
        } else {
            rest = &rest[letter.len_utf8()..];
        }
    }
    calls.iter().filter_map(standard).collect()
}

/// Llama 3 writes calls with no tag, as its whole answer.
fn bare(text: &str) -> (Vec<Value>, &str) {
    let whole = |(calls, after): &(Vec<Value>, &str)| {
        after.trim().is_empty() && calls.iter().all(|call| call["parameters"].is_object())
    };
    objects(text).filter(whole).unwrap_or((Vec::new(), text))
}

fn leading_json(text: &str) -> Option<(Value, &str)> {
    let mut values = Deserializer::from_str(text).into_iter();
    let value = values.next()?.ok()?;
    Some((value, &text[values.byte_offset()..]))
}

/// A list of calls, or calls with semicolons between them.
fn objects(text: &str) -> Option<(Vec<Value>, &str)> {
    let (mut calls, mut rest) = match leading_json(text)? {
        (Value::Array(calls), rest) => (calls, rest),
        (call, rest) => (vec![call], rest),
    };
    while let Some((call, after)) = rest.trim_start().strip_prefix(';').and_then(leading_json) {
        calls.push(call);
        rest = after;
    }
    Some((calls, rest))
}

fn named<'a>(name: &str, id: Option<&str>, arguments: &'a str) -> Option<(Vec<Value>, &'a str)> {
    let name = Some(name.trim()).filter(|name| !name.contains(['<', '[', '{', '\n']))?;
    let (arguments, rest) = leading_json(arguments)?;
    Some((vec![json!({"name": name, "arguments": arguments, "id": id})], rest))
}

fn llama_function(text: &str) -> Option<(Vec<Value>, &str)> {
    let (name, arguments) = text.split_once('>')?;
    named(name, None, arguments)
}

fn mistral(text: &str) -> Option<(Vec<Value>, &str)> {
    objects(text).or_else(|| {
        let (head, arguments) = text.split_once("[ARGS]")?;
        let (name, id) = head.split_once("[CALL_ID]").map_or((head, None), |(name, id)| (name, Some(id)));
        named(name, id, arguments)
    })
}

/// V3 and R1 write the type, the name and fenced arguments; V3.1 the name and the arguments.
fn deepseek(text: &str) -> Option<(Vec<Value>, &str)> {
    let (head, body) = text.split_once("<｜tool▁sep｜>")?;
    named(head, None, body).or_else(|| {
        let (name, arguments) = body.split_once("```json").filter(|_| head == "function")?;
        named(name, None, arguments)
    })
}

fn standard(call: &Value) -> Option<Value> {
    let name = call["name"].as_str().filter(|name| !name.is_empty())?;
    let arguments = match call.get("arguments").or_else(|| call.get("parameters")) {
        Some(Value::String(text)) => serde_json::from_str(text).ok()?,
        Some(arguments) => arguments.clone(),
        None => json!({}),
    };
    let mut standard = json!({"type": "function", "function": {"name": name, "arguments": arguments.as_object()?}});
    if let Some(id) = call["id"].as_str() {
        standard["id"] = id.into();
    }
    Some(standard)
}
