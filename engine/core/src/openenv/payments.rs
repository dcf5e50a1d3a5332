//! What the server has been seen to pay. The protocol does not say what an episode that is cut short has missed.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::wire::Answer;
use crate::scoring::{Failure, FailureKind, StopReason};

/// The metric that marks an episode which a budget has ended.
pub(super) const TRUNCATED: &str = "truncated";

#[derive(Default)]
pub(super) struct Payments {
    any: AtomicBool,
    negative: AtomicBool,
    negative_outcome: AtomicBool,
}

impl Payments {
    pub fn count(&self, answer: &Answer) {
        let Some(reward) = answer.reward else { return };
        self.any.store(true, Relaxed);
        self.negative.fetch_or(reward < 0.0, Relaxed);
        self.negative_outcome.fetch_or(reward < 0.0 && answer.done, Relaxed);
    }

    pub fn has_paid(&self) -> bool {
        self.any.load(Relaxed)
    }

    /// An episode that had all its turns has only missed its outcome. One that ran out of tokens has missed turns too.
    pub fn may_have_escaped_penalty(&self, stop_reason: StopReason) -> bool {
        match stop_reason {
            StopReason::Turns => self.negative_outcome.load(Relaxed),
            _ => self.negative.load(Relaxed),
        }
    }
}

pub(super) fn cut_short(stop_reason: StopReason, problem: &str) -> Failure {
    let budget = if stop_reason == StopReason::Turns { "max_turns" } else { "max_episode_tokens" };
    Failure::new(FailureKind::Invalid, format!("`{budget}` cut the episode short, and {problem}"))
}
