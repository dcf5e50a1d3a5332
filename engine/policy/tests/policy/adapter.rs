use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use rollout_policy::Precision;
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
