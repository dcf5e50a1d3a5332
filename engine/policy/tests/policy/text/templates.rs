//! Where a chat template comes from, and what it is given.

use std::fs;

use rollout_policy::{Result, Tokenizer};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::tokenizer::edited;
use crate::support::*;

/// Like Qwen3's, it closes the think block at once when thinking is off.
const SWITCHED: &str = "{% for turn in messages %}<|turn|>{{ turn.role }} {{ turn.content }}{{ eos_token }}{% endfor %}\
    <|turn|>assistant {% if enable_thinking is defined and enable_thinking is false %}<think></think>{% endif %}";

fn with(template: &str, arguments: Value) -> Result<Tokenizer> {
    edited("ragged-llama", "tokenizer_config.json", json!({"chat_template": template}))
        .with_template_arguments(serde_json::from_value(arguments).unwrap())
}

fn hello() -> [Value; 1] {
    [json!({"role": "user", "content": "hello"})]
}

fn rendered(tokenizer: &Tokenizer) -> String {
    tokenizer.decode(&tokenizer.encode_chat(&hello()).unwrap().ids).unwrap()
}

#[test]
fn arguments_reach_every_turn_and_the_prefill() {
    for (arguments, opened) in [
        (json!({}), ""),
        (json!({"enable_thinking": true}), ""),
        (json!({"enable_thinking": false}), "<think></think>"),
    ] {
        let tokenizer = with(SWITCHED, arguments).unwrap();
        let reply = json!({"role": "assistant", "content": "hi"});
        for prompt in [
            tokenizer.encode_chat(&hello()),
            tokenizer.open_chat(&hello(), &[]),
            tokenizer.continue_chat(&[1], &reply, &hello()),
        ] {
            let prompt = prompt.unwrap();
            assert_eq!(tokenizer.decode(&prompt.ids).unwrap(), format!("<|turn|>user hello<|turn|>assistant {opened}"));
            assert_eq!(prompt.prefill, opened);
        }
    }
}

#[test]
fn an_argument_that_is_reserved_or_unused_is_refused() {
    for name in ["messages", "tools", "add_generation_prompt", "eos_token", "raise_exception"] {
        assert_refused(with(SWITCHED, json!({name: false})), &[name, "reserved"]);
    }
    assert_refused(with(SWITCHED, json!({"thinking": false})), &["does not use \"thinking\""]);
    assert_refused(with("{% for %}", json!({"enable_thinking": false})), &["chat_template_kwargs", "cannot be read"]);
    assert!(with("{% for %}", json!({})).is_ok());
}

#[test]
fn the_date_is_fixed_unless_an_argument_gives_one() {
    let template = "{% if not day is defined %}{% set day = strftime_now('%d %b %Y, %A %y-%m') %}{% endif %}{{ day }}";
    assert_eq!(rendered(&with(template, json!({})).unwrap()), "26 Jul 2024, Friday 24-07");
    assert_eq!(rendered(&with(template, json!({"day": "1 May"})).unwrap()), "1 May");
    assert_refused(with("{{ strftime_now('%Q') }}", json!({})).unwrap().encode_chat(&hello()), &["%Q"]);
}

#[test]
fn values_are_written_and_tested_as_in_python() {
    let floats = json!([1e-7, 0.0001, 0.00001, 1.0, 1e15, 1e16, -1.5e300, 7]);
    let record = json!({"b": "it's <é>", "a": [true, null, {}], "c": 2.5e-5});
    for (expression, value, expected) in [
        ("x | tojson", &floats, "[1e-07, 0.0001, 1e-05, 1.0, 1000000000000000.0, 1e+16, -1.5e+300, 7]"),
        ("x[0]", &floats, "1e-07"),
        ("x[5] | string", &floats, "1e+16"),
        ("x | string", &record, r#"{'b': "it's <é>", 'a': [True, None, {}], 'c': 2.5e-05}"#),
        ("x | tojson", &record, r#"{"b": "it's <é>", "a": [true, null, {}], "c": 2.5e-05}"#),
        (
            "x | tojson(sort_keys=true, separators=(',', ':'))",
            &record,
            r#"{"a":[true,null,{}],"b":"it's <é>","c":2.5e-05}"#,
        ),
        ("{1: x.a} | tojson(indent=1)", &record, "{\n \"1\": [\n  true,\n  null,\n  {}\n ]\n}"),
        ("[tools is iterable, tools is none, x is iterable, x.b is iterable]", &record, "[False, True, True, True]"),
        ("[x is sequence, x.b is sequence, x.c is sequence]", &record, "[True, True, False]"),
    ] {
        let tokenizer = with(&format!("{{{{ {expression} }}}}"), json!({"x": value})).unwrap();
        assert_eq!(rendered(&tokenizer), expected, "{expression}");
    }
}

#[test]
fn a_processors_template_ranks_between_the_other_two_and_is_saved() {
    let copy = copy_of("ragged-llama");
    let saved = TempDir::new().unwrap();
    let load = |folder: &TempDir| Tokenizer::load(&locate(folder.path())).unwrap();
    fs::write(copy.path().join("chat_template.json"), json!({"chat_template": "processor"}).to_string()).unwrap();
    assert_eq!(rendered(&load(&copy)), "processor");

    load(&copy).save(saved.path()).unwrap();
    fs::write(saved.path().join("config.json"), "{}").unwrap();
    assert_eq!(rendered(&load(&saved)), "processor");

    fs::write(copy.path().join("chat_template.jinja"), "own file").unwrap();
    assert_eq!(rendered(&load(&copy)), "own file");
}
