//! From rollouts to rewards. Nothing here needs the policy.
//!
//! | file | job |
//! |---|---|
//! | `set` | all that pays a run's trajectories |
//! | `spec` | each reward's name, weight and rule for failures, and their weighted sum |
//! | `scorer` | the threads that call the reward functions |
//! | `accounting` | what a failed call is worth |
//! | `passing` | which completions pass, for pass@k |
//! | `samples` | scored groups as people read them |
//! | `rollout_scorer` | scoring rollouts that an app holds in memory |
//! | `file_scores`, `completions`, `recorded` | scoring a file of completions |

#[cfg(feature = "train")]
pub(crate) mod accounting;
pub(crate) mod completions;
pub(crate) mod file_scores;
#[cfg(feature = "train")]
pub(crate) mod passing;
pub(crate) mod recorded;
pub(crate) mod rollout_scorer;
#[cfg(feature = "train")]
pub(crate) mod samples;
pub(crate) mod scorer;
#[cfg(feature = "train")]
pub(crate) mod set;
pub(crate) mod spec;
