//! What to say about a key that is not a setting.

mod trl;

use rollout_sandbox::printable;
use serde::Serialize;

use super::sections::{HostModelSettings, OpenEnvSettings, PluginSettings, SftSettings};
use super::settings::Settings;
use crate::Remedy;

const KEY: &str = "put the key in an environment variable, and give that variable's name as `api_key_env`";

/// Starts of TRL's keys that any program might give to an `ENGINE_*` variable of its own.
const COMMON_WORDS: [&str; 11] = [
    "bias",
    "debug",
    "do_",
    "include_",
    "label_",
    "local_rank",
    "log_level",
    "logging_",
    "task_type",
    "torch_",
    "use_cache",
];

/// Names from TRL's scripts, Unsloth and our own flags, where spelling would suggest the wrong setting.
fn equivalent(key: &str) -> Option<&'static str> {
    Some(match key {
        "torch_dtype" => "set `dtype` to \"bfloat16\" or \"float32\"",
        "no_cuda" => "set `device` to \"cpu\"",
        "model_name_or_path" => "the setting is `model`",
        "reward_funcs" => "build the functions as a plugin, and list it in `plugin_paths`",
        "dataset_name" | "dataset" | "train_dataset" => "set `data` to a file, or to \"hf:OWNER/NAME\"",
        "dataset_config" => "the setting is `data_subset`",
        "dataset_train_split" => "the setting is `data_split`",
        "dataset_test_split" => "the setting is `eval_split`",
        "eval_dataset" => "the setting is `eval_data`",
        "lora_rank" => "the setting is `lora_r`",
        "max_seq_length" => "set `max_prompt_length` and `max_completion_length`",
        "fast_inference" | "max_lora_rank" => "not needed: the engine samples from the weights that it trains",
        "full_finetuning" => "set `use_peft` to false",
        "use_gradient_checkpointing" => "the setting is `gradient_checkpointing`",
        "wandb_api_key" => "put the key in the environment variable WANDB_API_KEY",
        "wandb_project" => "the setting is `project`",
        "random_state" => "the setting is `seed`",
        "steps" => "the setting is `max_steps`",
        "out" => "the setting is `output_dir`",
        _ => return None,
    })
}

/// Names from TRL's `SFTConfig`.
fn equivalent_in_sft(key: &str) -> Option<&'static str> {
    Some(match key {
        "max_steps" => "the setting is `sft.steps`",
        "per_device_train_batch_size" | "gradient_accumulation_steps" => "set `sft.batch_size`, the examples in a step",
        "max_seq_length" => "the setting is `sft.max_length`",
        "assistant_only_loss" | "completion_only_loss" => "not needed: the loss is always on the replies alone",
        "packing" | "padding_free" => "not needed: examples are packed and never padded",
        _ if field_names(&Settings::default()).iter().any(|name| name == key) => {
            "both phases share it, so put it above the first table"
        }
        _ => return None,
    })
}

pub(super) struct UnknownKey {
    pub message: String,
    pub remedy: Option<Remedy>,
    /// Whether it looks like an attempt at one of our settings.
    pub is_near_miss: bool,
}

/// `path` is a dotted key, split. What lies below a plugin's `config` is that plugin's business.
pub(super) fn check(path: &[String]) -> Result<(), UnknownKey> {
    let (key, known, advice) = match path {
        [plugins, _, key, ..] if plugins == "plugins" => (key, field_names(&PluginSettings::default()), None),
        [models, judge, key, ..] if models == "models" && judge == "judge" => {
            let advice = matches!(key.as_str(), "api_key" | "key" | "token").then_some(KEY);
            (
                key,
                field_names(&HostModelSettings::default().judge),
                advice.or((key == "base_url").then_some("it is `url`")),
            )
        }
        [models, key, ..] if models == "models" => (key, field_names(&HostModelSettings::default()), None),
        [openenv, key, ..] if openenv == "openenv" => {
            (key, field_names(&OpenEnvSettings::default()), (key == "url").then_some("the server's address is `env`"))
        }
        [sft, key, ..] if sft == "sft" => (key, field_names(&SftSettings::default()), equivalent_in_sft(key)),
        [key, ..] => (key, field_names(&Settings::default()), equivalent(key)),
        [] => return Ok(()),
    };
    if known.contains(key) {
        return Ok(());
    }
    let likeness = |name: &String| strsim::normalized_damerau_levenshtein(&key.to_lowercase(), name);
    let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).cloned().unwrap_or_default();
    let is_top_level = !["plugins", "models", "openenv", "sft"].contains(&path[0].as_str());
    let from_trl = trl::advice(key).filter(|_| is_top_level);
    let hint = match (advice, from_trl) {
        (Some(advice), _) => format!(": {advice}"),
        (None, Some(advice)) => format!(". Coming from TRL: {advice}"),
        (None, None) => format!(": the nearest is `{nearest}`"),
    };
    let is_trls = from_trl.is_some() && !COMMON_WORDS.iter().any(|word| key.starts_with(word));
    Err(UnknownKey {
        message: format!("`{}` is not a setting{hint}", printable(&path.join("."))),
        remedy: (path == ["resume_from_checkpoint"]).then_some(Remedy::Branch { checkpoint: None }),
        is_near_miss: advice.is_some() || is_trls || likeness(&nearest) >= 0.7,
    })
}

/// Through JSON, which unlike TOML keeps the fields that are unset.
fn field_names(defaults: &impl Serialize) -> Vec<String> {
    match serde_json::to_value(defaults) {
        Ok(serde_json::Value::Object(fields)) => fields.into_iter().map(|(name, _)| name).collect(),
        _ => Vec::new(),
    }
}
