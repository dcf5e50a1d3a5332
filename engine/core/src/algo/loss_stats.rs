//! What the forward and backward passes of one update measured.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::batch::TrainBatch;
use super::loss::TokenLoss;

#[derive(Default, Deserialize, Serialize)]
pub(crate) struct LossStats {
    pub trajectories: Vec<TrajectoryStats>,
    /// For each token that the first iteration computed anew, how far its log-prob lies from the sampler's.
    pub logp_differences: Vec<f64>,
    pub forward_time: Duration,
    pub backward_time: Duration,
}

/// Sums over a trajectory's trained tokens.
#[derive(Default, Deserialize, Serialize)]
pub(crate) struct TrajectoryStats {
    /// Its group's slot in the step.
    pub group: usize,
    pub tokens: f64,
    pub loss: f64,
    pub kl: f64,
    pub clipped_low: f64,
    pub clipped_high: f64,
}

impl LossStats {
    /// With each trajectory's tokens counted, and no loss yet.
    pub fn for_batch(batch: &TrainBatch) -> Self {
        let trajectories = batch.trajectories.iter().map(|trajectory| TrajectoryStats {
            group: trajectory.group,
            tokens: trajectory.tokens as f64,
            ..TrajectoryStats::default()
        });
        Self { trajectories: trajectories.collect(), ..Self::default() }
    }

    pub fn append(&mut self, later: Self) {
        self.trajectories.extend(later.trajectories);
        self.logp_differences.extend(later.logp_differences);
        self.forward_time += later.forward_time;
        self.backward_time += later.backward_time;
    }

    pub fn loss(&self) -> f64 {
        self.trajectories.iter().map(|trajectory| trajectory.loss).sum()
    }

    pub fn tokens(&self) -> f64 {
        self.trajectories.iter().map(|trajectory| trajectory.tokens).sum()
    }
}

impl TrajectoryStats {
    pub fn add(&mut self, losses: &[TokenLoss]) {
        for token in losses {
            self.loss += token.loss;
            self.kl += token.kl;
            self.clipped_low += f64::from(token.clipped_low);
            self.clipped_high += f64::from(token.clipped_high);
        }
    }
}
