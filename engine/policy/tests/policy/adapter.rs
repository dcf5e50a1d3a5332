use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use candle_core::{DType, Device, Tensor};
use rollout_policy::{BaseModel, Precision};
use safetensors::SafeTensors;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

const WEIGHTS: &str = "adapter_model.safetensors";
const CONFIG: &str = "adapter_config.json";

/// Cases, with the folder that PEFT saved from each.
const SAVED: [(&str, &str); 2] = [("subset", "peft-adapter"), ("qwen3", "peft-adapter-qwen3")];

#[test]
fn a_folder_that_peft_saved_loads() {
    for (name, folder) in SAVED {
        let case = Case::named(name);
        let mut policy = case.fresh_policy(Precision::F32, 1);
        assert!(worst(gaps(&case.log_probs(&policy), &case.expected_log_probs())) > 0.1, "{name}");
        policy.load_adapter(&fixture(folder)).unwrap();
        assert!(worst(gaps(&case.log_probs(&policy), &case.expected_log_probs())) < 1e-3, "{name}");
    }
}

#[test]
fn our_folder_holds_what_peft_saves() {
    for (name, folder) in SAVED {
        assert_saves_as_peft(&Case::named(name), &fixture(folder));
    }
}

fn assert_saves_as_peft(case: &Case, theirs: &Path) {
    let ours = TempDir::new().unwrap();
    case.policy(Precision::Bf16, 1).save_adapter(ours.path(), &case.model).unwrap();

    let tensors = |folder: &Path| {
        let bytes = fs::read(folder.join(WEIGHTS)).unwrap();
        let file = SafeTensors::deserialize(&bytes).unwrap();
        BTreeMap::from_iter(
            file.iter().map(|(name, view)| (name.to_owned(), (view.shape().to_vec(), view.data().to_vec()))),
        )
    };
    assert!(tensors(ours.path()) == tensors(theirs));

    let ours: Value = read_json(&ours.path().join(CONFIG));
    let theirs: Value = read_json(&theirs.join(CONFIG));
    for key in ["peft_type", "task_type", "base_model_name_or_path", "r"] {
        assert_eq!(ours[key], theirs[key], "{key}");
    }
    assert_eq!(ours["lora_alpha"].as_f64(), theirs["lora_alpha"].as_f64());
    let targets =
        |config: &Value| serde_json::from_value::<BTreeSet<String>>(config["target_modules"].clone()).unwrap();
    assert_eq!(targets(&ours), targets(&theirs));
}

#[test]
fn a_new_adapter_changes_nothing_and_can_learn() {
    let case = Case::named("tiny");
    let mut policy = case.fresh_policy(Precision::F32, 1);
    case.accumulate(&mut policy, &case.batch, 1.0);
    let is_zero = |values: &[f32]| values.iter().all(|value| *value == 0.0);
    for ((name, weights), gradient) in policy.parameters().unwrap().iter().zip(policy.gradients().unwrap().values()) {
        assert_eq!(is_zero(weights), name.contains("lora_B"), "{name}");
        assert_eq!(is_zero(gradient), name.contains("lora_A"), "{name}");
    }
}

#[test]
fn an_adapter_that_does_not_fit_is_refused_and_changes_nothing() {
    let refused = |case: Case, folder: &Path| {
        let mut policy = case.fresh_policy(Precision::F32, 1);
        let before = policy.parameters().unwrap();
        assert_refused(policy.load_adapter(folder), &["LoRA of rank"]);
        assert!(policy.parameters().unwrap() == before);
    };
    let subset = || Case::named("subset");
    let edited = |edit: fn(&mut Case)| {
        let mut case = subset();
        edit(&mut case);
        case
    };
    refused(edited(|case| case.rank = 4), &fixture("peft-adapter"));
    refused(edited(|case| case.alpha = 10.0), &fixture("peft-adapter"));
    refused(edited(|case| case.targets.truncate(2)), &fixture("peft-adapter"));
    refused(edited(|case| case.targets.push("o_proj".into())), &fixture("peft-adapter"));
    refused(edited(|case| case.model = "ragged-llama".into()), &fixture("peft-adapter"));

    let scaled_otherwise = copy_of("peft-adapter");
    edit_json(&scaled_otherwise.path().join(CONFIG), &json!({"use_rslora": true}));
    refused(subset(), scaled_otherwise.path());
}

fn edit_tensors(path: &Path, edit: impl FnOnce(&mut HashMap<String, Tensor>)) {
    let mut tensors = candle_core::safetensors::load(path, &Device::Cpu).unwrap();
    edit(&mut tensors);
    candle_core::safetensors::save(&tensors, path).unwrap();
}

#[test]
fn a_text_towers_adapter_loads_by_its_older_names_and_beside_an_untrained_image_tower() {
    let case = crate::families::case("gemma3-multimodal");
    let (folder, trained) = (TempDir::new().unwrap(), case.policy(Precision::F32, 1));
    trained.save_adapter(folder.path(), &case.model).unwrap();
    let load_with_tower = |b: f32| {
        edit_tensors(&folder.path().join(WEIGHTS), |tensors| {
            let older = |name: String| name.replace("model.language_model.layers", "language_model.model.layers");
            *tensors = tensors.drain().map(|(name, tensor)| (older(name), tensor)).collect();
            for (matrix, value) in [('A', 1.0), ('B', b)] {
                let name = format!("base_model.model.vision_tower.encoder.layers.0.q_proj.lora_{matrix}.weight");
                tensors.insert(name, Tensor::full(value, (2, 2), &Device::Cpu).unwrap());
            }
        });
        let mut policy = case.fresh_policy(Precision::F32, 1);
        policy.load_adapter(folder.path()).map(|()| policy.parameters().unwrap())
    };
    assert!(load_with_tower(0.0).unwrap() == trained.parameters().unwrap());
    assert_refused(load_with_tower(0.5), &["image tower"]);
}

#[test]
fn an_export_in_bf16_keeps_the_vectors_that_its_base_has_in_f32() {
    let (base, out) = (copy_of("families/qwen3.5"), TempDir::new().unwrap());
    let weights = base.path().join("model.safetensors");
    edit_tensors(&weights, |tensors| {
        for (name, tensor) in tensors {
            *tensor = tensor.to_dtype(if name.ends_with("A_log") { DType::F32 } else { DType::BF16 }).unwrap();
        }
    });
    let model = BaseModel { files: &locate(base.path()), weights: &[weights] };
    model.merge(None, None, Precision::Bf16, out.path()).unwrap();
    for (name, tensor) in candle_core::safetensors::load(out.path().join("model.safetensors"), &Device::Cpu).unwrap() {
        assert_eq!(tensor.dtype() == DType::F32, name.ends_with("A_log"), "{name}");
    }
}
