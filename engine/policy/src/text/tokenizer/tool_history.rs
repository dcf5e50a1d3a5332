//! Earlier calls and results in a given chat, which some templates leave out in silence, and others refuse.

use serde_json::Value;

use super::Tokenizer;
use crate::text::template::Reply;

const RESULT: &str = "\u{fdd0}result";
const NAME: &str = "\u{fdd0}name";
pub(super) const RESULTS_AS_USER: &str = "Give the results as messages of role \"user\"";

impl Tokenizer {
    /// What the template would leave out of these messages, and what to do about it.
    pub fn unshown_tool_history(&self, messages: &[Value], tools: &[Value]) -> Option<String> {
        let mut probes = messages.to_vec();
        let (mut has_results, mut has_calls) = (false, false);
        for probe in &mut probes {
            if probe["role"] == "tool" {
                probe["content"] = RESULT.into();
                has_results = true;
            }
            let content = probe["content"].as_str().unwrap_or_default().to_owned();
            let calls = probe.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten();
            // A sampled reply has its calls in its text too.
            let is_not_in_text = |name: &&mut Value| name.as_str().is_some_and(|name| !content.contains(name));
            for name in calls.filter_map(|call| call.pointer_mut("/function/name")).filter(is_not_in_text) {
                *name = NAME.into();
                has_calls = true;
            }
        }
        if !(has_results || has_calls) {
            return None;
        }
        let text = self.render(&probes, tools, Reply::New).ok()?;
        let (lost, remedy) = if has_results && !text.contains(RESULT) {
            ("messages of role \"tool\"", RESULTS_AS_USER)
        } else if has_calls && !text.contains(NAME) {
            ("`tool_calls`", "Write the calls as the reply's text")
        } else {
            return None;
        };
        Some(format!("the model's chat template leaves out {lost}. {remedy}"))
    }
}

/// The chat with the user in place of its tools, if it has a result of one.
pub(super) fn with_results_as_user(messages: &[Value]) -> Option<Vec<Value>> {
    messages.iter().find(|message| message["role"] == "tool")?;
    let mut changed = messages.to_vec();
    changed.iter_mut().filter(|message| message["role"] == "tool").for_each(|result| result["role"] = "user".into());
    Some(changed)
}
