//! A 4-bit base against transformers, PEFT and bitsandbytes. `tests/oracles/make_nf4.py` made the expected values.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rollout_emulator::Emulator;
use rollout_policy::{Architecture, GpuOptions, Policy, PolicyOptions, Precision, Result};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::json;

use crate::generation::{PLAIN, options, serve};
use crate::gradients::errors_of;
use crate::support::*;

const CASES: [&str; 4] = ["nf4-llama", "nf4-qwen3", "nf4-double", "nf4-dynamic"];

fn load(case: &Case, folder: &Path, gpu: Option<GpuOptions>, precision: Precision) -> Result<Policy> {
    let files = locate(folder);
    // A checkpoint in 4 bits needs no asking.
    let in_4bit = !case.model.starts_with("nf4-");
    let options = PolicyOptions { gpu, threads: 2, in_4bit, ..case.options(precision) };
    Policy::load(Architecture::read(&files)?, &files.weights(&|_, _| ())?, &options)
}

fn policy(name: &str, gpu: Option<GpuOptions>, precision: Precision) -> Policy {
    let case = Case::named(name);
    case.adapted(load(&case, copy_of(&case.model).path(), gpu, precision).unwrap())
}

fn emulated(emulator: &Arc<Emulator>, graph: bool) -> Option<GpuOptions> {
    Some(GpuOptions { driver: emulator.clone(), memory_share: 0.9, graph })
}

#[test]
fn in_f32_the_cpu_and_the_reference_match_peft() {
    for name in CASES {
        for gpu in [None, emulated(&Arc::default(), false)] {
            let errors = errors_of(name, policy(name, gpu, Precision::F32));
            assert!(errors.worst_log_prob < 1e-3 && errors.worst_gradient < 1e-3);
        }
    }
}

#[test]
fn in_bf16_the_cpu_and_the_gpu_are_as_close_to_f32_as_pytorch() {
    // The Llama is stored in f32, and so gets other codes in bf16, which would drown the kernels' errors.
    for name in &CASES[1..] {
        for gpu in [None, emulated(&Arc::default(), false)] {
            let mut policy = policy(name, gpu, Precision::Bf16);
            assert_eq!(policy.take_warnings(), [""; 0]);
            let ours = errors_of(name, policy);
            let theirs = Case::named(name).bf16_errors;
            assert!(
                ours.mean_log_prob < theirs.mean_log_prob && ours.whole_gradient < theirs.whole_gradient,
                "{theirs:?}"
            );
        }
    }
}

#[test]
fn a_graph_samples_what_single_launches_do() {
    let case = Case::named("nf4-dynamic");
    let emulator = Arc::<Emulator>::default();
    let sample = |graph| {
        let policy = policy("nf4-dynamic", emulated(&emulator, graph), Precision::Bf16);
        serve(policy.generator(options(PLAIN)).unwrap(), &[(&case.batch[0].tokens[..9], 8); 3]).0
    };
    assert_eq!(sample(true), sample(false));
    // Two are those of the checks at the start.
    assert!(emulator.replays.load(Relaxed) > 2);
}

#[test]
fn a_checkpoint_that_is_not_whole_nf4_is_refused_by_name() {
    const WEIGHT: &str = "model.layers.0.mlp.up_proj.weight";
    const STATE: &str = ".quant_state.bitsandbytes__nf4";
    let case = Case::named("nf4-double");
    // Puts bytes under a new name below the weight's, in place of an old tensor.
    let with = |old: &str, new: &str, bytes: &[u8]| {
        let folder = copy_of(&case.model);
        let path = folder.path().join("model.safetensors");
        let stored = fs::read(&path).unwrap();
        let mut tensors = SafeTensors::deserialize(&stored).unwrap().tensors();
        tensors.retain(|(name, _)| *name != format!("{WEIGHT}{old}"));
        tensors.push((format!("{WEIGHT}{new}"), TensorView::new(Dtype::U8, vec![bytes.len()], bytes).unwrap()));
        safetensors::serialize_to_file(tensors, None, &path).unwrap();
        load(&case, folder.path(), None, Precision::F32)
    };
    let with_state = |state: serde_json::Value| with(STATE, STATE, state.to_string().as_bytes());
    assert_refused(with(STATE, ".quant_state.bitsandbytes__fp4", b"{}"), &[WEIGHT, "fp4"]);
    assert_refused(with_state(json!({"blocksize": 32, "shape": [320, 64]})), &[WEIGHT, "blocks of 32"]);
    assert_refused(with_state(json!({"blocksize": 64, "shape": [64, 320]})), &[WEIGHT, "[64, 320]"]);
    assert_refused(with_state(json!({"blocksize": 64, "shape": [320, 64], "nested_offset": 1})), &["nested_blocksize"]);
    assert_refused(with(STATE, STATE, b"{"), &[WEIGHT, "model.safetensors"]);
    assert_refused(with("", "", &[0; 7]), &[WEIGHT, "7 bytes"]);
    assert_refused(with(".absmax", ".absmax", &[0; 7]), &[WEIGHT, "absmax has 7 bytes"]);
    assert_refused(with(".nested_absmax", ".other", &[0]), &["no tensor", "nested_absmax"]);
}
