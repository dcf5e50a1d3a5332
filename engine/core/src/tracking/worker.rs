//! The thread that sends a run's entries to one tracker: in batches, at the tracker's pace, and through its faults.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use super::backend::TrackerBackend;
use super::entry::{Entry, Position};
use super::history;
use crate::events::RunStatus;
use crate::http::retry::{Backoff, RetryPolicy, RetryReason, RetryableError};

const BATCH_SIZE: usize = 256;
const HEARTBEAT: Duration = Duration::from_secs(30);
const FAULT_RETRIES: RetryPolicy =
    RetryPolicy { first_pause: Duration::from_secs(1), longest_pause: Duration::from_secs(60) };
/// Once the run has ended, these bound the attempts at one call and its wait for a rate limit.
const SHUTDOWN_ATTEMPTS: usize = 3;
const SHUTDOWN_RATE_LIMIT_WAIT: Duration = Duration::from_secs(120);

pub(super) enum QueueItem {
    Entry(Entry),
    /// All up to here is to be read from the run folder.
    Missed(Position),
}

#[derive(Clone, Copy)]
pub(super) struct Shutdown {
    pub status: RunStatus,
    /// The last entry, if the queue had no room for it.
    pub missed: Option<Position>,
}

pub(super) enum WorkerEvent {
    Note(String),
    Warning(String),
    /// The tracker has answered, and will be called again then.
    NextCall(Instant),
}

/// The worker's ends of its channels.
pub(super) struct WorkerChannels {
    pub items: Receiver<QueueItem>,
    pub shutdown: Receiver<Shutdown>,
    pub events: Sender<WorkerEvent>,
}

pub(super) struct TrackerWorker {
    backend: PacedBackend,
    control: Control,
    folder: PathBuf,
    /// The tracker has all up to here, or gets it with the batch that is being filled.
    last: Option<Position>,
}

/// Keeps the backend's interval between calls.
struct PacedBackend {
    inner: Box<dyn TrackerBackend>,
    next_call: Instant,
}

/// What passes between the worker and the run, apart from entries.
struct Control {
    name: &'static str,
    shutdown_signal: Receiver<Shutdown>,
    shutdown: Option<Shutdown>,
    events: Sender<WorkerEvent>,
    has_warned: bool,
}

impl TrackerWorker {
    /// Returns once the run has ended, and the tracker has all of it or has been given up on.
    pub fn run(name: &'static str, backend: Box<dyn TrackerBackend>, folder: PathBuf, channels: WorkerChannels) {
        let WorkerChannels { items, shutdown, events } = channels;
        let mut worker = Self {
            backend: PacedBackend { inner: backend, next_call: Instant::now() },
            control: Control { name, shutdown_signal: shutdown, shutdown: None, events, has_warned: false },
            folder,
            last: None,
        };
        if let Err(problem) = worker.send_all(&items) {
            worker.control.emit(WorkerEvent::Warning(format!("{name} did not get all of this run: {problem}")));
        }
    }

    fn send_all(&mut self, items: &Receiver<QueueItem>) -> Result<(), String> {
        self.last = self.call_with_retries(|backend| backend.open())?;
        if let Some(address) = self.backend.inner.address() {
            self.control.emit(WorkerEvent::Note(format!("{} shows this run at {address}", self.control.name)));
        }
        loop {
            match items.recv_timeout(HEARTBEAT) {
                Ok(first) => {
                    // What comes meanwhile joins the batch.
                    self.backend.wait_for_interval();
                    self.send([first].into_iter().chain(items.try_iter()))?;
                }
                Err(RecvTimeoutError::Timeout) => self.backend.call(|backend| backend.heartbeat()),
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        self.control.run_ends_within(Duration::ZERO);
        let shutdown = self.control.shutdown.unwrap_or(Shutdown { status: RunStatus::Failed, missed: None });
        self.send(shutdown.missed.map(QueueItem::Missed))?;
        self.call_with_retries(|backend| backend.close(shutdown.status))
    }

    fn send(&mut self, items: impl IntoIterator<Item = QueueItem>) -> Result<(), String> {
        let mut batch = Vec::new();
        for item in items {
            match item {
                QueueItem::Entry(entry) => self.add(entry, &mut batch)?,
                QueueItem::Missed(last) => {
                    history::entries(&self.folder, last).try_for_each(|entry| self.add(entry, &mut batch))?;
                }
            }
        }
        if batch.is_empty() { Ok(()) } else { self.call_with_retries(|backend| backend.send(&batch)) }
    }

    fn add(&mut self, entry: Entry, batch: &mut Vec<Entry>) -> Result<(), String> {
        if Some(entry.position) > self.last {
            self.last = Some(entry.position);
            batch.push(entry);
        }
        if batch.len() == BATCH_SIZE {
            self.call_with_retries(|backend| backend.send(batch))?;
            batch.clear();
        }
        Ok(())
    }

    /// Tries for as long as the run lasts, and a little after that.
    fn call_with_retries<T>(
        &mut self,
        mut call: impl FnMut(&mut dyn TrackerBackend) -> Result<T, RetryableError>,
    ) -> Result<T, String> {
        let interval = self.backend.inner.interval();
        let mut attempts_left = SHUTDOWN_ATTEMPTS;
        let mut wait_left = SHUTDOWN_RATE_LIMIT_WAIT;
        let mut rate_limit_backoff = RetryPolicy::DEFAULT.backoff();
        let wait_or_give_up = |error: RetryableError, backoff: &mut Backoff| match error.reason {
            RetryReason::RateLimit => {
                let pause = error.retry_after.unwrap_or(rate_limit_backoff.next_pause());
                let pause = pause.clamp(RetryPolicy::DEFAULT.first_pause, FAULT_RETRIES.longest_pause);
                if self.control.run_ends_within(Duration::ZERO) {
                    let problem = format!("its rate limit lasted over {SHUTDOWN_RATE_LIMIT_WAIT:?}");
                    wait_left = wait_left.checked_sub(pause).ok_or(problem)?;
                }
                self.control.emit(WorkerEvent::NextCall(Instant::now() + pause.max(interval)));
                thread::sleep(pause);
                Ok(())
            }
            RetryReason::Fault => {
                self.control.warn_once(&error.message);
                if self.control.run_ends_within(backoff.next_pause()) {
                    attempts_left -= 1;
                }
                if attempts_left == 0 { Err(error.message) } else { Ok(()) }
            }
        };
        let value = FAULT_RETRIES.run(|| self.backend.call(&mut call), wait_or_give_up)?;
        self.control.emit(WorkerEvent::NextCall(self.backend.next_call));
        Ok(value)
    }
}

impl PacedBackend {
    fn call<T>(&mut self, call: impl FnOnce(&mut dyn TrackerBackend) -> T) -> T {
        self.wait_for_interval();
        let result = call(self.inner.as_mut());
        self.next_call = Instant::now() + self.inner.interval();
        result
    }

    fn wait_for_interval(&self) {
        thread::sleep(self.next_call.saturating_duration_since(Instant::now()));
    }
}

impl Control {
    /// Waits that long, unless the run ends or has ended.
    fn run_ends_within(&mut self, wait: Duration) -> bool {
        let received = self.shutdown_signal.recv_timeout(wait);
        self.shutdown = self.shutdown.or(received.ok());
        !matches!(received, Err(RecvTimeoutError::Timeout))
    }

    fn warn_once(&mut self, problem: &str) {
        if !std::mem::replace(&mut self.has_warned, true) {
            self.emit(WorkerEvent::Warning(format!("cannot report to {}, and will keep trying: {problem}", self.name)));
        }
    }

    fn emit(&self, event: WorkerEvent) {
        let _ = self.events.send(event);
    }
}
