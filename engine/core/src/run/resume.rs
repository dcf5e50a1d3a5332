//! What an earlier run left, and whether this one may carry it on.

use std::fs;
use std::path::{Path, PathBuf};

use rollout_sandbox::printable;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::config::{PluginSettings, Settings};
use crate::events::{Event, Subscribers};
use crate::plugins::swap::{Pinned, Version};
use crate::plugins::{LoadedPlugin, Plugins};
use crate::storage::checkpoint::{self, Checkpoint, Unusable};
use crate::storage::layout::plugin_files;
use crate::storage::records::{last_plugins, saved_settings};
use crate::{Error, Remedy, Result};

/// These change neither what is sampled nor what is learnt, beyond rounding. Plugins may change as in a swap, and
/// models and data are compared by their contents.
const FREE: [&str; 29] = [
    "model",
    "adapter",
    "data",
    "eval_data",
    "max_steps",
    "num_train_epochs",
    "output_dir",
    "device",
    "gpu_memory_utilization",
    "max_memory",
    "cuda_graph",
    "threads",
    "cpu_instructions",
    "micro_batch_tokens",
    "gradient_checkpointing",
    "max_concurrent_sequences",
    "eval_steps",
    "log_completions",
    "log_completions_steps",
    "num_completions_to_print",
    "report_to",
    "run_name",
    "project",
    "push_to_hub",
    "swap_wait",
    "sft.data",
    "sft.eval_data",
    "sft.steps",
    "sft.num_train_epochs",
];
const FREE_PREFIXES: [&str; 5] = ["save_", "plugin", "hub_", "wandb_", "trackio_"];
/// In `[openenv]` and `[models.judge]`: how a server is reached.
const CONNECTION: [&str; 12] = [
    "transport",
    "headers",
    "headers_env",
    "timeout",
    "retries",
    "max_sessions",
    "capacity_timeout",
    "max_failed_steps",
    "url",
    "api_key_env",
    "max_concurrent_calls",
    "max_tokens_field",
];

/// What decides the shape of the weights and of the optimiser's state.
const SHAPING: [&str; 6] = ["use_peft", "load_in_4bit", "lora_r", "lora_alpha", "lora_target_modules", "optim"];

pub(super) const WAYS_ON: [Remedy; 3] = [Remedy::UndoChange, Remedy::Branch { checkpoint: None }, Remedy::StartFresh];

/// How a run goes on from an earlier one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Continuation {
    Resume,
    Branch,
}

/// Refuses settings that differ from those in `folder`, and would spoil its run or a branch of it.
pub(super) fn check_settings(folder: &Path, settings: &Settings, continuation: Continuation) -> Result<()> {
    let is_branch = continuation == Continuation::Branch;
    let saved = saved_settings(folder)?;
    let is_address = |settings: &Settings| settings.environment.server().is_some();
    let matters = |key: &str| match key {
        _ if is_branch => SHAPING.contains(&key),
        // A server may move, and a name on the hub cannot.
        "env" => !(is_address(&saved) && is_address(settings)),
        "model" => !Path::new(&settings.policy.model).is_dir(),
        "models.embedding" => !Path::new(&settings.models.embedding).is_dir(),
        "models.entailment" => !Path::new(&settings.models.entailment).is_dir(),
        _ if key.starts_with("sft.") => !FREE.contains(&key),
        _ if let Some((_, last)) = key.rsplit_once('.') => !CONNECTION.contains(&last),
        _ => !FREE.contains(&key) && !FREE_PREFIXES.iter().any(|prefix| key.starts_with(prefix)),
    };
    let old = Value::Object(by_key(&saved));
    let new = by_key(&settings.with_absolute_paths());
    let keys: Vec<&String> = new.keys().filter(|key| old[*key] != new[*key] && matters(key)).collect();
    if keys.is_empty() {
        return Ok(());
    }
    let changes: Vec<_> = keys.iter().map(|&key| format!("`{key}` was {} and is now {}", old[key], new[key])).collect();
    let problem = format!("{} holds a run with other settings: {}", folder.display(), changes.join(", "));
    let error = match continuation {
        Continuation::Resume => Error::bad_run_folder(problem).with_remedies(WAYS_ON),
        Continuation::Branch => Error::bad_run_folder(format!("{problem}. A branch must keep that")),
    };
    Err(error.with_settings(keys).with_path(folder))
}

/// The settings of `[sft]`, `[openenv]` and `[models]` go by dotted keys.
fn by_key(settings: &Settings) -> Map<String, Value> {
    let Value::Object(mut all) = json!(settings) else { return Map::new() };
    for table in ["sft", "openenv", "models", "models.judge"] {
        if let Some(Value::Object(inner)) = all.shift_remove(table) {
            all.extend(inner.into_iter().map(|(key, value)| (format!("{table}.{key}"), value)));
        }
    }
    all
}

/// Refuses to show a finished run's results as those of other plugins.
pub(super) fn check_plugins(settings: &Settings, checkpoint: Option<&Checkpoint>, plugins: &Plugins) -> Result<()> {
    let run = &settings.output.output_dir;
    let mut new = Version::all(plugins);
    let mut old = match checkpoint {
        Some(checkpoint) => checkpoint.state().plugins.clone(),
        None => {
            let scores = |plugin: &LoadedPlugin| plugin.info().is_reward() || plugin.info().is_environment();
            new.retain(|version| plugins.get(&version.name).is_some_and(scores));
            last_plugins(run)?
        }
    };
    // A built-in's version comes with the engine, so the command is the same.
    let old_paths = saved_settings(run)?.plugin_paths;
    for Version { name, sha256, .. } in &new {
        let builtin = format!("builtin:{name}");
        if old_paths.contains(&builtin) && settings.plugin_paths.contains(&builtin) {
            old.iter_mut().filter(|old| old.name == *name).for_each(|old| old.sha256.clone_from(sha256));
        }
    }
    let differences = plugin_differences(&old, &new);
    if differences.is_empty() {
        return Ok(());
    }
    Err(Error::bad_run_folder(format!(
        "{} was finished with other plugins: {}",
        run.display(),
        printable(&differences.join(", "))
    ))
    .with_path(run)
    .with_remedies([Remedy::RaiseMaxSteps, Remedy::StartFresh, Remedy::ChangeOutputDir, Remedy::Evaluate]))
}

fn plugin_differences(old: &[Version], new: &[Version]) -> Vec<String> {
    let gone = old.iter().filter(|old| new.iter().all(|new| new.name != old.name));
    let mut differences: Vec<_> = gone.map(|old| format!("`{}` is missing", old.name)).collect();
    for Version { name, sha256, settings } in new {
        let Some(old) = old.iter().find(|old| old.name == *name) else {
            differences.push(format!("`{name}` is new"));
            continue;
        };
        if old.sha256 != *sha256 {
            differences.push(format!("`{name}` was version {:.12} and is now {sha256:.12}", old.sha256));
        }
        // Through the type, so that a key which the run's engine lacked has its default.
        let saved = PluginSettings::deserialize(&old.settings).map(|saved| saved.to_json()).unwrap_or_default();
        let changed = settings.as_object().into_iter().flatten().filter(|(key, value)| saved[key] != **value);
        differences.extend(
            changed.map(|(key, value)| format!("`plugins.{name}.{key}` was {} and is now {value}", saved[key])),
        );
    }
    differences
}

/// The newest checkpoint that is whole, and the damaged ones after it.
pub(super) fn newest_checkpoint(
    run: &Path,
    subscribers: &mut Subscribers,
) -> Result<(Option<Checkpoint>, Vec<PathBuf>)> {
    let mut damaged = Vec::new();
    for path in checkpoint::list(run).into_values().rev() {
        match Checkpoint::open(&path) {
            Ok(checkpoint) => return Ok((Some(checkpoint), damaged)),
            Err(Unusable::Newer(error)) => return Err(error),
            Err(Unusable::Damaged(cause)) => {
                subscribers
                    .emit(&Event::Warning(&format!("{} is damaged, and is passed over: {cause}", path.display())));
                damaged.push(path);
            }
        }
    }
    if damaged.is_empty() {
        return Ok((None, damaged));
    }
    Err(Error::bad_run_folder(format!("every checkpoint in {} is damaged", run.display()))
        .with_path(run)
        .with_remedies([Remedy::Other("restore one".into()), Remedy::StartFresh]))
}

/// `path` is a checkpoint, or a run, which stands for its newest one.
pub(super) fn branch_point(path: &Path, subscribers: &mut Subscribers) -> Result<Checkpoint> {
    match newest_checkpoint(path, subscribers)?.0 {
        Some(checkpoint) => Ok(checkpoint),
        None => Checkpoint::open(path).map_err(|fault| match fault {
            Unusable::Newer(error) => error,
            Unusable::Damaged(cause) => Error::bad_run_folder(format!(
                "{} is no whole checkpoint ({cause}). Give one such as runs/default/checkpoints/step-50",
                path.display()
            )),
        }),
    }
}

pub(super) fn task_plugins(run: &Path, checkpoint: &Checkpoint) -> Result<Vec<Pinned>> {
    let pinned = |Version { name, sha256, settings }: &Version| {
        let [component, python] = plugin_files(run, sha256);
        let path = if python.exists() { python } else { component };
        let settings = Deserialize::deserialize(settings);
        Ok(Pinned {
            name: name.clone(),
            bytes: fs::read(&path).map_err(Error::reading(&path))?.into(),
            settings: settings
                .map_err(|error| Error::bad_run_folder(format!("{}: {error}", checkpoint.path.display())))?,
        })
    };
    checkpoint.state().task_plugins.iter().map(pinned).collect()
}
