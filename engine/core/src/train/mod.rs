//! The training step. Read `trainer` first: it is one loop over the rollout worker and the `learner`.
//!
//! | file | job |
//! |---|---|
//! | `trainer` | one step |
//! | `learner` | the forward and backward passes, and the update |
//! | `supervised` | a supervised step, and the held-out loss |
//! | `chunks` | cutting a large step so that its activations fit the cache |
//! | `metrics` | a step's figures |
//! | `follower` | the ranks other than 0, which do their share of each step |
//! | `bench` | the same step on a fixed workload |

pub(crate) mod bench;
mod chunks;
pub(crate) mod follower;
mod learner;
mod metrics;
mod supervised;
pub(crate) mod trainer;

#[cfg(test)]
mod method_tests;
#[cfg(test)]
mod rank_tests;
#[cfg(test)]
mod supervised_tests;
#[cfg(test)]
pub(crate) mod tests;
