//! The vocabulary of the engine. The types that plugins see too are those of the WIT contract.

mod environment;
mod range;
mod reward;
mod sample;
mod trajectory;
mod values;

pub use environment::Environment;
pub use range::ScoreRange;
pub use reward::{GroupwiseReward, Reward};
pub(crate) use reward::{RewardFunction, applies, is_completions_fault};
pub use rollout_sandbox::{
    Ending, Failure, FailureKind, Info, JsonObject, LogLine, Message, Opening, Outcome, Prompt, Rollout, Score, Split,
    StopReason, Task, Turn,
};
pub use sample::Sample;
pub(crate) use trajectory::{Group, Segment, TokenizedPrompt, Trajectory, outcomes_of};
pub(crate) use values::as_text;
