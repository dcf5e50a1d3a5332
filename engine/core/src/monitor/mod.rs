//! Watches a run, and says in plain words what is going wrong.

pub(crate) mod excerpts;
pub(crate) mod failures;
pub(crate) mod flat_rewards;
pub(crate) mod health;
