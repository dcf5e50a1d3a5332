//! The maths of GRPO, as pure functions in f64. It computes what TRL's `GRPOTrainer` does.
//!
//! Rewards become `advantages`, which with their tokens make a `batch`. The `loss` gives each token's derivative.

pub(crate) mod advantages;
pub(crate) mod batch;
pub(crate) mod loss;
pub(crate) mod loss_stats;
pub(crate) mod schedule;

#[cfg(test)]
pub(crate) mod trl_tests;
