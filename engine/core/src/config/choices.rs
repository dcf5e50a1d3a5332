//! The settings that take one of a few names, which are TRL's where it has them.

use serde::{Deserialize, Deserializer, Serialize};

pub(super) const PROJECTIONS: [&str; 7] = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"];

/// The rules by which rows become prompts and are held out. A run keeps those that it began with, and their defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TaskFormat {
    /// Of runs that began in run folder format 1.
    V1,
    #[default]
    V2,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LongPrompts {
    Error,
    Drop,
    Truncate,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Dtype {
    Bfloat16,
    Float32,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Instructions {
    Auto,
    Amx,
    Avx512Bf16,
    Avx512,
    Avx2,
    Neon,
    Portable,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LossType {
    Grpo,
    Dapo,
    Bnpo,
    DrGrpo,
    Cispo,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RewardScaling {
    Group,
    Batch,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Aggregation {
    SumThenNormalize,
    NormalizeThenSum,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RatioLevel {
    Token,
    Sequence,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Scheduler {
    Linear,
    Cosine,
    Constant,
    ConstantWithWarmup,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) enum Optimizer {
    #[serde(rename = "adamw_torch", alias = "adamw", alias = "adamw_torch_fused")]
    AdamW,
    #[serde(rename = "adamw_8bit", alias = "adamw_bnb_8bit", alias = "paged_adamw_8bit")]
    AdamW8Bit,
}

/// A name, or TRL's older true and false.
pub(super) fn reward_scaling<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RewardScaling, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "it must be \"group\" (or true), \"batch\", or \"none\" (or false)")]
    enum Given {
        Name(RewardScaling),
        Switch(bool),
    }
    Ok(match Given::deserialize(deserializer)? {
        Given::Name(scaling) => scaling,
        Given::Switch(true) => RewardScaling::Group,
        Given::Switch(false) => RewardScaling::None,
    })
}

/// A list of names, or one name, or PEFT's word for all of them.
pub(super) fn target_modules<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "it must be \"all-linear\", or a list of projections")]
    enum Targets {
        One(String),
        Several(Vec<String>),
    }
    let names = match Targets::deserialize(deserializer)? {
        Targets::One(name) => vec![name],
        Targets::Several(names) => names,
    };
    Ok(if names == ["all-linear"] { PROJECTIONS.map(String::from).into() } else { names })
}
