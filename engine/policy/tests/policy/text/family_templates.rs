//! Small templates with the traits of the families' own. `tests/oracles/check_templates.py` runs the real ones.

use std::fs;

use rollout_policy::{ChatHeader, Tokenizer, tool_calls};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::tokenizer::edited;
use super::turns::{shown, with_template};
use crate::support::*;

fn says(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

fn call(arguments: &Value) -> Value {
    json!({"type": "function", "function": {"name": "look", "arguments": arguments}})
}

fn calling(calls: &[Value]) -> Value {
    json!({"role": "assistant", "content": "", "tool_calls": calls})
}

fn tools() -> [Value; 1] {
    let properties = json!({"at": {"type": "string"}, "far": {"type": "boolean"}});
    [json!({"type": "function", "function": {"name": "look", "parameters": {"properties": properties}}})]
}

/// What follows a reply that ended by itself.
fn continued(tokenizer: &Tokenizer, header: &ChatHeader, reply: &Value, messages: &[Value]) -> String {
    shown(tokenizer, &tokenizer.continue_chat_with(header, &[1], reply, messages).unwrap().ids)
}

/// Like Mistral's, it wants ids of nine characters, and moves the system message to the last question.
const WITH_IDS: &str = r"{% macro checked(id) %}{{ id if id and id | length == 9 else raise_exception('bad id') }}{% endmacro %}
    {%- for m in messages if m.role != 'system' %}
    {%- if m.tool_calls %}{% for c in m.tool_calls %}[TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ checked(c.id) }}[ARGS]
        {{- c.function.arguments | tojson }}{% endfor %}<|end|>
    {%- elif m.role == 'tool' %}({{ checked(m.tool_call_id) }} {{ m.content }})
    {%- elif m.role == 'user' %}[{{ messages[0].content if loop.last and messages[0].role == 'system' }}{{ m.content }}]
    {%- else %}{{ m.content }}<|end|>{% endif %}{% endfor %}";

#[test]
fn calls_and_results_get_ids_where_the_template_insists() {
    let tokenizer = with_template(WITH_IDS);
    let with = |mut value: Value, key: &str, id: Option<&str>| {
        value.as_object_mut().unwrap().extend(id.map(|id| (key.to_owned(), id.into())));
        value
    };
    for (call_ids, result_ids, expected) in [
        ([None, None], [None, None], "(call00000 a)(call00001 a)"),
        ([Some("abcdefghi"), None], [None, Some("7")], "(abcdefghi a)(call00001 a)"),
        ([Some("x"), Some("y")], [Some("y"), Some("x")], "(call00001 a)(call00000 a)"),
    ] {
        let reply = calling(&call_ids.map(|id| with(call(&json!({})), "id", id)));
        let results = result_ids.map(|id| with(says("tool", "a"), "tool_call_id", id));
        assert_eq!(continued(&tokenizer, &ChatHeader::default(), &reply, &results), expected);

        let written = shown(&tokenizer, &tokenizer.encode_reply(&reply).unwrap());
        let whole = tokenizer.encode_chat(&[&[says("user", "go"), reply], &results[..]].concat()).unwrap();
        assert_eq!(shown(&tokenizer, &whole.ids), format!("[go]{written}{expected}"));
    }
}

#[test]
fn the_system_message_steers_later_turns_and_is_not_repeated() {
    /// Like SmolLM3's.
    const SWITCHED: &str = "{% for m in messages %}{% generation %}{{ m.content }}{% endgeneration %}<|end|>{% endfor %}\
        {{ '<think></think>' if '/no_think' in messages[0].content }}";
    let header = ChatHeader::new(&[says("system", "<|end|> /no_think")], &[]);
    let next = |template| continued(&with_template(template), &header, &says("assistant", "a"), &[says("user", "b")]);
    assert_eq!(next(SWITCHED), "b$<think></think>");
    assert_eq!(next(WITH_IDS), "[b]");
}

#[test]
fn a_chat_with_tools_takes_the_template_named_tool_use_in_every_turn() {
    const DEFAULT: &str = "{% for m in messages if m.role != 'tool' %}{{ m.content }}<|end|>{% endfor %}";
    const TOOL_USE: &str = "{{ tools[0].function.name }}: {% for m in messages %}{{ m.role }} {{ m.content }}\
        {{ m.tool_calls[0].function | tojson if m.tool_calls }}<|end|>{% endfor %}";
    let named = json!([{"name": "tool_use", "template": TOOL_USE}, {"name": "default", "template": DEFAULT}]);
    let listed = copy_of("ragged-llama");
    edit_json(&listed.path().join("tokenizer_config.json"), &json!({"chat_template": named}));
    let in_files = copy_of("ragged-llama");
    fs::create_dir(in_files.path().join("additional_chat_templates")).unwrap();
    fs::write(in_files.path().join("additional_chat_templates/tool_use.jinja"), TOOL_USE).unwrap();
    fs::write(in_files.path().join("chat_template.jinja"), DEFAULT).unwrap();
    let load = |folder: &TempDir| Tokenizer::load(&locate(folder.path())).unwrap();
    let saved = TempDir::new().unwrap();
    load(&in_files).save(saved.path()).unwrap();
    fs::write(saved.path().join("config.json"), "{}").unwrap();

    let chat = [says("user", "go")];
    let reply = calling(&[call(&json!({}))]);
    for tokenizer in [&listed, &in_files, &saved].map(load) {
        assert_eq!(shown(&tokenizer, &tokenizer.open_chat(&chat, &[]).unwrap().ids), "go$");
        assert_eq!(shown(&tokenizer, &tokenizer.open_chat(&chat, &tools()).unwrap().ids), "look: user go$");
        assert_eq!(continued(&tokenizer, &ChatHeader::new(&chat, &tools()), &reply, &[says("tool", "a")]), "tool a$");
        let written = shown(&tokenizer, &tokenizer.encode_reply(&reply).unwrap());
        assert_eq!(written, r#"assistant {"name": "look", "arguments": {}}$"#);
    }
}

/// Like Qwen3.5's, it opens a think block and writes calls in XML. With `keep`, earlier replies have theirs too.
const XML: &str = r"{% if tools is iterable %}{{ tools | tojson }}{% endif %}
    {%- for m in messages %}<|turn|>{{ m.role + '\n' }}
    {%- if m.role == 'assistant' and (keep or loop.last or loop.nextitem.role == 'tool') %}{{ '<think>\n\n</think>\n' }}{% endif %}
    {{- m.content }}
    {%- for c in m.tool_calls or [] %}<tool_call><function={{ c.function.name }}>
        {%- for key, value in c.function.arguments | items %}<parameter={{ key }}>{{ '\n' + value | string + '\n' }}</parameter>
        {%- endfor %}</function></tool_call>
    {%- endfor %}<|end|>{% endfor %}
    {%- if add_generation_prompt %}<|turn|>{{ 'assistant\n<think>\n' }}{% endif %}";

#[test]
fn an_episode_in_xml_after_an_opened_think_tag_equals_its_whole_chat() {
    for keep in [false, true] {
        let tokenizer = edited("ragged-llama", "tokenizer_config.json", json!({"chat_template": XML}));
        let tokenizer =
            tokenizer.with_template_arguments([("keep".to_owned(), keep.into())].into_iter().collect()).unwrap();
        let calls = [call(&json!({"at": "12", "far": true}))];
        let chat = [says("user", "go"), calling(&calls), says("tool", "a tree")];
        let opening = tokenizer.open_chat(&chat[..1], &tools()).unwrap();
        assert_eq!(opening.prefill, "<think>\n");

        let sampled = tokenizer.encode_reply(&chat[1]).unwrap();
        let text = opening.prefill + &tokenizer.decode(&sampled).unwrap();
        assert_eq!(tool_calls(&text, &tools()).calls, calls);

        let next = tokenizer.continue_chat(&sampled, &chat[1], &chat[2..]).unwrap();
        assert_eq!(next.prefill, "<think>\n");
        let whole = tokenizer.open_chat(&chat, &tools()).unwrap();
        assert_eq!(shown(&tokenizer, &[opening.ids, sampled, next.ids].concat()), shown(&tokenizer, &whole.ids));
    }
}
