use std::fs;
use std::path::Path;

use rollout_policy::{Architecture, Lora, ModelFiles, Policy, PolicyOptions, Precision, Projection, Result};
use serde_json::{Value, json};

use crate::support::*;

fn read_with(changes: Value) -> Result<Architecture> {
    read_edited("tiny-llama", changes)
}

fn read_edited(model: &str, changes: Value) -> Result<Architecture> {
    let copy = copy_of(model);
    edit_json(&copy.path().join("config.json"), &changes);
    Architecture::read(&locate(copy.path()))
}

fn load(folder: &Path) -> Result<Policy> {
    let files = locate(folder);
    let lora = Lora { rank: 2, alpha: 2.0, targets: Projection::ALL.to_vec() };
    let options = PolicyOptions::new(rollout_policy::Method::Lora(lora), Precision::Bf16);
    Policy::load(Architecture::read(&files)?, &files.weights(&|_, _| ())?, &options)
}

#[test]
fn both_ways_to_write_rope_theta_are_read() {
    let four = json!({"rope_parameters": null, "rope_scaling": null, "rope_theta": 256, "head_dim": null});
    let five = json!({"rope_parameters": {"rope_type": "default", "rope_theta": 256.0}});
    for config in [four, five] {
        assert_eq!(
            read_with(config).unwrap().ropes[0].frequencies,
            Vec::from_iter((0..8).map(|pair| 0.5f32.powi(pair)))
        );
    }
}

#[test]
fn what_we_do_not_implement_is_refused_by_name() {
    for (changes, name) in [
        (json!({"model_type": "gpt2"}), "gpt2"),
        (json!({"architectures": ["LlamaForSequenceClassification"]}), "LlamaForSequenceClassification"),
        (json!({"hidden_act": "gelu"}), "hidden_act"),
        (json!({"model_type": "mistral", "architectures": null, "attention_bias": true}), "attention_bias"),
        (json!({"model_type": "qwen2", "architectures": null, "attention_bias": false}), "attention_bias"),
        (json!({"is_causal": false}), "is_causal"),
        (json!({"dual_chunk_attention_config": {"chunk_size": 8}}), "dual_chunk_attention_config"),
        (json!({"attention_dropout": 0.1}), "attention_dropout"),
        (json!({"sliding_window": 128}), "sliding_window"),
        (json!({"rope_scaling": {"type": "dynamic", "factor": 2.0}}), "rope_scaling.type to \"dynamic\""),
        (json!({"rope_parameters": {"rope_type": "longrope"}}), "longrope"),
        (json!({"rope_scaling": {"type": "mrope"}}), "mrope"),
        (json!({"rope_scaling": {"type": "linear", "factor": 2.0, "beta_fast": 8}}), "rope_scaling.beta_fast"),
        (json!({"rope_parameters": {"full_attention": {"rope_theta": 5.0}}}), "rope_parameters.full_attention"),
        (json!({"rope_parameters": {"partial_rotary_factor": 0.5}}), "partial_rotary_factor"),
        (json!({"partial_rotary_factor": 0.5}), "partial_rotary_factor"),
        (json!({"rope_interleaved": true}), "rope_interleaved"),
        (json!({"quantization_config": {"quant_method": "gptq", "bits": 4}}), "gptq"),
        (json!({"quantization_config": {"quant_method": "bitsandbytes", "load_in_8bit": true}}), "load_in_8bit"),
        (json!({"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": true}}), "fp4"),
    ] {
        assert_refused(read_with(changes), &[name, "Choose"]);
    }
}

#[test]
fn what_we_do_not_implement_of_qwen3_is_refused_by_name() {
    for (changes, name) in [
        (json!({"model_type": "qwen3_moe", "architectures": ["Qwen3MoeForCausalLM"]}), "qwen3_moe"),
        (json!({"architectures": ["Qwen3ForSequenceClassification"]}), "Qwen3ForSequenceClassification"),
        (json!({"mlp_bias": true}), "mlp_bias"),
        (json!({"layer_types": ["full_attention", "linear_attention"]}), "linear_attention"),
    ] {
        assert_refused(read_edited("tiny-qwen3", changes), &[name, "Choose"]);
    }
}

#[test]
fn experts_mamba_and_images_are_refused_by_name() {
    let qwen3_5_moe = json!({"model_type": "qwen3_5_moe", "text_config": {"num_experts": 256}});
    for (family, changes, words) in [
        ("qwen3.5", qwen3_5_moe, ["qwen3_5_moe", "mixture of experts"]),
        ("qwen3.5", json!({"model_type": "qwen3_vl"}), ["qwen3_vl", "reads images"]),
        ("granite4", json!({"num_local_experts": 64}), ["num_local_experts", "mixture of experts"]),
        ("granite4", json!({"layer_types": ["attention", "mamba"]}), ["layer_types", "Mamba"]),
        ("granite4", json!({"layer_types": null}), ["layer_types", "Mamba"]),
        ("gemma3", json!({"final_logit_softcapping": 30.0}), ["final_logit_softcapping", "Choose"]),
        ("gemma3", json!({"hidden_activation": "gelu"}), ["hidden_activation", "Choose"]),
        ("gemma3", json!({"use_bidirectional_attention": true}), ["use_bidirectional_attention", "Choose"]),
    ] {
        assert_refused(read_edited(&format!("families/{family}"), changes), &words);
    }
}

#[test]
fn qwen3_is_read_as_transformers_4_writes_it_with_a_window_that_is_off() {
    let four = json!({
        "rope_parameters": null, "rope_scaling": null, "rope_theta": 1_000_000, "layer_types": null,
        "sliding_window": 4096, "use_sliding_window": false, "max_window_layers": 1,
    });
    let read = |changes| format!("{:?}", read_edited("tiny-qwen3", changes).unwrap());
    assert_eq!(read(four), read(json!({})));
}

#[test]
fn each_family_has_its_own_defaults() {
    let defaults = |changes: Value| {
        let copy = copy_of("tiny-qwen3");
        let path = copy.path().join("config.json");
        let sizes = json!({
            "vocab_size": 8, "hidden_size": 256, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 64,
        });
        fs::write(&path, sizes.to_string()).unwrap();
        edit_json(&path, &changes);
        let read = Architecture::read(&locate(copy.path())).unwrap();
        (read.kv_heads, read.head_dim, read.max_positions, read.qk_norm.is_some())
    };
    assert_eq!(defaults(json!({"model_type": "llama"})), (64, 4, 2048, false));
    assert_eq!(defaults(json!({"model_type": "mistral"})), (8, 4, 131_072, false));
    assert_eq!(defaults(json!({"model_type": "qwen2"})), (32, 4, 32_768, false));
    assert_eq!(defaults(json!({"model_type": "qwen2_5_vl"})), (8, 4, 32_768, false));
    assert_eq!(defaults(json!({"model_type": "qwen3"})), (32, 128, 32_768, true));
    assert_eq!(defaults(json!({"model_type": "qwen3", "num_key_value_heads": null})), (64, 128, 32_768, true));
}

#[test]
fn impossible_sizes_are_refused_by_name() {
    for (key, value) in
        [("num_attention_heads", 0), ("num_key_value_heads", 3), ("head_dim", 7), ("head_dim", 1u64 << 40)]
    {
        assert_refused(read_with(json!({key: value})), &["config.json", key]);
    }
}

#[test]
fn settings_that_contradict_each_other_are_refused_by_name() {
    let llama3 = json!({"rope_type": "llama3", "factor": 8, "low_freq_factor": 4, "high_freq_factor": 1});
    for (changes, problem) in [
        (json!({"layer_types": ["full_attention", "sliding_attention"]}), "no sliding_window is in use"),
        (json!({"layer_types": ["full_attention"]}), "layer_types has 1 entries for 2 layers"),
        (json!({"use_sliding_window": true, "sliding_window": 0}), "sliding_window must be above 0"),
        (json!({"rope_scaling": {"rope_type": "linear"}}), "rope_scaling.factor is missing"),
        (json!({"rope_scaling": {"rope_type": "yarn", "factor": "4"}}), "rope_scaling.factor cannot be read"),
        (json!({"rope_scaling": llama3}), "high_freq_factor"),
    ] {
        assert_refused(read_edited("tiny-qwen3", changes), &["config.json", problem]);
    }
}

#[test]
fn each_family_says_in_its_own_way_which_layers_have_a_window() {
    let mixed = json!(["sliding_attention", "full_attention"]);
    for (family, changes, windows) in [
        ("mistral", json!({}), [Some(21); 2]),
        ("mistral", json!({"sliding_window": null}), [None; 2]),
        ("mistral", json!({"layer_types": mixed}), [Some(21), None]),
        ("qwen2", json!({"layer_types": mixed}), [Some(40), None]),
        ("qwen2", json!({"layer_types": null}), [None, Some(40)]),
        ("qwen2", json!({"layer_types": null, "max_window_layers": 0}), [Some(40); 2]),
        ("qwen2", json!({"layer_types": null, "use_sliding_window": false}), [None; 2]),
    ] {
        assert_eq!(
            windows_of(&read_edited(&format!("families/{family}"), changes.clone()).unwrap()),
            windows,
            "{changes}"
        );
    }
    let by_default = read_with(json!({"model_type": "mistral", "architectures": null}));
    assert_eq!(windows_of(&by_default.unwrap()), [Some(4096); 2]);
}

#[test]
fn a_path_that_is_no_model_says_what_to_give() {
    let locate = |name: &str| ModelFiles::locate(fixture(name).to_str().unwrap());
    assert_refused(locate("absent"), &["absent", "no such folder", "OWNER/NAME"]);
    assert_refused(locate("expected"), &["no config.json", "save_pretrained"]);
    assert_refused(locate("tiny-llama/model.safetensors"), &["is a file", "folder"]);
}

#[test]
fn missing_or_damaged_weights_are_named() {
    let copy = copy_of("tiny-llama");
    let weights = copy.path().join("model.safetensors");
    fs::write(&weights, &fs::read(&weights).unwrap()[..100_000]).unwrap();
    assert_refused(load(copy.path()), &["model.safetensors"]);
    fs::rename(&weights, copy.path().join("pytorch_model.bin")).unwrap();
    assert_refused(load(copy.path()), &["no model.safetensors", "save_pretrained"]);

    let copy = copy_of("ragged-llama");
    fs::remove_file(copy.path().join("model-00002-of-00002.safetensors")).unwrap();
    assert_refused(load(copy.path()), &["model-00002-of-00002.safetensors is missing"]);
    edit_json(&copy.path().join("model.safetensors.index.json"), &json!({"weight_map": {"a": "../a.safetensors"}}));
    assert_refused(load(copy.path()), &["not a plain file name"]);
}

#[test]
fn weights_that_disagree_with_the_config_are_named() {
    for (changes, tensor) in [
        (json!({"intermediate_size": 64}), "mlp"),
        (json!({"num_hidden_layers": 3}), "layers.2"),
        (json!({"tie_word_embeddings": false}), "lm_head"),
        (json!({"model_type": "qwen3", "architectures": null}), "q_norm"),
    ] {
        let copy = copy_of("tiny-llama");
        edit_json(&copy.path().join("config.json"), &changes);
        assert_refused(load(copy.path()), &[tensor]);
    }
}
