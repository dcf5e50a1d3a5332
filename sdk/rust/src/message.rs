use serde_json::{Map, Value, json};

/// One message of a chat.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Message {
    /// Usually `"system"`, `"user"`, `"assistant"` or `"tool"`.
    pub role: String,
    pub content: String,
    /// Other keys, such as `tool_calls`, `tool_call_id` and `name`.
    pub extra: Map<String, Value>,
}

/// The model's request to run one of the tools of an [`Opening`](crate::Opening).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ToolCall {
    pub id: Option<String>,
    pub name: String,
    /// As the model wrote them, so they may not fit the tool's schema.
    pub arguments: Value,
}

impl Message {
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into(), extra: Map::new() }
    }

    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }

    /// The answer to a tool call.
    pub fn tool(call: &ToolCall, content: impl Into<String>) -> Self {
        let mut message = Self::new("tool", content);
        message.extra.insert("name".into(), call.name.as_str().into());
        message.extra.extend(call.id.as_deref().map(|id| ("tool_call_id".into(), id.into())));
        message
    }

    /// Adds a tool call, as the engine would when it finds one in a reply.
    #[must_use]
    pub fn with_tool_call(mut self, name: &str, arguments: Value) -> Self {
        let mut calls = self.extra.get("tool_calls").and_then(Value::as_array).cloned().unwrap_or_default();
        calls.push(json!({"type": "function", "function": {"name": name, "arguments": arguments}}));
        self.extra.insert("tool_calls".into(), calls.into());
        self
    }

    /// The tool calls in this reply, in order.
    pub fn tool_calls(&self) -> Vec<ToolCall> {
        let calls = self.extra.get("tool_calls").and_then(Value::as_array).into_iter().flatten();
        calls
            .filter_map(|call| {
                Some(ToolCall {
                    id: call["id"].as_str().map(Into::into),
                    name: call["function"]["name"].as_str()?.into(),
                    arguments: call["function"]["arguments"].clone(),
                })
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_call_is_read_and_answered() {
        let mut reply = Message::assistant("").with_tool_call("a", json!({})).with_tool_call("b", json!({"n": 1}));
        reply.extra["tool_calls"][1]["id"] = "call-2".into();
        let calls = reply.tool_calls();
        assert_eq!((calls.len(), &calls[1].arguments), (2, &json!({"n": 1})));
        assert_eq!(Value::from(Message::tool(&calls[0], "").extra), json!({"name": "a"}));
        assert_eq!(Value::from(Message::tool(&calls[1], "").extra), json!({"name": "b", "tool_call_id": "call-2"}));
        assert_eq!(Message::assistant("no call").tool_calls(), []);
    }
}
