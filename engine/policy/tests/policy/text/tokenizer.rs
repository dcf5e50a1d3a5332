use std::fs;

use rollout_policy::{Reply, Tokenizer};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

pub fn load(model: &str) -> Tokenizer {
    Tokenizer::load(&model_files(model)).unwrap()
}

pub fn edited(model: &str, file: &str, changes: Value) -> Tokenizer {
    let copy = copy_of(model);
    edit_json(&copy.path().join(file), &changes);
    Tokenizer::load(&locate(copy.path())).unwrap()
}

fn hello() -> [Value; 1] {
    [json!({"role": "user", "content": "hello"})]
}

#[derive(Deserialize)]
pub struct Prompt {
    pub model: String,
    pub prompt: Value,
    pub ids: Vec<u32>,
}

#[test]
fn prompt_ids_equal_transformers() {
    let prompts: Vec<Prompt> = expected("prompts");
    for prompts in prompts.chunk_by(|a, b| a.model == b.model) {
        let tokenizer = load(&prompts[0].model);
        for Prompt { model, prompt, ids } in prompts {
            let ours = match prompt {
                Value::Array(messages) => tokenizer.encode_chat(messages).unwrap().ids,
                text => tokenizer.encode_text(text.as_str().unwrap()).unwrap(),
            };
            assert_eq!(&ours, ids, "{model}: {prompt}");
        }
    }
}

#[derive(Deserialize)]
struct Chat {
    model: String,
    template: Option<String>,
    chat: Vec<Value>,
    tools: Vec<Value>,
    ids: Vec<u32>,
}

#[test]
fn chats_with_tools_or_a_prefill_have_transformers_ids() {
    let chats: Vec<Chat> = expected("rows");
    // The engine drops nulls and renames `reasoning` before a message comes here.
    let is_ready = |message: &Value| message.get("content") != Some(&Value::Null) && message["reasoning"].is_null();
    for case in chats.iter().filter(|case| case.chat.iter().all(is_ready)) {
        let copy = copy_of(&case.model);
        if let Some(template) = &case.template {
            fs::write(copy.path().join("chat_template.jinja"), template).unwrap();
        }
        let tokenizer = Tokenizer::load(&locate(copy.path())).unwrap();
        let reply = if case.chat.last().unwrap()["role"] == "assistant" { Reply::Continued } else { Reply::New };
        let encoded = tokenizer.encode_chat_with(&case.chat, &case.tools, reply).unwrap();
        assert_eq!(encoded.ids, case.ids, "{:?}", case.chat);

        // In an environment's opening, a special token that is spelt out stays text.
        let opened = tokenizer.open_chat_with(&case.chat, &case.tools, reply).unwrap();
        assert_eq!(
            tokenizer.decode_with_special_tokens(&opened.ids).unwrap(),
            tokenizer.decode_with_special_tokens(&encoded.ids).unwrap()
        );
        assert_eq!(opened == encoded, !encoded.prefill.contains("<think>"));
    }
}

#[test]
fn a_prefill_that_the_template_would_cut_is_refused() {
    let chat = [hello()[0].clone(), json!({"role": "assistant", "content": "<think>hm</think>It is"})];
    assert_refused(load("ragged-llama").encode_chat_with(&chat, &[], Reply::Continued), &["cannot be continued"]);
}

#[test]
fn past_the_limit_only_the_end_of_a_text_is_tokenised() {
    let text: String = (0..30_000).map(|number| format!("é{number} <|turn|>")).collect();
    let whole = load("tiny-llama");
    for encode in [Tokenizer::encode_text, Tokenizer::open_text] {
        let all = encode(&whole, &text).unwrap();
        let end = encode(&whole.clone().with_limit(Some(1000)), &text).unwrap();
        assert!(end.len() > 1000 && end.len() < all.len() / 4 && all.ends_with(&end[end.len() - 1000..]));
        assert!(encode(&whole.clone().with_limit(Some(all.len())), &text).unwrap() == all);
    }
}

#[test]
fn qwens_class_splits_text_its_own_way_whatever_the_file_says() {
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true, "use_regex": true});
    let other_rules = edited("tiny-qwen3", "tokenizer.json", json!({"normalizer": null, "pre_tokenizer": bytes}));
    let encode = |tokenizer: &Tokenizer, text| tokenizer.encode_text(text).unwrap();
    assert_eq!(encode(&other_rules, "nai\u{308}ve > 30"), encode(&load("tiny-qwen3"), "na\u{ef}ve > 30"));
}

#[test]
fn a_template_may_use_the_constructs_of_qwen3s() {
    let template = r"{% set seen = namespace(last=-1) %}
        {%- for turn in messages[::-1] if turn.content is string and not turn.content.startswith('<') %}
            {%- set seen.last = messages|length - loop.index %}{{ turn.content.strip('\n') }}
            {%- if turn.thought is string or turn.calls or (thinking is defined and thinking is false) %}!{% endif %}
        {%- endfor %}{{ seen.last }}";
    let tokenizer = edited("ragged-llama", "tokenizer_config.json", json!({"chat_template": template}));
    let messages = ["\na\n", "<b>", "c"].map(|content| json!({"role": "user", "content": content}));
    assert_eq!(tokenizer.decode(&tokenizer.encode_chat(&messages).unwrap().ids).unwrap(), "ca1");
}

#[test]
fn plain_and_chat_prompts_have_one_bos() {
    let tokenizer = load("tiny-llama");
    for ids in [tokenizer.encode_text("hello").unwrap(), tokenizer.encode_chat(&hello()).unwrap().ids] {
        assert_eq!(ids.iter().rposition(|id| *id == 0), Some(0));
    }
}

#[test]
fn an_opened_think_tag_is_the_prefill() {
    assert_eq!(load("ragged-llama").encode_chat(&hello()).unwrap().prefill, "<think>\n");
    assert_eq!(load("tiny-llama").encode_chat(&hello()).unwrap().prefill, "");
}

#[test]
fn decoding_keeps_markup_and_drops_eos() {
    let tokenizer = load("ragged-llama");
    let ids = tokenizer.encode_text("<think>naïve 🦀</think> 42<|end|><|stop|>").unwrap();
    // The model can sample id 300, which the tokenizer does not have.
    assert_eq!(tokenizer.decode(&[&ids[1..], &[300]].concat()).unwrap(), "<think>naïve 🦀</think> 42");
}

#[test]
fn eos_ids_come_from_all_three_files() {
    assert_eq!(load("tiny-llama").eos_ids(), [1, 2]);
    assert_eq!(edited("tiny-llama", "config.json", json!({"eos_token_id": 7})).eos_ids(), [1, 2, 7]);
    let nested = json!({"text_config": {"eos_token_id": [8, 9]}});
    assert_eq!(edited("tiny-llama", "config.json", nested).eos_ids(), [1, 2, 8, 9]);
    let as_object = json!({"eos_token": {"__type": "AddedToken", "content": "<|turn|>"}});
    assert_eq!(edited("tiny-llama", "tokenizer_config.json", as_object).eos_ids(), [1, 2, 3]);
}

#[test]
fn saved_truncation_and_padding_are_not_applied() {
    let leftovers = json!({
        "truncation": {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0},
        "padding": {"strategy": {"Fixed": 64}, "direction": "Left", "pad_id": 1, "pad_type_id": 0, "pad_token": "<|end|>"},
    });
    let encode = |tokenizer: Tokenizer| tokenizer.encode_text("hello there, he said").unwrap();
    assert_eq!(encode(edited("tiny-llama", "tokenizer.json", leftovers)), encode(load("tiny-llama")));
}

#[test]
fn the_template_is_the_files_or_else_the_one_named_default() {
    let named =
        json!({"chat_template": [{"name": "tool_use", "template": "a"}, {"name": "default", "template": "b\r\nc"}]});
    let render = |tokenizer: Tokenizer| tokenizer.decode(&tokenizer.encode_chat(&hello()).unwrap().ids).unwrap();
    assert_eq!(render(edited("ragged-llama", "tokenizer_config.json", named.clone())), "b\nc");
    assert_eq!(render(edited("tiny-llama", "tokenizer_config.json", named)), render(load("tiny-llama")));
}

#[test]
fn a_missing_or_broken_template_refuses_chats_only() {
    for (template, cause) in [(Value::Null, "no chat template"), (json!("{% for %}"), "cannot be read")] {
        let tokenizer = edited("ragged-llama", "tokenizer_config.json", json!({"chat_template": template}));
        assert_refused(tokenizer.encode_chat(&hello()), &[cause, "plain string"]);
        assert!(tokenizer.encode_text("hello").is_ok());
    }
}

#[test]
fn a_templates_own_objection_is_passed_on() {
    assert_refused(
        load("tiny-llama").encode_chat(&[json!({"role": "robot", "content": ""})]),
        &["unknown role: robot"],
    );
}

#[test]
fn a_missing_or_broken_tokenizer_is_named() {
    let copy = copy_of("tiny-llama");
    fs::write(copy.path().join("tokenizer.json"), "{").unwrap();
    assert_refused(Tokenizer::load(&locate(copy.path())), &["tokenizer.json is not valid"]);
    fs::remove_file(copy.path().join("tokenizer.json")).unwrap();
    assert_refused(Tokenizer::load(&locate(copy.path())), &["no tokenizer.json", "save_pretrained"]);
}

#[test]
fn a_saved_tokenizer_gives_the_same_prompts() {
    for model in ["tiny-llama", "ragged-llama"] {
        let tokenizer = load(model);
        let folder = TempDir::new().unwrap();
        tokenizer.save(folder.path()).unwrap();
        fs::write(folder.path().join("config.json"), "{}").unwrap();
        let saved = Tokenizer::load(&locate(folder.path())).unwrap();
        assert_eq!(saved.encode_chat(&hello()).unwrap(), tokenizer.encode_chat(&hello()).unwrap());
    }
}
