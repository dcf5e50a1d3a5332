//! The maths of GRPO, as pure functions in f64. It computes what TRL's `GRPOTrainer` does.

pub(crate) mod advantages;
pub(crate) mod loss;
pub(crate) mod schedule;

#[cfg(test)]
pub(crate) mod trl_tests;
