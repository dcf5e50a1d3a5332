//! What a run tells its subscribers, as plain data, and how it is told to stop.

#[cfg(feature = "train")]
mod event;
mod notes;
#[cfg(feature = "train")]
mod reports;
#[cfg(feature = "train")]
mod stopper;
#[cfg(feature = "train")]
mod subscribers;
#[cfg(feature = "train")]
mod swap;

pub(crate) use notes::Notes;
#[cfg(feature = "train")]
pub use {
    event::{Event, RunStatus},
    reports::{Evaluation, EvaluationReport, HeldOutLoss, Scores, StepReport},
    stopper::Stopper,
    swap::PluginSwap,
};
#[cfg(feature = "train")]
pub(crate) use {
    reports::{EvaluationSamples, PluginRecord},
    subscribers::{Subscriber, Subscribers},
};
