//! What a run tells its subscribers, as plain data, and how it is told to stop.

mod event;
mod reports;
mod stopper;
mod subscribers;
mod swap;

pub use event::{Event, RunStatus};
pub use reports::{Evaluation, EvaluationReport, Scores, StepReport};
pub(crate) use reports::{EvaluationSamples, PluginRecord};
pub use stopper::Stopper;
pub(crate) use subscribers::{Notes, Subscriber, Subscribers};
pub use swap::PluginSwap;
