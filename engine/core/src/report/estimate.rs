//! A mean with its interval, as `summary.json` has it.

use serde_json::Value;

#[derive(Clone, Copy)]
pub(super) struct RecordedEstimate {
    pub mean: f64,
    pub interval: Option<(f64, f64)>,
}

impl RecordedEstimate {
    /// From an evaluation, or from one of its metrics or levels.
    pub fn of(json: &Value) -> Option<Self> {
        [("reward", "reward_interval"), ("mean", "interval")].into_iter().find_map(|(mean, interval)| {
            let interval = json[interval][0].as_f64().zip(json[interval][1].as_f64());
            Some(Self { mean: json[mean].as_f64()?, interval })
        })
    }
}
