//! Runs an episode on a thread of its own, so that a slow environment holds up neither decoding nor other episodes.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, Scope};

use crate::env::episode::{Action, EpisodeResult, Observation, run_episode};
use crate::types::{Environment, Failure, FailureKind, Task};

/// What an episode's thread tells the worker.
pub(super) enum EnvMessage {
    Observed(Observation),
    /// Always the last.
    Ended(EpisodeResult),
}

/// The worker's end of the thread, which ends when its episode does or when this is dropped.
pub(super) struct EnvThread {
    actions: Sender<Result<Action, Failure>>,
}

impl EnvThread {
    /// `send` gets each of the thread's messages. A thread that cannot start, or that panics, is a failed episode.
    pub fn spawn<'scope>(
        scope: &'scope Scope<'scope, '_>,
        start: impl FnOnce() -> Box<dyn Environment + 'scope> + Send + 'scope,
        task: &'scope Task,
        send: impl Fn(EnvMessage) + Clone + Send + 'scope,
    ) -> Self {
        let (actions, inbox) = channel();
        let failed = |cause: String| EpisodeResult::failed(Failure::new(FailureKind::Unavailable, cause));
        let send_from_thread = send.clone();
        let body = move || {
            let agent = |observation| {
                send_from_thread(EnvMessage::Observed(observation));
                inbox.recv().unwrap_or_else(|_| Err(Failure::new(FailureKind::Unavailable, "the run has ended")))
            };
            let result = catch_unwind(AssertUnwindSafe(|| run_episode(&mut *start(), task, agent)));
            let result = result.unwrap_or_else(|_| failed("the engine could not play the episode".into()));
            send_from_thread(EnvMessage::Ended(result));
        };
        if let Err(error) = thread::Builder::new().name("episode".to_owned()).spawn_scoped(scope, body) {
            send(EnvMessage::Ended(failed(format!("cannot start a thread: {error}"))));
        }
        Self { actions }
    }

    /// Answers the last observation.
    pub fn act(&self, action: Result<Action, Failure>) {
        // A thread that has stopped listening has sent its last message.
        drop(self.actions.send(action));
    }
}
