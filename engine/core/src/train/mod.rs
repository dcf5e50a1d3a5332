//! A training run. Read `trainer` first: it holds the step.
//!
//! | file | job |
//! |---|---|
//! | `training`, `handle` | the builder, and the run as its caller holds it |
//! | `start`, `preflight`, `setup`, `prompts` | checks and loading |
//! | `run`, `summary` | evaluation, swaps, steps and saving; how it went |
//! | `checkpoint`, `saving`, `resume`, `claim`, `disk` | checkpoints; what may be carried on; the lock; safe writes |
//! | `inputs`, `identity`, `own_files` | what a run began with; its hashes; which files are the engine's |
//! | `provenance` | what travels with weights that leave their run |
//! | `held_out`, `repeats` | which tasks are held out; when two are the same |
//! | `trainer` | one step |
//! | `tasks`, `draws` | where tasks come from; their order, and the key of every random draw |
//! | `model`, `memory` | the model's files, and tasks as token ids; what a step will need |
//! | `episode`, `dialogue`, `collect`, `judge` | what is sampled; building one turn by turn; sampling a batch; scoring it |
//! | `resample`, `waves` | replacing groups that have no signal; learning from a large step in parts |
//! | `gradient` | the forward and backward passes |
//! | `metrics`, `evaluation`, `health` | a step's figures; held-out results; warnings |
//! | `accounting`, `passing`, `excerpts` | what a failed call is worth; what passes, for pass@k; live samples |
//! | `evaluate`, `dry_run` | an evaluation with no run; a run's checks with no policy |
//! | `failures`, `relevance` | when failed calls end a run; refusing a plugin that applies to no task |
//! | `events`, `folder`, `samples` | what subscribers are told; the run folder; its `samples.jsonl` |
//! | `ranks` | sharing the work among the processes of a job |
//! | `sampler` | rollouts for an embedding program, without training |
//! | `bench` | the same step on a fixed workload |

mod accounting;
pub(crate) mod bench;
pub(crate) mod checkpoint;
mod claim;
mod collect;
mod dialogue;
mod disk;
mod draws;
pub(crate) mod dry_run;
mod episode;
pub(crate) mod evaluate;
pub(crate) mod evaluation;
pub(crate) mod events;
mod excerpts;
mod failures;
mod folder;
mod gradient;
pub(crate) mod handle;
pub(crate) mod hardware;
mod health;
mod held_out;
mod identity;
mod inputs;
mod judge;
mod memory;
mod metrics;
pub(crate) mod model;
pub(crate) mod own_files;
mod passing;
mod preflight;
mod prompts;
pub(crate) mod provenance;
pub(crate) mod ranks;
mod relevance;
mod repeats;
mod resample;
mod resume;
mod run;
pub(crate) mod sampler;
pub(crate) mod samples;
mod saving;
pub(crate) mod setup;
mod start;
pub(crate) mod summary;
mod tasks;
mod trainer;
pub(crate) mod training;
mod waves;

#[cfg(test)]
mod method_tests;
#[cfg(test)]
mod tests;
