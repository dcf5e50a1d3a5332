use rollout_policy::tool_calls;
use serde_json::{Value, json};

/// In these texts, `@` stands for a call's arguments, which hold markup of their own.
fn calls_in(text: &str) -> Vec<Value> {
    tool_calls(&text.replace('@', &arguments().to_string()))
}

fn arguments() -> Value {
    json!({"q": "é </think> <think> </tool_call> }", "n": [1]})
}

#[test]
fn each_familys_markup_gives_the_same_calls() {
    let call = |name| json!({"type": "function", "function": {"name": name, "arguments": arguments()}});
    for text in [
        "So:\n<tool_call>\n{\"name\": \"a\", \"arguments\": @}\n</tool_call>\n<tool_call>{\"name\": \"b\", \"arguments\": @}",
        r#"<|python_tag|>{"name": "a", "parameters": @}; {"name": "b", "parameters": @}"#,
        r#"<think>hm</think> {"name": "a", "parameters": @}; {"name": "b", "parameters": @} "#,
        "<function=a>@</function><function=b>@</function>",
        r#"[TOOL_CALLS] [{"name": "a", "arguments": @}, {"name": "b", "arguments": @}]"#,
        "[TOOL_CALLS]a[ARGS]@[TOOL_CALLS]b[ARGS]@",
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>a\n```json\n@\n```<｜tool▁call▁end｜><｜tool▁call▁begin｜>b<｜tool▁sep｜>@",
        "<function=c>{}</function></think><function=a>@<think><function=d>{}</think><function=b>@",
    ] {
        assert_eq!(calls_in(text), [call("a"), call("b")], "{text}");
        // A reply may be cut off anywhere.
        let whole = text.replace('@', r#"{"q": "é"}"#);
        assert!(whole.char_indices().all(|(end, _)| tool_calls(&whole[..end]).len() <= 2));
    }
}

#[test]
fn an_id_is_kept_and_quoted_arguments_are_read() {
    let call = json!({"type": "function", "function": {"name": "a", "arguments": {"n": 1}}, "id": "x"});
    for text in [
        r#"[TOOL_CALLS]a[CALL_ID]x[ARGS]{"n": 1}"#,
        r#"<tool_call>{"id": "x", "name": "a", "arguments": "{\"n\": 1}"}"#,
    ] {
        assert_eq!(tool_calls(text), std::slice::from_ref(&call));
    }
}

#[test]
fn thoughts_plain_json_and_broken_calls_are_not_calls() {
    for text in [
        "",
        "[]",
        r#"{"name": "Ann"}"#,
        r#"{"name": "a", "parameters": {}} is how one would call it"#,
        "<think><function=a>{}</function>",
        "[THINK][TOOL_CALLS]a[ARGS]{}[/THINK]",
        r#"<tool_call>{"name": "a", "arguments": {</tool_call>"#,
        r#"<tool_call>{"name": "a", "arguments": 3}</tool_call><tool_call>{"arguments": {}}</tool_call><tool_call>7"#,
    ] {
        assert!(tool_calls(text).is_empty(), "{text}");
    }
}
