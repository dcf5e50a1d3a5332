//! The thread that prepares new versions, and how the run and an embedding app talk to it.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::{Recent, Reloader};
use crate::plugins::set::Plugins;
use crate::{Error, Result};

const POLL_EVERY: Duration = Duration::from_millis(250);

enum Request {
    Commit { recent: Vec<Recent>, step_began: Instant },
    Swap { name: String, component: Arc<[u8]>, reply: Sender<Result<String>> },
}

/// Replaces the plugins of a run, from any thread or from a subscriber. [`crate::Training::swapper`] gives one.
#[derive(Clone, Debug)]
pub struct Swapper {
    /// Set while the run can take a new version.
    requests: Arc<Mutex<Option<Sender<Request>>>>,
}

impl Swapper {
    pub(crate) fn new() -> Self {
        Self { requests: Arc::default() }
    }

    /// Offers a new version of the plugin `name`, and blocks while it is compiled and tried on recent rollouts.
    ///
    /// If it is accepted, this gives its SHA-256, and it scores from the next step on, until the next swap or until
    /// the plugin's file changes.
    ///
    /// # Errors
    /// If the version is refused, the run has no such plugin, or the run is still loading or past its last step.
    /// The run goes on as it was.
    pub fn swap(&self, name: &str, component: &[u8]) -> Result<String> {
        let (reply, answer) = channel();
        self.send(Request::Swap { name: name.to_owned(), component: component.into(), reply });
        let closed = "cannot swap a plugin now: the run is still loading, or has made its last step";
        answer.recv().unwrap_or_else(|_| Err(Error::bad_plugin(closed.to_owned())))
    }

    /// A request that nobody takes is dropped, and whoever waits for its answer sees that.
    fn send(&self, request: Request) {
        if let Some(requests) = &*self.requests() {
            let _ = requests.send(request);
        }
    }

    fn requests(&self) -> MutexGuard<'_, Option<Sender<Request>>> {
        self.requests.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The run's end of the thread, which ends once this is closed or dropped.
pub(crate) struct Watcher {
    swapper: Swapper,
    commits: Receiver<Plugins>,
    /// Whether the last commit took too long, and is still to come.
    behind: bool,
    step_began: Instant,
}

/// What came of asking for the next step's plugins.
pub(crate) struct Commits {
    /// Oldest first.
    pub ready: Vec<Plugins>,
    /// Whether the wait ran out just now.
    pub gave_up: bool,
}

impl Watcher {
    pub fn start(mut reloader: Reloader, recent: Vec<Recent>, swapper: Swapper) -> Result<Self> {
        reloader.set_recent(recent);
        let (requests, inbox) = channel();
        let (outbox, commits) = channel();
        thread::Builder::new()
            .name("plugin-watcher".to_owned())
            .spawn(move || serve(reloader, &inbox, &outbox))
            .map_err(|error| Error::Engine(format!("cannot start the thread that watches the plugins: {error}")))?;
        *swapper.requests() = Some(requests);
        Ok(Self { swapper, commits, behind: false, step_began: Instant::now() })
    }

    /// Call this between steps. It waits up to `patience` for a version that is being prepared, and only once for each.
    pub fn commits(&mut self, recent: Vec<Recent>, patience: Duration) -> Result<Commits> {
        let late = if self.behind { self.receive(Duration::ZERO)? } else { None };
        let mut commits = Commits { ready: late.into_iter().collect(), gave_up: false };
        if !self.behind {
            self.swapper.send(Request::Commit { recent, step_began: self.step_began });
            commits.ready.extend(self.receive(patience)?);
            commits.gave_up = self.behind;
        }
        self.step_began = Instant::now();
        Ok(commits)
    }

    pub fn close(&self) {
        *self.swapper.requests() = None;
    }

    fn receive(&mut self, patience: Duration) -> Result<Option<Plugins>> {
        let received = self.commits.recv_timeout(patience);
        if matches!(received, Err(RecvTimeoutError::Disconnected)) {
            return Err(Error::Engine("the thread that watches the plugins has crashed".to_owned()));
        }
        self.behind = received.is_err();
        Ok(received.ok())
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.close();
    }
}

/// An answer that nobody waits for any more is no fault.
fn serve(mut reloader: Reloader, requests: &Receiver<Request>, commits: &Sender<Plugins>) {
    loop {
        match requests.recv_timeout(POLL_EVERY) {
            Ok(Request::Commit { recent, step_began }) => {
                if !recent.is_empty() {
                    reloader.set_recent(recent);
                }
                let _ = commits.send(reloader.commit(step_began));
            }
            Ok(Request::Swap { name, component, reply }) => drop(reply.send(reloader.offer(&name, component))),
            Err(RecvTimeoutError::Timeout) => reloader.prepare(),
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
