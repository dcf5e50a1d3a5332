//! The settings of trackers and uploads that are more than a plain value.

use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer, Serialize};

use super::Settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Tracker {
    TensorBoard,
    Trackio,
    Wandb,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HubRepoType {
    Model,
    Dataset,
    Space,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HubStrategy {
    End,
    Checkpoint,
    AllCheckpoints,
}

/// As in TRL: a name, a list of names, or "none".
pub(super) fn trackers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Tracker>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "it must be \"tensorboard\", \"trackio\", \"wandb\", a list of them, or \"none\"")]
    enum Names {
        One(String),
        Many(Vec<String>),
    }
    let names = match Names::deserialize(deserializer)? {
        Names::One(name) => vec![name],
        Names::Many(names) => names,
    };
    let named = names.into_iter().filter(|name| name != "none");
    let mut trackers: Vec<_> =
        named.map(|name| Tracker::deserialize(name.into_deserializer())).collect::<Result<_, D::Error>>()?;
    trackers.sort();
    trackers.dedup();
    Ok(trackers)
}

pub(super) fn broken_rule(settings: &Settings) -> Option<String> {
    // These names go into addresses and paths as they are.
    let is_name = |name: &str| {
        let is_plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
        is_plain && name.chars().any(|letter| letter != '.')
    };
    let is_repository = |id: &str| id.split('/').count() <= 2 && id.split('/').all(is_name);
    let rules = [
        (is_name(&settings.tracking.project), "it must be made of letters, digits, `-`, `_` and `.`"),
        (settings.tracking.run_name.as_deref().is_none_or(|name| !name.trim().is_empty()), "it cannot be empty"),
        (settings.tracking.wandb_entity.as_deref().is_none_or(is_name), "it must be the name of a user or a team"),
        (settings.hub.hub_model_id.as_deref().is_none_or(is_repository), "it must be \"OWNER/NAME\" or \"NAME\""),
        (
            settings.hub.hub_subfolder.as_deref().is_none_or(|path| path.trim_end_matches('/').split('/').all(is_name)),
            "it must be a path inside the repository such as \"runs/first\", of letters, digits, `-`, `_` and `.`",
        ),
        (!settings.hub.hub_timeout.is_zero(), "it must be above 0"),
    ];
    rules.into_iter().find(|(holds, _)| !holds).map(|(_, rule)| rule.to_owned())
}
