//! Mistral's templates refuse a call or a result that lacks an id of nine characters. Models and environments need not
//! know that.

use serde_json::Value;

const LENGTH: usize = 9;

/// The chat with such an id on each call, and the same on its result. `None` if it has all of them already.
pub(super) fn with_call_ids(messages: &[Value]) -> Option<Vec<Value>> {
    let mut changed = messages.to_vec();
    // Of the last reply's calls, the ids as given and as written.
    let mut ids: Vec<(Value, Value)> = Vec::new();
    let mut results = 0;
    for message in changed.iter_mut().filter_map(Value::as_object_mut) {
        if message.get("role").is_some_and(|role| role == "tool") {
            let given = message.entry("tool_call_id").or_insert(Value::Null);
            let call = ids.iter().find(|(id, _)| id == given && !id.is_null()).or(ids.get(results));
            *given = call.map_or_else(|| fitting(given, results), |(_, written)| written.clone());
            results += 1;
            continue;
        }
        ids.clear();
        results = 0;
        let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten();
        for (index, call) in calls.filter_map(Value::as_object_mut).enumerate() {
            let id = call.entry("id").or_insert(Value::Null);
            let written = fitting(id, index);
            ids.push((std::mem::replace(id, written.clone()), written));
        }
    }
    (changed != messages).then_some(changed)
}

/// A new id depends only on the call's place in its reply, so it is the same in every rendering of that turn.
fn fitting(id: &Value, index: usize) -> Value {
    match id.as_str() {
        Some(id) if id.chars().count() == LENGTH => id.into(),
        _ => format!("call{index:05}").into(),
    }
}
