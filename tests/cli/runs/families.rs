//! What differs between families, from training to export. The policy's own tests check each family's maths.

use std::fs;

use serde_json::{Map, json};

use crate::support::{Project, TINY_MODEL};

const QWEN3_5: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/families/qwen3.5");
const VOCAB: usize = 48;

fn project() -> Project {
    let project = Project::tiny();
    for file in ["config.json", "model.safetensors"] {
        project.write(&format!("model/{file}"), fs::read(format!("{QWEN3_5}/{file}")).unwrap());
    }
    let words = Map::from_iter((0..VOCAB).map(|id| (format!("{}{id}", ["a", "b"][id % 2]), json!(id))));
    let model = json!({"type": "WordLevel", "vocab": words, "unk_token": "a2"});
    let tokenizer =
        json!({"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model});
    project.write("model/tokenizer.json", tokenizer.to_string());
    let template = "{% for message in messages %}{{ message.content }} b1 {% endfor %}";
    let settings = json!({"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "b1", "chat_template": template});
    project.write("model/tokenizer_config.json", settings.to_string());
    project
}

#[test]
fn qwen3_5_trains_all_of_its_projections_and_resumes_to_the_same_bits() {
    let project = project();
    let run = "run --model model --set lr_scheduler_type=constant";
    assert!(!project.succeeds(&format!("{run} --out whole --steps 3")).stderr.contains("lora_target_modules"));
    project.succeeds(&format!("{run} --out parts --steps 1"));
    project.succeeds(&format!("{run} --out parts --steps 3"));
    let weights = |out: &str| fs::read(project.path(&format!("{out}/adapter/adapter_model.safetensors"))).unwrap();
    assert!(weights("whole") == weights("parts"));
    assert!(project.jsonl("whole/metrics.jsonl").iter().all(|step| step["grad_norm"].as_f64().unwrap() > 0.0));

    let targets = project.json("whole/adapter/adapter_config.json")["target_modules"].to_string();
    for name in ["in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a", "out_proj", "q_proj", "down_proj"] {
        assert!(targets.contains(name) && project.read("whole/config.toml").contains(name), "{name}");
    }
    project.succeeds("export whole --out merged");
    project.succeeds("eval --model merged");
}

#[test]
fn the_default_rate_follows_the_size_of_the_weights_and_a_resumed_run_keeps_its_own() {
    let project = Project::tiny();
    let weights = fs::read(format!("{TINY_MODEL}/model.safetensors")).unwrap();
    for file in fs::read_dir(TINY_MODEL).unwrap().map(Result::unwrap) {
        project.write(&format!("small/{}", file.file_name().display()), fs::read(file.path()).unwrap());
    }
    // The tensors follow the header and its length.
    let start = 8 + u64::from_le_bytes(weights[..8].try_into().unwrap()) as usize;
    let tenths = weights[start..].as_chunks().0.iter().flat_map(|&it| (f32::from_le_bytes(it) / 10.0).to_le_bytes());
    project.write("small/model.safetensors", Vec::from_iter(weights[..start].iter().copied().chain(tenths)));

    let last_rate = |out: &str, flags: &str| {
        project.succeeds(&format!("run --out {out} --set lr_scheduler_type=constant {flags}"));
        project.jsonl(&format!("{out}/metrics.jsonl")).last().unwrap()["learning_rate"].as_f64().unwrap()
    };
    assert_eq!(last_rate("large", "--steps 1"), 5e-4);
    assert_eq!(last_rate("lora", "--model small --steps 1"), 5e-5);
    assert_eq!(last_rate("lora", "--model small --steps 2"), 5e-5);
    assert_eq!(last_rate("full", "--model small --steps 1 --set use_peft=false"), 2e-6);
    // As a run of an earlier release saved it.
    assert_eq!(last_rate("old", "--model small --steps 1 --set learning_rate=5e-4"), 5e-4);
    assert_eq!(last_rate("old", "--model small --steps 2"), 5e-4);

    project.write("rows.jsonl", r#"{"prompt": "1 + 1 =", "completion": " 2"}"#);
    for steps in 1..=2 {
        project.succeeds(&format!("sft --model small --data rows.jsonl --out sft --steps {steps}"));
    }
    assert_eq!(project.jsonl("sft/metrics.jsonl")[0]["learning_rate"], 5e-4);
}

#[test]
fn llamas_targets_get_a_warning_on_qwen3_5() {
    let project = project();
    project.configure("lora_target_modules = ['q_proj', 'v_proj']");
    assert!(project.succeeds("run --model model --dry-run").stderr.contains("not the linear attention"));
}

#[test]
fn targets_that_the_model_lacks_get_a_warning_and_are_refused_if_there_is_no_other() {
    let project = Project::tiny();
    let settings = project.read("engine.toml");
    project.configure("lora_target_modules = ['q_proj', 'in_proj_qkv']");
    assert!(project.succeeds("run --dry-run").stderr.contains("names in_proj_qkv, which the model does not have"));
    project.write("engine.toml", settings + "lora_target_modules = ['in_proj_qkv']");
    project.refuses("run", &["`lora_target_modules`", "q_proj, k_proj", "all-linear"]);
}
