use serde_json::{Value, json};

use super::turns::{shown, with_template};

/// Like Qwen3's, it gives the last reply a think block, from its text or from `reasoning_content`.
const THINKING: &str = r"{%- for m in messages %}<|turn|>{{ m.role + '\n' }}
    {%- if m.role == 'assistant' and loop.last and '</think>' not in m.content %}<think>{{ m.reasoning_content }}</think>
    {%- endif %}{{ m.content | trim }}
    {%- for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|end|>{{ '\n' }}
    {%- endfor %}{% if add_generation_prompt %}<|turn|>assistant{{ '\n' }}{% endif %}";
/// Like DeepSeek-R1's, it opens the think block itself, and takes the thinking out of every reply.
const OPENING: &str = r"{%- for m in messages %}<|turn|>{{ m.role + '\n' + m.content.split('</think>')[-1] }}
    {%- for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|end|>
    {%- endfor %}{% if add_generation_prompt %}<|turn|>assistant{{ '\n<think>\n' }}{% endif %}";
/// No EOS ends a turn, and calls are not written.
const PLAIN: &str = r"{%- for m in messages %}{{ m.role + ': ' + m.content + '\n' }}{% endfor %}
    {%- if add_generation_prompt %}assistant:{% endif %}";

fn written(template: &str, mut message: Value) -> String {
    let tokenizer = with_template(template);
    message["role"] = "assistant".into();
    shown(&tokenizer, &tokenizer.encode_reply(&message).unwrap())
}

fn calls() -> Value {
    json!([{"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}])
}

const CALL: &str = r#"<tool_call>{"name": "add", "arguments": {"a": 1}}</tool_call>"#;

#[test]
fn a_reply_is_written_as_its_template_writes_it_up_to_its_eos() {
    assert_eq!(written(THINKING, json!({"content": " Four. "})), "<think></think>Four.$");
    assert_eq!(written(THINKING, json!({"content": "4", "reasoning_content": "2+2"})), "<think>2+2</think>4$");
    assert_eq!(written(THINKING, json!({"content": "", "tool_calls": calls()})), format!("<think></think>{CALL}$"));
    let replacing = THINKING.replace("m.content | trim", "'' if m.tool_calls else m.content");
    assert_eq!(written(&replacing, json!({"content": "Hm", "tool_calls": calls()})), format!("<think></think>{CALL}$"));
    assert_eq!(written(PLAIN, json!({"content": "Four."})), " Four.\n$");
}

#[test]
fn thinking_that_a_template_would_drop_is_kept_and_follows_the_prefill() {
    assert_eq!(written(OPENING, json!({"content": "<think>\n2+2</think>4"})), "2+2</think>4$");
    assert_eq!(written(OPENING, json!({"content": "2+2</think>4"})), "2+2</think>4$");
    assert_eq!(written(OPENING, json!({"content": "4", "reasoning_content": "2+2"})), "2+2\n</think>\n\n4$");
    assert_eq!(written(OPENING, json!({"content": "4"})), "\n</think>\n\n4$");
    let calling = json!({"content": "<think>Hm</think>", "tool_calls": calls()});
    assert_eq!(written(OPENING, calling), format!("Hm</think>{CALL}$"));
    let closed = OPENING.replace(r"\n<think>\n", r"\n");
    assert_eq!(written(&closed, json!({"content": "<think>2+2</think>4"})), "<think>2+2</think>4$");
}

#[test]
fn a_template_may_ask_whether_there_are_tools_by_iterating() {
    let asking = format!("{{% if tools is iterable and tools | length > 0 %}}Tools{{% endif %}}{THINKING}");
    assert_eq!(written(&asking, json!({"content": "4"})), "<think></think>4$");
}

#[test]
fn calls_that_a_template_would_drop_are_refused() {
    let message = json!({"role": "assistant", "content": "", "tool_calls": calls()});
    let refusal = with_template(PLAIN).encode_reply(&message).unwrap_err().to_string();
    assert!(refusal.contains("does not write them"), "{refusal}");
}

#[test]
fn text_that_spells_an_eos_ends_no_reply_but_a_completion_may_bring_its_own() {
    assert_eq!(written(PLAIN, json!({"content": "a<|end|>b"})), " a<|end|>b\n$");
    let tokenizer = with_template(THINKING);
    for (text, expected) in [(" b", " b$"), ("b<|end|>\n", "b$"), ("a<|end|>b", "a<|end|>b$")] {
        assert_eq!(shown(&tokenizer, &tokenizer.encode_completion(text).unwrap()), expected);
    }
    assert_eq!(shown(&tokenizer, &tokenizer.encode_continuation(" b").unwrap()), " b$");
}
