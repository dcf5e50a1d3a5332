//! What the server has been seen to pay. The protocol does not say what an episode that is cut short has missed.

use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::wire::StepResponse;
use crate::types::{Failure, FailureKind, StopReason};

/// The metric that marks an episode which a budget has ended.
pub(super) const TRUNCATED: &str = "truncated";

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(crate) struct Paid {
    any: bool,
    negative: bool,
    negative_outcome: bool,
}

#[derive(Default)]
pub(crate) struct Payments(Mutex<Paid>);

impl Payments {
    pub fn so_far(&self) -> Paid {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, more: Paid) {
        let mut paid = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        paid.any |= more.any;
        paid.negative |= more.negative;
        paid.negative_outcome |= more.negative_outcome;
    }

    pub(super) fn count(&self, answer: &StepResponse) {
        let Some(reward) = answer.reward else { return };
        self.add(Paid { any: true, negative: reward < 0.0, negative_outcome: reward < 0.0 && answer.done });
    }

    pub(super) fn has_paid(&self) -> bool {
        self.so_far().any
    }

    /// An episode that had all its turns has only missed its outcome. One that ran out of tokens has missed turns too.
    pub(super) fn may_have_escaped_penalty(&self, stop_reason: StopReason) -> bool {
        match stop_reason {
            StopReason::Turns => self.so_far().negative_outcome,
            _ => self.so_far().negative,
        }
    }
}

pub(super) fn cut_short(stop_reason: StopReason, problem: &str) -> Failure {
    let budget = if stop_reason == StopReason::Turns { "max_turns" } else { "max_episode_tokens" };
    Failure::new(FailureKind::Invalid, format!("`{budget}` cut the episode short, and {problem}"))
}
