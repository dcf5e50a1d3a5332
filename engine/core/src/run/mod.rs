//! A training run: evaluate, make the steps, save, evaluate again.
//!
//! | file | job |
//! |---|---|
//! | `training`, `handle` | the builder, and the run as its caller holds it |
//! | `preflight`, `resume` | all that can refuse a run; what may be carried on |
//! | `start` | from the settings to a run that is ready for its next step |
//! | `state` | the run's loop: swaps, steps, evaluations and checkpoints |
//! | `warm_start` | going on from a checkpoint of a run with supervised steps |
//! | `baselines` | the evaluations that the last one is compared with |
//! | `event_bus` | who is told of each event |
//! | `folder`, `logs` | writing the run folder; its `metrics.jsonl` and `samples.jsonl` |
//! | `dry_run` | a run's checks, with no policy |

mod baselines;
mod default_rate;
pub(crate) mod dry_run;
mod event_bus;
mod folder;
pub(crate) mod handle;
mod logs;
mod preflight;
mod resume;
mod start;
mod state;
pub(crate) mod training;
mod warm_start;
