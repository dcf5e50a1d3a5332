//! Weights that are not finite, or do not fit their `config.json`, are refused by name in every command.

use serde_json::{Value, json};

use crate::commands::export::tensors::{self, Dtype, Tensor, Tensors, copy_fixture};
use crate::support::Project;

const ADAPTER: &str = "a/adapter_model.safetensors";
const MODEL: &str = "m/model.safetensors";
const LORA_B: &str = "base_model.model.model.layers.1.mlp.up_proj.lora_B.weight";

/// The tiny model in `m`, and an adapter for it in `a`.
fn project() -> Project {
    let project = Project::tiny();
    copy_fixture(&project, "tiny-llama", "m");
    copy_fixture(&project, "peft-adapter", "a");
    set(&project, "a/adapter_config.json", "base_model_name_or_path", json!("m"));
    project
}

fn set(project: &Project, file: &str, key: &str, value: Value) {
    let mut settings = project.json(file);
    settings[key] = value;
    project.write(file, settings.to_string());
}

fn set_last(tensors: &mut Tensors, name: &str, value: f32) {
    *tensors.get_mut(name).unwrap().values.last_mut().unwrap() = value;
}

#[track_caller]
fn assert_refused(project: &Project, line: &str, words: &[&str]) {
    let output = project.exits(line, 2);
    assert!(words.iter().all(|word| output.stderr.contains(word)), "{line}: {words:?} in: {}", output.stderr);
    assert!(output.stdout.is_empty() && !project.path("merged").exists(), "{line}");
}

#[track_caller]
fn assert_model_refused(project: &Project, words: &[&str]) {
    for line in ["run --model m", "eval --model m", "generate hello --model m", "export m --out merged"] {
        assert_refused(project, line, words);
    }
    assert_refused(project, "export a --out merged", words);
}

#[track_caller]
fn assert_adapter_refused(project: &Project, words: &[&str]) {
    let lines =
        ["run --model m --set adapter=a", "eval --adapter a", "generate hi --adapter a", "export a --out merged"];
    lines.iter().for_each(|line| assert_refused(project, line, words));
}

#[test]
fn a_weight_that_is_not_finite() {
    for (name, dtype, value) in [
        ("model.layers.1.mlp.down_proj.weight", Dtype::Bf16, f32::NAN),
        ("model.embed_tokens.weight", Dtype::F16, f32::INFINITY),
        ("model.norm.weight", Dtype::F32, f32::NEG_INFINITY),
    ] {
        let project = project();
        tensors::edit(&project.path(MODEL), dtype, |tensors| set_last(tensors, name, value));
        let words = [name, "NaN or infinity", "model.safetensors"];
        assert_model_refused(&project, &words);
        assert_refused(&project, "run --out full --model m --set use_peft=false", &words);
        assert_refused(&project, "generate hello --model m --set load_in_4bit=true", &words);
    }
}

#[test]
fn the_largest_finite_weights_load() {
    for (dtype, value) in [(Dtype::F16, -65504.0), (Dtype::Bf16, 3.38e38), (Dtype::F32, 3.38e38)] {
        let project = project();
        tensors::edit(&project.path(MODEL), dtype, |tensors| set_last(tensors, "model.norm.weight", value));
        project.succeeds("export a");
    }
}

#[test]
fn an_adapter_that_is_not_finite() {
    for value in [f32::NAN, f32::INFINITY] {
        let project = project();
        tensors::edit(&project.path(ADAPTER), Dtype::F32, |tensors| set_last(tensors, LORA_B, value));
        assert_adapter_refused(&project, &[LORA_B, "NaN or infinity"]);
    }
    let project = project();
    set(&project, "a/adapter_config.json", "lora_alpha", json!(1e39));
    assert_adapter_refused(&project, &["lora_alpha", "not finite"]);
}

#[test]
fn an_update_that_overflows_is_not_exported() {
    let project = project();
    set(&project, "a/adapter_config.json", "lora_alpha", json!(1e10));
    tensors::edit(&project.path(ADAPTER), Dtype::F32, |tensors| set_last(tensors, LORA_B, 1e38));
    assert_refused(&project, "export a --out merged", &["model.layers.1.mlp.up_proj.weight", "overflow"]);
}

#[test]
fn a_checkpoint_that_is_not_finite() {
    let project = project();
    project.succeeds("run --out lora --model m --steps 1");
    let path = project.path("lora/checkpoints/step-1/adapter/adapter_model.safetensors");
    tensors::edit(&path, Dtype::F32, |tensors| set_last(tensors, LORA_B, f32::NAN));
    assert_refused(&project, "export lora/checkpoints/step-1", &[LORA_B]);
    assert_refused(&project, "eval --adapter lora/checkpoints/step-1", &[LORA_B]);

    project.succeeds("run --out full --model m --steps 1 --set use_peft=false");
    let path = project.path("full/checkpoints/step-1/model/model.safetensors");
    tensors::edit(&path, Dtype::F32, |tensors| set_last(tensors, "model.norm.weight", f32::NAN));
    assert_refused(&project, "export full/checkpoints/step-1", &["model.norm.weight"]);
}

#[test]
fn a_config_with_other_layers_than_the_weights() {
    for (layers, tensor) in [(1, "model.layers.1."), (3, "model.layers.2.")] {
        let project = project();
        set(&project, "m/config.json", "num_hidden_layers", json!(layers));
        assert_model_refused(&project, &[tensor]);
    }
}

#[test]
fn a_tensor_that_the_config_would_leave_out() {
    let with = |name: &str, shape: &[usize]| {
        let project = project();
        let tensor = Tensor { shape: shape.to_vec(), values: vec![0.5; shape.iter().product()] };
        tensors::edit(&project.path(MODEL), Dtype::F32, |tensors| drop(tensors.insert(name.into(), tensor)));
        project
    };
    for (name, shape) in [
        ("model.layers.0.self_attn.q_proj.bias", &[64][..]),
        ("model.layers.1.self_attn.q_norm.weight", &[16]),
        ("lm_head.weight", &[320, 64]),
    ] {
        assert_model_refused(&with(name, shape), &[name, "config.json"]);
    }

    // Neither a buffer that is computed again, nor a copy of the embeddings, changes the model.
    let project = with("model.layers.0.self_attn.rotary_emb.inv_freq", &[8]);
    tensors::edit(&project.path(MODEL), Dtype::F32, |tensors| {
        tensors.insert("lm_head.weight".into(), tensors["model.embed_tokens.weight"].clone());
    });
    let reply = |flags: &str| project.succeeds(&format!("generate hello --greedy {flags}")).stdout;
    assert_eq!(reply("--model m"), reply(""));
}

#[test]
fn an_adapter_with_a_tensor_of_no_layer_or_without_one() {
    let stray = LORA_B.replace("layers.1", "layers.7");
    let project = project();
    tensors::edit(&project.path(ADAPTER), Dtype::F32, |tensors| {
        tensors.insert(stray.clone(), tensors[LORA_B].clone());
    });
    assert_adapter_refused(&project, &[&stray]);
    tensors::edit(&project.path(ADAPTER), Dtype::F32, |tensors| drop(tensors.remove(LORA_B)));
    assert_adapter_refused(&project, &[LORA_B]);
}
