//! Where metrics are sent.

use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer, Serialize};

/// Experiment trackers.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TrackingSettings {
    /// The trackers that get the run's metrics.
    #[serde(deserialize_with = "trackers")]
    pub report_to: Vec<Tracker>,
    /// The project in trackio and W&B.
    pub project: String,
    /// The run's name there. Unset: the run folder's.
    pub run_name: Option<String>,
    /// The user or team in W&B. Unset: `WANDB_ENTITY`, or the key's own.
    pub wandb_entity: Option<String>,
}

impl Default for TrackingSettings {
    fn default() -> Self {
        Self { report_to: Vec::new(), project: "rollout-engine".into(), run_name: None, wandb_entity: None }
    }
}

/// An experiment tracker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Tracker {
    TensorBoard,
    Trackio,
    Wandb,
}

/// As in TRL: a name, a list of names, or "none".
fn trackers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Tracker>, D::Error> {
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
