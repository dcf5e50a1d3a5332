//! What `engine export` keeps of an update, and the files that it writes.

pub mod tensors;

use std::collections::BTreeMap;
use std::fs;

use self::tensors::{Dtype, FIXTURES, Tensors, copy_fixture, nearest_bf16};
use crate::support::{Output, Project};

type Update = BTreeMap<String, Vec<f64>>;

/// The tiny model in `base`, stored in `dtype`.
fn project(dtype: Dtype) -> Project {
    let project = Project::tiny();
    copy_fixture(&project, "tiny-llama", "base");
    tensors::edit(&project.path("base/model.safetensors"), dtype, |_| ());
    project
}

/// Writes PEFT's adapter for the tiny model to `folder`, with its update multiplied by `size`.
fn write_adapter(project: &Project, folder: &str, size: f32) {
    copy_fixture(project, "peft-adapter", folder);
    tensors::edit(&project.path(&format!("{folder}/adapter_model.safetensors")), Dtype::F32, |tensors| {
        let of_b = tensors.iter_mut().filter(|(name, _)| name.contains("lora_B"));
        of_b.flat_map(|(_, tensor)| &mut tensor.values).for_each(|value| *value *= size);
    });
}

fn weights(project: &Project, folder: &str) -> Tensors {
    tensors::read(&project.path(&format!("{folder}/model.safetensors")))
}

fn in_bf16(mut weights: Tensors) -> Tensors {
    weights.values_mut().flat_map(|tensor| &mut tensor.values).for_each(|value| *value = nearest_bf16(*value));
    weights
}

/// `alpha / r · B · A`, under each weight's name.
fn update_of(project: &Project, adapter: &str) -> Update {
    let config = project.json(&format!("{adapter}/adapter_config.json"));
    let scale = config["lora_alpha"].as_f64().unwrap() / config["r"].as_f64().unwrap();
    let matrices = tensors::read(&project.path(&format!("{adapter}/adapter_model.safetensors")));
    let mut update = Update::new();
    for (name, a) in matrices.iter().filter(|(name, _)| name.contains("lora_A")) {
        let b = &matrices[&name.replace("lora_A", "lora_B")];
        let [rank, inputs] = a.shape[..] else { panic!("{name} is no matrix") };
        let entry = |at: usize| {
            let product =
                |k| f64::from(b.values[at / inputs * rank + k]) * f64::from(a.values[k * inputs + at % inputs]);
            scale * (0..rank).map(product).sum::<f64>()
        };
        let weight = name.replace("base_model.model.", "").replace(".lora_A", "");
        update.insert(weight, (0..b.shape[0] * inputs).map(entry).collect());
    }
    update
}

fn change(from: &Tensors, to: &Tensors) -> Update {
    let of = |name: &str| from[name].values.iter().zip(&to[name].values).map(|(&a, &b)| f64::from(b) - f64::from(a));
    to.keys().map(|name| (name.clone(), of(name).collect())).collect()
}

/// The change, projected on the update.
fn share(change: &Update, update: &Update) -> f64 {
    let product = |other: &Update| -> f64 {
        update.iter().flat_map(|(name, values)| values.iter().zip(&other[name])).map(|(a, b)| a * b).sum()
    };
    product(change) / product(update)
}

fn printed_shares(output: &Output) -> Vec<f64> {
    let percentages = output.stderr.split_whitespace().filter_map(|word| word.strip_suffix('%'));
    percentages.map(|number| number.parse::<f64>().unwrap() / 100.0).collect()
}

#[track_caller]
fn assert_keeps_all(output: &Output, share: f64, case: &str) {
    assert!((share - 1.0).abs() < 0.05, "{case}: {share} is kept");
    let printed = printed_shares(output);
    assert!(printed.len() == 1 && (printed[0] - share).abs() < 0.001, "{case}: {share}, and {}", output.stderr);
}

#[test]
fn an_update_of_any_size_is_kept_on_a_base_of_any_type() {
    for dtype in [Dtype::Bf16, Dtype::F16, Dtype::F32] {
        let project = project(dtype);
        let base = in_bf16(weights(&project, "base"));
        for size in [1e-1, 1e-3, 1e-4, 1e-5, 1e-7] {
            write_adapter(&project, "a", size);
            let output = project.succeeds(&format!("export a --model base --out {size}"));
            assert_eq!(output.stdout, format!("{size}\n"));
            let change = change(&base, &weights(&project, &size.to_string()));
            assert_keeps_all(&output, share(&change, &update_of(&project, "a")), &format!("{dtype:?} at {size}"));
        }
    }
}

#[test]
fn rounding_moves_no_weight_past_a_neighbour_and_favours_no_size_of_weight() {
    let project = project(Dtype::Bf16);
    write_adapter(&project, "a", 1e-3);
    project.succeeds("export a --model base");
    let base = weights(&project, "base");
    let change = change(&base, &weights(&project, "a/merged"));
    let mut update = update_of(&project, "a");
    for (name, change) in &change {
        let Some(update) = update.get(name) else {
            assert!(change.iter().all(|change| *change == 0.0), "{name}");
            continue;
        };
        for ((change, update), start) in change.iter().zip(update).zip(&base[name].values) {
            assert!((change - update).abs() <= (f64::from(*start) + update).abs() / 128.0, "{name}");
        }
    }

    // The large weights are those whose update the nearest value loses.
    for (name, update) in &mut update {
        let weights = &base[name].values;
        let mean = weights.iter().map(|weight| weight.abs()).sum::<f32>() / weights.len() as f32;
        update.iter_mut().zip(weights).filter(|(_, weight)| weight.abs() < mean).for_each(|(update, _)| *update = 0.0);
    }
    let share = share(&change, &update);
    assert!((share - 1.0).abs() < 0.1, "{share}");
}

#[test]
fn an_export_repeats_bit_for_bit() {
    let project = project(Dtype::Bf16);
    write_adapter(&project, "a", 1e-3);
    project.succeeds("export a --model base --out first");
    project.succeeds("export a --model base --out second");
    assert!(weights(&project, "first") == weights(&project, "second"));
}

#[test]
fn an_export_in_f32_is_exact_and_says_what_bf16_would_keep() {
    let project = project(Dtype::Bf16);
    write_adapter(&project, "a", 1e-4);
    let output = project.succeeds("export a --model base --dtype float32");
    let base = weights(&project, "base");
    let merged = weights(&project, "a/merged");
    let update = update_of(&project, "a");
    let exact = change(&base, &merged);
    assert!(
        update.iter().flat_map(|(name, values)| values.iter().zip(&exact[name])).all(|(a, b)| (a - b).abs() < 1e-7)
    );

    let loaded = share(&change(&base, &in_bf16(merged)), &update);
    let printed = printed_shares(&output);
    assert!(loaded < 0.5 && printed.len() == 2, "{loaded}, and {}", output.stderr);
    assert!(printed[0] == 1.0 && (printed[1] - loaded).abs() < 0.001, "{loaded}, and {}", output.stderr);
}

#[test]
fn a_small_update_on_a_4_bit_base_is_kept() {
    for base in ["base --set load_in_4bit=true", "stored"] {
        let project = project(Dtype::Bf16);
        copy_fixture(&project, "nf4-double", "stored");
        project.succeeds(&format!("run --out still --model {base} --set learning_rate=0 --set eval_tasks=0"));
        project.succeeds(&format!("run --out r --model {base} --set learning_rate=5e-6 --set eval_tasks=0"));
        project.succeeds("export still");
        let output = project.succeeds("export r");
        let change = change(&weights(&project, "still/merged"), &weights(&project, "r/merged"));
        assert_keeps_all(&output, share(&change, &update_of(&project, "r/adapter")), base);
    }
}

#[test]
fn a_small_update_of_every_weight_is_kept() {
    for dtype in [Dtype::Bf16, Dtype::F16, Dtype::F32] {
        let project = project(dtype);
        project.succeeds("run --out r --model base --set use_peft=false --set learning_rate=5e-6 --set eval_tasks=0");
        let base = weights(&project, "base");
        let update = change(&base, &weights(&project, "r/model"));
        for (source, out) in [("r", "r/merged"), ("r/model", "copy"), ("r/checkpoints/step-2", "last")] {
            let output = project.succeeds(&format!("export {source} --out {out}"));
            let change = change(&base, &weights(&project, out));
            assert_keeps_all(&output, share(&change, &update), &format!("{dtype:?} from {source}"));
        }
        project.succeeds("export r --dtype float32 --out exact");
        assert!(weights(&project, "exact") == weights(&project, "r/model"));
    }
}

#[test]
fn a_whole_model_keeps_its_update_without_its_base() {
    let project = project(Dtype::Bf16);
    project.succeeds("run --out r --model base --set use_peft=false --set learning_rate=5e-6 --set eval_tasks=0");
    let base = weights(&project, "base");
    fs::remove_dir_all(project.path("base")).unwrap();
    let output = project.succeeds("export r");
    let share = share(&change(&base, &weights(&project, "r/merged")), &change(&base, &weights(&project, "r/model")));
    assert!((share - 1.0).abs() < 0.05, "{share}");
    assert!(output.stderr.contains("unknown without the base"), "{}", output.stderr);
}

#[test]
fn a_model_that_sees_images_keeps_its_processor() {
    const SIDE_FILES: [&str; 4] =
        ["preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json", "merges.txt"];
    let project = Project::tiny();
    copy_fixture(&project, "families/qwen2.5-vl", "base");
    // Its vocabulary is too small for the tiny tokenizer.
    let vocab = project.read("base/config.json").replace("\"vocab_size\": 48", "\"vocab_size\": 336");
    project.write("base/config.json", vocab);
    tensors::edit(&project.path("base/model.safetensors"), Dtype::Bf16, |tensors| {
        for table in tensors.values_mut().filter(|tensor| tensor.shape == [48, 32]) {
            table.shape[0] *= 7;
            table.values = table.values.repeat(7);
        }
    });
    for file in ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"] {
        project.write(&format!("base/{file}"), fs::read(format!("{FIXTURES}/tiny-llama/{file}")).unwrap());
    }
    SIDE_FILES.iter().for_each(|file| project.write(&format!("base/{file}"), format!("{{\"file\": {file:?}}}")));

    for (run, use_peft) in [("lora", true), ("full", false)] {
        project.succeeds(&format!("run --out {run} --model base --steps 1 --set use_peft={use_peft}"));
        project.succeeds(&format!("export {run}"));
    }
    for folder in ["lora/merged", "full/merged", "full/model"] {
        SIDE_FILES.iter().for_each(|file| assert_eq!(project.json(&format!("{folder}/{file}"))["file"], *file));
    }
}

#[test]
fn a_model_that_the_user_keeps_in_a_run_is_not_taken_for_its_result() {
    let project = Project::tiny();
    project.succeeds("run --out r --set eval_tasks=0");
    crate::runs::resume::copy_fixture(&project, "tiny-llama", "r/model");
    assert!(project.succeeds("export r").stderr.contains("of the update"));
    project.succeeds("generate Hi --adapter r");
}

#[test]
fn a_copy_of_an_adapter_knows_that_its_base_was_in_4_bits() {
    let project = project(Dtype::Bf16);
    project.succeeds("run --out r --model base --set load_in_4bit=true --set eval_tasks=0");
    project.succeeds("export r");
    std::fs::rename(project.path("r/adapter"), project.path("copy")).unwrap();
    project.succeeds("export copy");
    assert!(weights(&project, "copy/merged") == weights(&project, "r/merged"));
}

#[test]
fn a_base_that_has_changed_since_the_run_is_merged_only_if_it_is_named() {
    let project = project(Dtype::Bf16);
    project.succeeds("run --out r --model base --set eval_tasks=0 --set learning_rate=0.1 --set system_prompt=Hi");
    assert!(project.succeeds("export r --out first").stderr.contains("made with `system_prompt`"));
    assert!(!project.succeeds("generate hello --adapter r").stderr.contains("other weights"));
    std::fs::copy(project.path("first/model.safetensors"), project.path("base/model.safetensors")).unwrap();
    project.refuses("export r", &["other weights", "--model"]);
    assert!(project.succeeds("generate hello --adapter r").stderr.contains("other weights"));
    project.succeeds("export r --model base");
}
