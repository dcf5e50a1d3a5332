//! A small checkpoint of each family against transformers and PEFT, past its window and its original context.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;

use rollout_emulator::Emulator;
use rollout_policy::{Architecture, GpuOptions, Policy, Precision, Projection};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::generation::{GREEDY, options, serve};
use crate::published::read_config;
use crate::support::*;
use crate::trees::{random_tree, same_however_cut};

const FAMILIES: [&str; 12] = [
    "llama3",
    "mistral",
    "qwen2",
    "qwen3",
    "qwen2.5-vl",
    "granite",
    "granite4",
    "smollm3",
    "olmo2",
    "gemma3",
    "gemma3-multimodal",
    "qwen3.5",
];

pub fn case(family: &str) -> Case {
    read_json(&fixture(&format!("families/{family}/expected.json")))
}

fn emulated(case: &Case, precision: Precision) -> Policy {
    let gpu = GpuOptions { driver: Arc::<Emulator>::default(), memory_share: 0.9, graph: true };
    case.adapted(case.fresh_policy_on(Some(gpu), precision, 1))
}

fn errors(case: &Case, mut policy: Policy) -> Errors {
    let gaps = gaps(&case.accumulate(&mut policy, &case.batch, 1.0), &case.expected_log_probs());
    let ours = policy.gradients().unwrap();
    let theirs = read_tensors(&fixture(&case.model).join("gradients.safetensors"));
    let whole = |tensors: &Tensors| Vec::from_iter(tensors.values().flatten().copied());
    let errors = Errors {
        mean_log_prob: gaps.iter().sum::<f64>() / gaps.len() as f64,
        worst_log_prob: worst(gaps),
        whole_gradient: relative_error(&whole(&ours), &whole(&theirs)),
        worst_gradient: worst_relative_error(&ours, &theirs),
    };
    println!("{}, {}: {errors:?}", case.model, policy.describe());
    errors
}

/// The CPU's kernels, and the references that a GPU runs in f32.
fn f32_policies(case: &Case) -> [Policy; 2] {
    [case.policy(Precision::F32, 2), emulated(case, Precision::F32)]
}

#[test]
fn log_probs_and_gradients_match_in_f32() {
    for case in FAMILIES.map(case) {
        for policy in f32_policies(&case) {
            let errors = errors(&case, policy);
            assert!(errors.worst_log_prob < 1e-3 && errors.worst_gradient < 1e-3, "{}", case.model);
        }
    }
}

#[test]
fn all_linear_is_what_peft_picks() {
    for case in FAMILIES.map(case) {
        let ours = Architecture::read(&model_files(&case.model)).unwrap().projections();
        let ours = BTreeSet::from_iter(ours.into_iter().map(Projection::name));
        assert_eq!(ours, case.targets.iter().map(String::as_str).collect(), "{}", case.model);
    }
}

/// Sharing, the cut into micro-batches, checkpointing and the number of threads change no log-prob's bits.
#[test]
fn a_cut_tree_has_the_gradient_of_its_sequences() {
    for (seed, case) in (0..).zip(FAMILIES.map(case)) {
        same_however_cut(&case, seed, &within_vocabulary(random_tree(seed)));
    }
}

/// These models have 48 tokens.
pub fn within_vocabulary(mut rows: Vec<Row>) -> Vec<Row> {
    rows.iter_mut().flat_map(|row| &mut row.tokens).for_each(|token| *token %= 48);
    rows
}

#[test]
fn greedy_tokens_match_through_the_cache() {
    for case in FAMILIES.map(case) {
        let requests = Vec::from_iter(case.greedy.iter().map(|greedy| (&greedy.prompt[..], greedy.tokens.len())));
        for policy in f32_policies(&case) {
            let (completions, _) = serve(policy.generator(options(GREEDY)).unwrap(), &requests);
            for (ours, theirs) in completions.iter().zip(&case.greedy) {
                assert_eq!(ours.tokens, theirs.tokens, "{}", case.model);
            }
        }
    }
}

/// Twice, since two roundings of so few values differ by chance. A wrong window or bias costs far more.
#[test]
fn the_gpus_kernels_are_within_twice_the_error_of_pytorchs_bf16() {
    for case in FAMILIES.map(case) {
        let mut policy = emulated(&case, Precision::Bf16);
        // The one about attn_factor, and none about a kernel.
        assert_eq!(policy.take_warnings().len(), usize::from(case.model.ends_with("qwen3")));
        let ours = errors(&case, policy);
        let theirs = &case.bf16_errors;
        assert!(ours.mean_log_prob < 2.0 * theirs.mean_log_prob, "{theirs:?}");
        assert!(ours.whole_gradient < 2.0 * theirs.whole_gradient, "{theirs:?}");
    }
}

/// Those that `config.json` leaves out would be refused.
fn remove_biases(path: &std::path::Path, block: &str) {
    let stored = fs::read(path).unwrap();
    let mut tensors = safetensors::SafeTensors::deserialize(&stored).unwrap().tensors();
    tensors.retain(|(name, _)| !(name.contains(block) && name.ends_with(".bias")));
    safetensors::serialize_to_file(tensors, None, path).unwrap();
}

/// Or the comparisons above would say nothing about them.
#[test]
fn each_familys_own_settings_change_its_log_probs() {
    let plain_rope = |theta: f32| json!({"rope_parameters": {"rope_theta": theta}});
    for (family, changes) in [
        ("llama3", plain_rope(500.0)),
        ("llama3", json!({"attention_bias": false})),
        ("llama3", json!({"mlp_bias": false})),
        ("mistral", plain_rope(1e3)),
        ("mistral", json!({"sliding_window": 22})),
        ("qwen2", json!({"sliding_window": 39})),
        ("qwen3", plain_rope(1e3)),
        ("qwen3", json!({"layer_types": ["sliding_attention", "sliding_attention"]})),
        ("granite", json!({"embedding_multiplier": 4.5})),
        ("granite", json!({"attention_multiplier": 0.25})),
        ("granite", json!({"residual_multiplier": 0.5})),
        ("granite", json!({"logits_scaling": 1.6})),
        ("granite", json!({"rms_norm_eps": 0.016})),
        ("granite4", json!({"position_embedding_type": "nope"})),
        ("smollm3", json!({"no_rope_layers": [1, 1]})),
        ("smollm3", json!({"sliding_window": 31})),
        ("gemma3", json!({"query_pre_attn_scalar": 24})),
        ("gemma3", json!({"sliding_window": 20})),
        ("gemma3", json!({"rope_parameters": null})),
    ] {
        let mut case = case(family);
        let copy = copy_of(&case.model);
        edit_json(&copy.path().join("config.json"), &changes);
        for (setting, block) in [("attention_bias", ".self_attn."), ("mlp_bias", ".mlp.")] {
            if changes[setting] == false {
                remove_biases(&copy.path().join("model.safetensors"), block);
            }
        }
        case.model = copy.path().to_str().unwrap().into();
        let gaps = gaps(&case.log_probs(&case.policy(Precision::F32, 1)), &case.expected_log_probs());
        assert!(worst(gaps) > 1e-2, "{family}: {changes}");
    }
}

#[test]
fn a_text_tower_is_read_from_a_flat_config_too() {
    let nested = fixture("families/qwen2.5-vl");
    let config: Value = serde_json::from_slice(&fs::read(nested.join("config.json")).unwrap()).unwrap();
    let mut flat = config["text_config"].clone();
    flat["model_type"] = config["model_type"].clone();
    flat["rope_theta"] = flat["rope_parameters"].take()["rope_theta"].clone();
    flat["rope_scaling"] = json!({"type": "mrope", "mrope_section": [2, 3, 3]});
    let nested = Architecture::read(&locate(&nested)).unwrap();
    assert_eq!(format!("{:?}", read_config(&flat)), format!("{nested:?}"));

    let mut tied = config;
    tied["text_config"]["tie_word_embeddings"] = true.into();
    assert!(read_config(&tied).tied_head && !nested.tied_head);
}

#[test]
fn scaled_frequencies_equal_transformers() {
    #[derive(Deserialize)]
    struct Rope {
        config: Value,
        frequencies: Vec<f32>,
        scale: f32,
    }
    let ropes: Vec<Rope> = read_json(&fixture("families/rope.json"));
    assert!(!ropes.is_empty());
    for Rope { mut config, frequencies, scale } in ropes {
        for size in ["vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"] {
            config[size] = 8.into();
        }
        let ours = read_config(&config);
        let gaps = gaps(&ours.ropes[0].frequencies, &frequencies);
        let error = worst(gaps.iter().zip(frequencies).map(|(gap, frequency)| gap / f64::from(frequency)));
        assert!(
            error < 1e-6 && (ours.ropes[0].scale - scale).abs() < 1e-6,
            "{config}: {error}, {}",
            ours.ropes[0].scale
        );
    }
}
