//! The vocabulary of the engine. The types that plugins see too are those of the WIT contract.

mod environment;
mod range;
mod reward;
#[cfg(feature = "train")]
mod sample;
#[cfg(feature = "train")]
mod trajectory;
mod values;

pub use environment::Environment;
pub use range::ScoreRange;
#[cfg(feature = "train")]
pub(crate) use reward::applies;
pub use reward::{GroupwiseReward, Reward};
pub(crate) use reward::{RewardFunction, is_completions_fault};
pub use rollout_sandbox::{
    Ending, Failure, FailureKind, Info, JsonObject, LogLine, Message, Opening, Outcome, Prompt, Rollout, Score, Split,
    StopReason, Task, Turn,
};
#[cfg(feature = "train")]
pub use sample::Sample;
#[cfg(feature = "train")]
pub(crate) use trajectory::{Group, Segment, TokenizedPrompt, Trajectory, outcomes_of, shared_task};
pub(crate) use values::as_text;
