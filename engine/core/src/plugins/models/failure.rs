//! The two ways in which a call to a model fails.

use rollout_sandbox::{Failure, FailureKind};

/// The question is at fault.
pub(super) fn refused(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::Plugin, message)
}

/// The question is not at fault, so the completion must not be blamed.
pub(super) fn unavailable(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::Unavailable, message)
}
