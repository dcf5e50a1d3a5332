use rollout_policy::{ToolCalls, tool_calls};
use serde_json::{Value, json};

/// `a` comes with OpenAI's wrapper, and `b` without.
fn tools() -> [Value; 2] {
    let parameters = json!({"properties": {"q": {"type": "string"}, "n": {"type": "array"}}});
    [
        json!({"type": "function", "function": {"name": "a", "parameters": parameters}}),
        json!({"name": "b", "parameters": parameters}),
    ]
}

/// In these texts, `@` stands for a call's arguments, which hold markup of their own. `%` is the same in Python, and
/// `&` in XML.
fn written(text: &str) -> String {
    const PYTHON: &str = "q='é </think> <think> </tool_call> }', n=[1]";
    const XML: &str =
        "\n<parameter=q>\né </think> <think> </tool_call> }\n</parameter>\n<parameter=n>[1]</parameter>\n";
    text.replace('@', &arguments().to_string()).replace('%', PYTHON).replace('&', XML)
}

fn both_calls() -> ToolCalls<'static> {
    let call = |name| json!({"type": "function", "function": {"name": name, "arguments": arguments()}});
    ToolCalls { calls: vec![call("a"), call("b")], unreadable: None }
}

/// A reply may be cut off anywhere.
fn assert_no_start_gives_more(text: &str) {
    assert!(text.char_indices().all(|(end, _)| tool_calls(&text[..end], &tools()).calls.len() <= 2), "{text}");
}

fn arguments_in(text: &str, tools: &[Value]) -> Value {
    let found = tool_calls(text, tools);
    assert_eq!((found.calls.len(), found.unreadable), (1, None), "{text}");
    found.calls[0]["function"]["arguments"].clone()
}

fn arguments() -> Value {
    json!({"q": "é </think> <think> </tool_call> }", "n": [1]})
}

#[test]
fn each_familys_markup_gives_the_same_calls() {
    for text in [
        "So:\n<tool_call>\n{\"name\": \"a\", \"arguments\": @}\n</tool_call>\n<tool_call>{\"name\": \"b\", \"arguments\": @}",
        r#"<|python_tag|>{"name": "a", "parameters": @}; {"name": "b", "parameters": @}"#,
        "<|python_tag|>a.call(%)<|python_tag|>[b(%)]",
        r#"<|tool_call|>[{"name": "a", "arguments": @}, {"name": "b", "arguments": @}]"#,
        "<|tool_call_start|>[a(%), b(%)]<|tool_call_end|>",
        "So:\n\n<tool_call>\n<function=a>&</function>\n</tool_call>\n<function=b>&</function>",
        "<function=a>@</function><function=b>@</function>",
        r#"[TOOL_CALLS] [{"name": "a", "arguments": @}, {"name": "b", "arguments": @}]"#,
        "[TOOL_CALLS]a[ARGS]@[TOOL_CALLS]b[ARGS]@",
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>a\n```json\n@\n```<｜tool▁call▁end｜><｜tool▁call▁begin｜>b<｜tool▁sep｜>@",
        "<function=c>{}</function></think><function=a>@<think><function=d>{}</think><function=b>@",
    ] {
        let text = written(text);
        assert_eq!(tool_calls(&text, &tools()), both_calls(), "{text}");
        assert_eq!(tool_calls(&text, &[]), both_calls(), "{text}");
        assert_no_start_gives_more(&text);
    }
}

#[test]
fn calls_with_no_tag_are_read_where_their_tools_are_offered() {
    for text in [
        r#"<think>hm</think> {"name": "a", "parameters": @}; {"name": "b", "parameters": @} "#,
        "I will ask.\n{\"name\": \"a\", \"arguments\": @}\n{\"name\": \"b\", \"arguments\": @}\n",
        r#"[{"name": "a", "arguments": @}, {"type": "function", "function": {"name": "b", "arguments": @}}]"#,
        "So: ```json\n{\"name\": \"a\", \"arguments\": @}\n```\nand\n```\n{\"name\": \"b\", \"arguments\": @}```. Wait.",
        "[a(%), b(%)]",
        "hm</think>\n\nFirst:\n```sql\nSELECT 1\n```\n  [ a(%,),\n b( % ), ]",
        "```tool_code\na(%)\n```\n```tool_code\n[b(%)]\n```",
    ] {
        let text = written(text);
        assert_eq!(tool_calls(&text, &tools()), both_calls(), "{text}");
        assert_eq!(tool_calls(&text, &[]), ToolCalls::default(), "{text}");
        assert_no_start_gives_more(&text);
    }
    assert_eq!(arguments_in(&written(" a(%)\n"), &tools()), arguments());
    assert_eq!(tool_calls(r#"{"name": "c", "parameters": {}}"#, &tools()).calls[0]["function"]["name"], "c");
}

#[test]
fn prose_and_code_are_neither_calls_nor_unreadable() {
    for text in [
        "I could run [a(q='x')], or {\"name\": \"a\", \"arguments\": {}}",
        "[print(end='')]",
        "[1, 2]\n[a link](b)",
        "So\na(n=1)",
        "a(n) is the nth term",
        "```python\n[a(n=1)]\n```",
        "```python\nx = 1\n[a(n=1)]",
        "```json\n{\"name\": \"Ann\", \"age\": 3}\n```",
        r#"{"name": "c", "description": "A schema", "parameters": {}}"#,
        "Calls go between `<tool_call>` and `</tool_call>`.",
        "<think><tool_call>{</think>No.",
        "<tool_call>{</think>No.",
    ] {
        assert_eq!(tool_calls(text, &tools()), ToolCalls::default(), "{text}");
    }
    assert_eq!(tool_calls("<function=a>{}</function>\n[b()]", &tools()).calls.len(), 1);
}

#[test]
fn a_call_in_a_thought_that_never_ends_is_pointed_out() {
    let call = "<function=a>{}</function>";
    let text = format!("<think>I will ask.\n{call}");
    assert_eq!(tool_calls(&text, &tools()), ToolCalls { calls: Vec::new(), unreadable: Some(call) });
    assert_eq!(tool_calls("<think>I could write <function=a>", &tools()), ToolCalls::default());
}

#[test]
fn brackets_make_a_tuple_only_with_a_comma() {
    let arguments = arguments_in("[a(n=(-3), one=(1,), two=(1, (2)), none=())]", &tools());
    assert_eq!(arguments, json!({"n": -3, "one": [1], "two": [1, 2], "none": []}));
}

#[test]
fn what_looks_like_a_call_and_cannot_be_read_is_pointed_out() {
    let nested = format!("[a(n={})]", "[".repeat(100_000));
    for call in [
        r#"<tool_call>{"name": "a", "arguments": {"q": 'x'}}</tool_call>"#,
        r#"<tool_call>{"name": "a", "argu"#,
        "<tool_call>a<arg_key>q</arg_key></tool_call>",
        "<function=a><parameter=q>x</parameter>",
        "<function=a>\n<parameter=q>\nx\n<parameter=n>\n[]\n</parameter>\n</function>",
        "<|python_tag|>print(end='')",
        "[TOOL_CALLS]a",
        "<invoke name=\"a\"></invoke>",
        "[a(1)]",
        "[a(n=1 + x)]",
        "[a(n=1e999)]",
        "[a(n=1), c(n=1)]",
        "{'name': 'a', 'arguments': {}}",
        r#"{"name": "c", "arguments": {}}"#,
        "```json\n{\"name\": \"a\", \"arguments\": {\n```",
        "```tool_code\nprint(a(n=1))\n```",
        &nested,
    ] {
        let text = format!("<think>hm</think>\n{call}");
        assert_eq!(tool_calls(&text, &tools()), ToolCalls { calls: Vec::new(), unreadable: Some(call) });
    }
    let found = tool_calls("<function=a>{}</function><function=b>{", &[]);
    assert_eq!((found.calls.len(), found.unreadable), (1, Some("<function=b>{")));
}

#[test]
fn pythons_literals_become_json() {
    let text =
        r#"[a(s="\x41\u00e9\n\d'\"", r=r'\n', t='''it's''', n=(-1_000, +.5, 2e3), d={'k': [True, None, false]})]"#;
    let expected =
        json!({"s": "Aé\n\\d'\"", "r": "\\n", "t": "it's", "n": [-1000, 0.5, 2000.0], "d": {"k": [true, null, false]}});
    assert_eq!(arguments_in(text, &tools()), expected);
}

#[test]
fn a_value_in_xml_takes_the_type_that_its_schema_gives() {
    let of = |name: &str| json!({"type": name});
    for (schema, text, expected) in [
        (of("string"), "12", json!("12")),
        (of("string"), "None", json!("None")),
        (of("string"), "\"a\"", json!("\"a\"")),
        (of("string"), "  if a:\n    </parameter> b\n", json!("  if a:\n    </parameter> b\n")),
        (of("string"), "", json!("")),
        (of("integer"), "12", json!(12)),
        (of("integer"), "twelve", json!("twelve")),
        (of("number"), "1e-07", json!(1e-7)),
        (of("boolean"), "True", json!(true)),
        (of("boolean"), "false", json!(false)),
        (of("array"), "['a', 1]", json!(["a", 1])),
        (of("object"), r#"{"a": null}"#, json!({"a": null})),
        (json!({"type": ["string", "null"]}), "None", json!(null)),
        (json!({"type": "integer", "nullable": true}), "null", json!(null)),
        (json!({"anyOf": [of("string"), of("null")]}), "1", json!("1")),
        (json!({"enum": ["1", "2"]}), "1", json!("1")),
        (json!({"$ref": "#/$defs/code"}), "1", json!("1")),
        (json!({"$ref": "#/properties/x"}), "1", json!(1)),
        (json!({}), "[1]", json!([1])),
        (json!({}), "False", json!(false)),
        (json!({}), "007", json!("007")),
    ] {
        let tool = json!({"name": "f", "parameters": {"properties": {"x": schema}, "$defs": {"code": of("string")}}});
        let call = format!("<tool_call>\n<function=f>\n<parameter=x>\n{text}\n</parameter>\n</function>\n</tool_call>");
        assert_eq!(arguments_in(&call, &[tool]), json!({"x": expected}), "{schema}");
    }
    assert_eq!(arguments_in("<tool_call>\n<function=f>\n</function>", &[]), json!({}));
}

#[test]
fn an_id_is_kept_and_quoted_arguments_are_read() {
    let call = json!({"type": "function", "function": {"name": "a", "arguments": {"n": 1}}, "id": "x"});
    for text in [
        r#"[TOOL_CALLS]a[CALL_ID]x[ARGS]{"n": 1}"#,
        r#"<tool_call>{"id": "x", "name": "a", "arguments": "{\"n\": 1}"}"#,
    ] {
        assert_eq!(tool_calls(text, &[]).calls, std::slice::from_ref(&call));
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
        assert!(tool_calls(text, &tools()).calls.is_empty(), "{text}");
    }
}
