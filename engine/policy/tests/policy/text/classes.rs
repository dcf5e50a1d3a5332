//! The class that transformers chooses for a tokenizer decides its ids. `tests/oracles/make_tokenizers.py` made these.

use std::fs;

use rollout_policy::Tokenizer;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::support::*;

#[derive(Deserialize)]
struct Expected {
    /// Each is a tokenizer.json.
    tokenizers: Map<String, Value>,
    texts: Vec<String>,
    cases: Vec<ClassCase>,
}

#[derive(Deserialize)]
struct ClassCase {
    tokenizer: String,
    model_type: String,
    settings: Value,
    ids: Vec<Vec<u32>>,
    decoded: Vec<String>,
}

fn load(tokenizer: &Value, config: &Value, settings: &Value) -> Tokenizer {
    let folder = TempDir::new().unwrap();
    for (file, content) in [("tokenizer.json", tokenizer), ("config.json", config), ("tokenizer_config.json", settings)]
    {
        fs::write(folder.path().join(file), content.to_string()).unwrap();
    }
    Tokenizer::load(&locate(folder.path())).unwrap()
}

#[test]
fn ids_and_their_text_equal_transformers_for_each_class_and_model_type() {
    let Expected { tokenizers, texts, cases } = expected("tokenizers");
    assert!(!cases.is_empty());
    for ClassCase { tokenizer, model_type, settings, ids, decoded } in cases {
        let loaded = load(&tokenizers[&tokenizer], &json!({"model_type": model_type}), &settings);
        for ((text, ids), decoded) in texts.iter().zip(ids).zip(decoded) {
            let case = format!("{tokenizer}, {model_type}, {settings}: {text:?}");
            assert_eq!(loaded.encode_text(text).unwrap(), ids, "{case}");
            assert_eq!(loaded.decode_with_special_tokens(&ids).unwrap(), decoded, "{case}");
        }
    }
}

#[test]
fn gemmas_turns_end_at_a_token_that_is_not_the_tokenizers_eos() {
    const TEMPLATE: &str = "{{ bos_token }}{% for m in messages %}<turn>{{ m.role }}\n{{ m.content | trim }}</turn>\n\
        {% endfor %}{% if add_generation_prompt %}<turn>assistant\n{% endif %}";
    const END_OF_TURN: u32 = 4;
    let Expected { tokenizers, .. } = expected("tokenizers");
    let config = json!({"model_type": "gemma3", "eos_token_id": [2, END_OF_TURN]});
    let settings = json!({"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE});
    let tokenizer = load(&tokenizers["sentencepiece"], &config, &settings);
    let says = |role: &str, content: &str| json!({"role": role, "content": content});
    let chat = [says("user", "the cat"), says("assistant", "a 🦀 sat"), says("user", "then")];

    let sampled = tokenizer.encode_reply(&chat[1]).unwrap();
    assert_eq!(sampled.last(), Some(&END_OF_TURN));
    assert_eq!(tokenizer.decode(&sampled).unwrap(), "a 🦀 sat");
    let opening = tokenizer.open_chat(&chat[..1], &[]).unwrap().ids;
    for sampled in [&sampled[..], &sampled[..sampled.len() - 1]] {
        let next = tokenizer.continue_chat(sampled, &chat[1], &chat[2..]).unwrap().ids;
        assert_eq!([&opening[..], sampled, &next].concat(), tokenizer.encode_chat(&chat).unwrap().ids);
    }
    assert!(!tokenizer.continue_text("</turn>").unwrap().contains(&END_OF_TURN));
}
