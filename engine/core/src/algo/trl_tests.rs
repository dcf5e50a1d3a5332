//! Against values that `tests/oracles/make_grpo.py` took from TRL's own trainer.

use serde::Deserialize;

use super::advantages::of_totals;
use super::schedule::rate_factor;
use crate::config::{RewardScaling, Scheduler};

#[derive(Deserialize)]
pub(crate) struct Values {
    pub group: usize,
    pub steps: Vec<Step>,
    schedules: Vec<Schedule>,
}

#[derive(Deserialize)]
pub(crate) struct Step {
    pub truncated: Vec<bool>,
    pub mask_truncated: bool,
    rewards: Vec<Option<f64>>,
    pub log_probs: Vec<Vec<f64>>,
    pub old_log_probs: Vec<Vec<f64>>,
    pub advantages: Vec<f64>,
    pub loss: f64,
    pub gradients: Vec<Vec<f64>>,
}

#[derive(Deserialize)]
struct Schedule {
    scheduler: Scheduler,
    warmup_steps: f64,
    factors: Vec<f64>,
}

pub(crate) fn values() -> Values {
    serde_json::from_str(include_str!("trl_values.json")).unwrap()
}

#[track_caller]
pub(crate) fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance), "{found:?} is not {expected:?}");
}

#[test]
fn advantages_match() {
    let Values { group, steps, .. } = values();
    let groups: Vec<_> = steps[0].rewards.chunks(group).map(<[_]>::to_vec).collect();
    assert_close(&of_totals(&groups, RewardScaling::Group).concat(), &steps[0].advantages, 1e-6);
}

#[test]
fn schedules_match() {
    for Schedule { scheduler, warmup_steps, factors } in values().schedules {
        let total = factors.len() as u64;
        let found: Vec<f64> = (0..total).map(|step| rate_factor(scheduler, warmup_steps, step, total)).collect();
        assert_close(&found, &factors, 1e-12);
    }
}
