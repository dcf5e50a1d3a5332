//! Full fine-tuning, checkpointing, dropout, the reference policy and merging.

use std::sync::Arc;

use rollout_emulator::Emulator;
use rollout_policy::{
    AdamSettings, AdamW, Architecture, BaseModel, Checkpointing, GpuOptions, Method, Policy, PolicyOptions, Precision,
    SavedAdapter,
};
use serde_json::json;
use tempfile::TempDir;

use crate::gpu::policy_on;
use crate::gradients::sketch;
use crate::support::*;

const FULL_CASES: [&str; 10] =
    ["tiny", "ragged", "qwen3", "qwen2", "llama3", "granite4", "smollm3", "olmo2", "gemma3", "qwen3.5"];

pub fn case_of(name: &str) -> Case {
    if ["tiny", "ragged", "subset", "qwen3"].contains(&name) { Case::named(name) } else { crate::families::case(name) }
}

fn in_full(case: &Case) -> Policy {
    case.load(&PolicyOptions::new(Method::Full, Precision::F32))
}

fn train(case: &Case, policy: &mut Policy, steps: usize) {
    let settings =
        AdamSettings { beta1: 0.9, beta2: 0.999, epsilon: 1e-3, weight_decay: 0.5, max_grad_norm: 1.0, in_8bit: false };
    let mut optimiser = AdamW::new(policy, settings).unwrap();
    for _ in 0..steps {
        case.accumulate(policy, &case.batch, 1.0);
        assert!(optimiser.step(policy, 1e-2, 1.0).unwrap().applied);
    }
}

/// Against one kind of sketch that `make_full.py` wrote.
fn error_against_transformers(name: &str, kind: &str, ours: Tensors) -> f64 {
    let ours = ours.iter().map(|(name, values)| (format!("{kind} {name}"), sketch(name, values))).collect();
    let theirs = expected_tensors(&format!("full-{name}")).into_iter().filter(|(name, _)| name.starts_with(kind));
    let error = worst_relative_error(&ours, &theirs.collect());
    println!("{name}, {kind}: {error:e}");
    error
}

fn log_probs_of(folder: &std::path::Path, case: &Case) -> Vec<f32> {
    let case = Case { model: folder.to_str().unwrap().into(), ..case.clone() };
    case.log_probs(&case.load(&PolicyOptions::new(Method::Frozen, Precision::F32)))
}

#[test]
fn every_weight_gets_the_gradient_and_the_updates_of_transformers() {
    for name in FULL_CASES {
        let case = case_of(name);
        let mut policy = in_full(&case);
        case.batch.chunks(3).for_each(|rows| drop(case.accumulate(&mut policy, rows, 1.0)));
        assert!(error_against_transformers(name, "gradient", policy.gradients().unwrap()) < 1e-3);

        let mut policy = in_full(&case);
        let start = policy.parameters().unwrap();
        train(&case, &mut policy, 3);
        let mut change = policy.parameters().unwrap();
        change.values_mut().flatten().zip(start.values().flatten()).for_each(|(now, then)| *now -= then);
        assert!(error_against_transformers(name, "change", change) < 1e-3);
    }
}

#[test]
fn the_gpu_kernels_give_every_weight_its_gradient() {
    let gpu = GpuOptions { driver: Arc::<Emulator>::default(), memory_share: 0.9, graph: true };
    for name in ["qwen3", "qwen2"] {
        let case = case_of(name);
        let mut policy =
            case.load(&PolicyOptions { gpu: Some(gpu.clone()), ..PolicyOptions::new(Method::Full, Precision::Bf16) });
        case.accumulate(&mut policy, &case.batch, 1.0);
        // The bound of bf16's rounding. A wrong or missing term gives about 1.
        assert!(error_against_transformers(name, "gradient", policy.gradients().unwrap()) < 0.1);
    }
}

#[test]
fn a_4_bit_checkpoint_is_exported_with_its_values() {
    let case = Case::named("nf4-double");
    let folder = TempDir::new().unwrap();
    let files = model_files(&case.model);
    let base = BaseModel { files: &files, weights: &files.weights(&|_, _| ()).unwrap() };
    base.merge(None, None, Precision::F32, folder.path()).unwrap();
    assert!(!Architecture::read(&locate(folder.path())).unwrap().stored_in_4bit);
    assert!(worst(gaps(&log_probs_of(folder.path(), &case), &log_probs_of(&fixture(&case.model), &case))) < 1e-4);
}

#[test]
fn a_saved_model_is_the_trained_one() {
    for name in FULL_CASES.into_iter().chain(["qwen2.5-vl"]) {
        let case = case_of(name);
        let folder = TempDir::new().unwrap();
        let mut policy = in_full(&case);
        let files = model_files(&case.model);
        train(&case, &mut policy, 1);
        policy
            .save_model(&BaseModel { files: &files, weights: &files.weights(&|_, _| ()).unwrap() }, folder.path())
            .unwrap();
        assert_eq!(log_probs_of(folder.path(), &case), case.log_probs(&policy), "{name}");
    }
}

#[test]
fn merged_weights_give_what_peft_gives_with_the_adapter() {
    for (name, adapter) in [("subset", "peft-adapter"), ("qwen3", "peft-adapter-qwen3")] {
        let case = Case::named(name);
        let adapter = SavedAdapter::open(&fixture(adapter)).unwrap();
        let files = model_files(&case.model);
        let merged = |quantised_in| {
            let folder = TempDir::new().unwrap();
            let base = BaseModel { files: &files, weights: &files.weights(&|_, _| ()).unwrap() };
            base.merge(Some(&adapter), quantised_in, Precision::F32, folder.path()).unwrap();
            log_probs_of(folder.path(), &case)
        };
        assert!(worst(gaps(&merged(None), &case.expected_log_probs())) < 1e-3, "{name}");
        let quantised = case.adapted(case.load(&PolicyOptions { in_4bit: true, ..case.options(Precision::F32) }));
        assert!(worst(gaps(&merged(Some(Precision::F32)), &case.log_probs(&quantised))) < 1e-3, "{name}");
    }
}

#[test]
fn checkpointing_changes_no_bit() {
    let case = Case::named("qwen3");
    for (method, lora_dropout) in [(case.options(Precision::Bf16).method, 0.3), (Method::Full, 0.0)] {
        let gradients = |checkpointing| {
            let options = PolicyOptions::new(method.clone(), Precision::Bf16);
            let policy = case.load(&PolicyOptions { checkpointing, lora_dropout, ..options });
            let mut policy = if method.lora().is_some() { case.adapted(policy) } else { policy };
            (case.accumulate(&mut policy, &case.batch, 1.0), policy.gradients().unwrap())
        };
        assert!(gradients(Checkpointing::On) == gradients(Checkpointing::Off));
    }
}

#[test]
fn the_reference_is_the_policy_as_it_was_frozen() {
    let case = Case::named("tiny");
    let on_gpu = |precision| policy_on(&Arc::default(), &case, precision, false);
    let on_cpu = [case.fresh_policy(Precision::F32, 1), case.policy(Precision::F32, 1), in_full(&case)];
    let gpu = Some(GpuOptions { driver: Arc::new(Emulator::default()), memory_share: 0.9, graph: false });
    let in_full_on_gpu = case.load(&PolicyOptions { gpu, ..PolicyOptions::new(Method::Full, Precision::F32) });
    for mut policy in on_cpu.into_iter().chain([on_gpu(Precision::F32), on_gpu(Precision::Bf16), in_full_on_gpu]) {
        policy.freeze_reference().unwrap();
        let start = case.log_probs(&policy);
        train(&case, &mut policy, 2);
        assert!(worst(gaps(&case.log_probs(&policy), &start)) > 0.01);
        assert_eq!(
            policy.reference_log_probs(&sequences(&case.batch), uncut(case.temperature)).unwrap().concat(),
            start
        );
    }
}

/// The loss is moved along its gradient, with the masks held still.
#[test]
fn dropout_has_the_gradient_of_its_own_forward_pass_and_spares_the_reference() {
    let case = Case::named("subset");
    let mut policy = case.adapted(case.load(&PolicyOptions { lora_dropout: 0.4, ..case.options(Precision::F32) }));
    policy.freeze_reference().unwrap();
    let undropped = policy.reference_log_probs(&sequences(&case.batch), uncut(case.temperature)).unwrap().concat();
    assert!(worst(gaps(&undropped, &case.expected_log_probs())) < 1e-3);
    let first = case.log_probs(&policy);
    policy.set_dropout_key(1);
    assert!(worst(gaps(&first, &undropped)) > 0.1 && worst(gaps(&first, &case.log_probs(&policy))) > 0.1);

    let loss = |log_probs: Vec<f32>| -> f64 {
        log_probs.iter().zip(case.batch.iter().flat_map(|row| &row.d_loss)).map(|(a, b)| f64::from(a * b)).sum()
    };
    let before = loss(case.accumulate(&mut policy, &case.batch, 1.0));
    // With so large an epsilon, AdamW's first step is the gradient times the rate over epsilon.
    let settings =
        AdamSettings { beta1: 0.0, beta2: 0.0, epsilon: 1e6, weight_decay: 0.0, max_grad_norm: 0.0, in_8bit: false };
    let norm = AdamW::new(&policy, settings).unwrap().step(&mut policy, 2.0, 1.0).unwrap().grad_norm;
    let fall = before - loss(case.log_probs(&policy));
    let predicted = 2e-6 * norm * norm;
    assert!((fall / predicted - 1.0).abs() < 0.01, "{fall} against {predicted}");
}

#[test]
fn an_adapter_that_is_no_plain_lora_is_refused_by_name() {
    for (key, value) in [
        ("use_dora", json!(true)),
        ("modules_to_save", json!(["lm_head"])),
        ("rank_pattern", json!({"q_proj": 2})),
        ("bias", json!("all")),
        ("peft_type", json!("IA3")),
        ("init_lora_weights", json!("pissa")),
    ] {
        let folder = copy_of("peft-adapter");
        edit_json(&folder.path().join("adapter_config.json"), &json!({key: value}));
        assert_refused(SavedAdapter::open(folder.path()), &[key]);
    }
    let folder = copy_of("peft-adapter");
    edit_json(&folder.path().join("adapter_config.json"), &json!({"use_rslora": true}));
    assert_eq!(SavedAdapter::open(folder.path()).unwrap().lora.alpha, 5.0 * 5f32.sqrt());
}
