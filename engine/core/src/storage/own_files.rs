//! Which files in a run folder the engine wrote. All others are the user's, and are never moved, deleted or uploaded.
//!
//! Each list has paths that are joined by `/`, relative to the folder that was given.

use std::fs;
use std::path::{Component, Path};

use rollout_policy::PROVENANCE;
use serde_json::{Value, json};

use super::disk::{Durability, is_file_or_link, names_in, write_file};
use super::inputs::task_format;
use super::layout::{
    ADAPTER, ADAPTER_WEIGHTS, AFTER_SFT, BEFORE, CHECKPOINTS, CONFIG, DISCARDED, INPUTS, METRICS, MODEL, OPTIMIZER,
    PLUGINS, SAMPLES, SHARD_INDEX, STATE, SUMMARY,
};
use super::records::saved_setting;
use crate::Result;
use crate::config::TaskFormat;

/// Lists the files of the result.
const RESULT_LIST: &str = ".result-files.json";
/// Those at the top of a run folder.
pub(crate) const RECORDS: [&str; 9] =
    [SUMMARY, METRICS, SAMPLES, INPUTS, RESULT_LIST, "report.html", "reward.png", "before_after.png", CONFIG];

const TOKENIZER_FILES: [&str; 5] =
    ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja", "chat_template.json"];
const ADAPTER_FILES: [&str; 2] = [ADAPTER_WEIGHTS, "adapter_config.json"];
const MODEL_FILES: [&str; 11] = [
    "model.safetensors",
    SHARD_INDEX,
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "video_preprocessor_config.json",
    "processor_config.json",
    "tokenizer.model",
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
];

/// The files of the run's `adapter/` or `model/`, such as `adapter/adapter_config.json`.
pub(crate) fn result_files(run: &Path) -> Vec<String> {
    let mut names = match read_json(&run.join(RESULT_LIST)) {
        Some(Value::Array(listed)) => inner_paths(listed.iter().filter_map(Value::as_str)),
        // Format 1 has no list.
        _ => usual_result_files(run),
    };
    names.retain(|name| run.join(name).is_file());
    names
}

pub(crate) fn list_result_files(run: &Path, names: &[String]) -> Result<()> {
    write_file(&run.join(RESULT_LIST), format!("{:#}\n", json!(names)).as_bytes(), Durability::Synced)
}

/// `folder` is a run or a checkpoint.
fn usual_result_files(folder: &Path) -> Vec<String> {
    let use_peft = saved_setting(folder, "use_peft").and_then(|value| value.as_bool());
    let has_adapter = use_peft.unwrap_or_else(|| folder.join(ADAPTER).is_dir());
    files_with_usual_names(folder, if has_adapter { ADAPTER } else { MODEL })
}

/// The files in `folder/result` that are named as those of an adapter, or else of a model.
pub(crate) fn files_with_usual_names(folder: &Path, result: &str) -> Vec<String> {
    let is_shard = |name: &str| {
        let numbers = name.strip_prefix("model-").and_then(|rest| rest.strip_suffix(".safetensors"));
        numbers.and_then(|numbers| numbers.split_once("-of-")).is_some_and(are_numbers)
    };
    let is_usual = |name: &str| match result {
        _ if TOKENIZER_FILES.contains(&name) => true,
        ADAPTER => ADAPTER_FILES.contains(&name),
        _ => MODEL_FILES.contains(&name) || is_shard(name),
    };
    files_named(folder, result, is_usual)
}

/// The state comes last, since it lists the others.
pub(crate) fn checkpoint_files(checkpoint: &Path) -> Vec<String> {
    let state = [STATE, DISCARDED].into_iter().find_map(|name| read_json(&checkpoint.join(name))).unwrap_or_default();
    let mut names = match state["contents"]["files"].as_object() {
        Some(listed) => inner_paths(listed.keys().map(String::as_str)),
        None => {
            [usual_result_files(checkpoint), [OPTIMIZER, BEFORE, AFTER_SFT, INPUTS, CONFIG].map(String::from).into()]
                .concat()
        }
    };
    // Weights that the user has moved and linked stay where they are.
    for result in [ADAPTER, MODEL].into_iter().filter(|result| checkpoint.join(result).is_symlink()) {
        names.retain(|name| !Path::new(name).starts_with(result));
        names.push(result.to_owned());
    }
    names.extend([STATE, DISCARDED].map(String::from));
    names
}

/// All of a run, with its exports. Each list of files comes after the files that it names.
pub(crate) fn run_files(run: &Path) -> Vec<String> {
    let mut names = result_files(run);
    for folder in names_in(&run.join(CHECKPOINTS)).into_iter().filter(|name| is_checkpoint_name(name)) {
        let folder = format!("{CHECKPOINTS}/{folder}");
        if run.join(&folder).is_symlink() {
            names.push(folder);
        } else {
            names.extend(checkpoint_files(&run.join(&folder)).iter().map(|name| format!("{folder}/{name}")));
        }
    }
    for export in names_in(run).into_iter().filter(|name| is_export(run, name)) {
        names.extend(files_with_usual_names(run, &export));
        names.push(format!("{export}/{PROVENANCE}"));
    }
    names.extend(files_named(run, PLUGINS, |name| {
        let hash = name.strip_suffix(".wasm").or_else(|| name.strip_suffix(".py"));
        hash.is_some_and(|hash| hash.len() == 64 && hash.bytes().all(|it| it.is_ascii_hexdigit()))
    }));
    names.extend(files_named(run, "tensorboard", |name| {
        name.strip_prefix("events.out.tfevents.").and_then(|time| time.split_once('.')).is_some_and(are_numbers)
    }));
    names.extend(RECORDS.map(String::from));
    names.retain(|name| is_file_or_link(&run.join(name)));
    names
}

/// Whether `engine export` wrote this folder of the run. In a run that began in format 1, only the name tells.
pub(crate) fn is_export(run: &Path, name: &str) -> bool {
    let has_default_name = name == "merged" || name.strip_prefix("merged-step-").is_some_and(is_number);
    has_default_name && (run.join(name).join(PROVENANCE).is_file() || matches!(task_format(run), Ok(TaskFormat::V1)))
}

/// `step-N`, also one that was set aside as damaged.
fn is_checkpoint_name(name: &str) -> bool {
    let (step, copy) = name.split_once(".damaged").unwrap_or((name, ""));
    step.strip_prefix("step-").is_some_and(is_number)
        && (copy.is_empty() || copy.strip_prefix('-').is_some_and(is_number))
}

fn files_named(folder: &Path, subfolder: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
    let names = names_in(&folder.join(subfolder)).into_iter().filter(|name| is_wanted(name));
    names.map(|name| format!("{subfolder}/{name}")).collect()
}

/// A list that was edited or damaged must not lead out of its folder.
fn inner_paths<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let is_inner = |name: &&str| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    names.filter(is_inner).map(String::from).collect()
}

fn read_json(path: &Path) -> Option<Value> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn are_numbers((first, second): (&str, &str)) -> bool {
    is_number(first) && is_number(second)
}
