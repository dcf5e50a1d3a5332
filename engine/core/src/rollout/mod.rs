//! Collecting trajectories. Training, evaluation, sampling and every rank of a job use the one `worker`.
//!
//! | file | job |
//! |---|---|
//! | `worker` | samples a batch of groups, and has each trajectory scored as it ends |
//! | `builder` | one trajectory under way: its tokens, its transcript and its limits |
//! | `scripted` | rollouts of given replies and of the plugins' demonstrations, with no policy |
//! | `env_thread` | the thread on which an episode's environment runs |

pub(crate) mod builder;
mod env_thread;
pub(crate) mod scripted;
pub(crate) mod worker;
