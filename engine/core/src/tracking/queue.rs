//! The run's end of the queue to one tracker.

use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use super::backend::TrackerBackend;
use super::entry::{Entry, Phase, Position};
use super::worker::{QueueItem, Shutdown, TrackerWorker, WorkerChannels, WorkerEvent};
use crate::events::{Event, RunStatus, Subscribers};

const CAPACITY: usize = 2048;
/// The end of a run leaves a tracker behind that has not answered for this long.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct TrackerQueue {
    items: SyncSender<QueueItem>,
    shutdown: Sender<Shutdown>,
    /// The last entry, if the queue had no room for it.
    missed: Option<Position>,
    worker: WorkerHandle,
}

/// Receives the worker's events.
pub(super) struct WorkerHandle {
    name: &'static str,
    events: Receiver<WorkerEvent>,
    /// From when the tracker's silence counts.
    quiet_since: Instant,
}

impl TrackerQueue {
    /// The tracker first gets what it lacks of `steps_done`.
    pub fn start(
        name: &'static str,
        backend: Box<dyn TrackerBackend>,
        folder: &Path,
        steps_done: u64,
    ) -> Result<Self, String> {
        let (items, item_receiver) = mpsc::sync_channel(CAPACITY);
        let (shutdown, shutdown_receiver) = mpsc::channel();
        let (event_sender, events) = mpsc::channel();
        if steps_done > 0 {
            let _ = items.try_send(QueueItem::Missed(Position { step: steps_done, phase: Phase::Eval }));
        }
        let channels = WorkerChannels { items: item_receiver, shutdown: shutdown_receiver, events: event_sender };
        let folder = folder.to_owned();
        let work = move || TrackerWorker::run(name, backend, folder, channels);
        let started = thread::Builder::new().name("tracker".to_owned()).spawn(work);
        started.map_err(|error| format!("cannot start a thread: {error}"))?;
        Ok(Self { items, shutdown, missed: None, worker: WorkerHandle { name, events, quiet_since: Instant::now() } })
    }

    /// If the queue is full, the entry's metrics are read from the run folder later.
    pub fn push(&mut self, entry: Entry) {
        let position = entry.position;
        let mut items = self.missed.map(QueueItem::Missed).into_iter().chain([QueueItem::Entry(entry)]);
        let is_queued = items.all(|item| self.items.try_send(item).is_ok());
        self.missed = (!is_queued).then_some(position);
    }

    pub fn forward_events(&mut self, subscribers: &mut Subscribers) {
        while let Ok(event) = self.worker.events.try_recv() {
            self.worker.handle(event, subscribers);
        }
    }

    pub fn close(mut self, status: RunStatus) -> WorkerHandle {
        let _ = self.shutdown.send(Shutdown { status, missed: self.missed });
        self.worker.quiet_since = self.worker.quiet_since.max(Instant::now());
        self.worker
    }
}

impl WorkerHandle {
    /// Waits for the rest to be sent, for as long as the tracker answers.
    pub fn wait(mut self, subscribers: &mut Subscribers) {
        loop {
            let deadline = self.quiet_since + SHUTDOWN_TIMEOUT;
            match self.events.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(event) => self.handle(event, subscribers),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    let warning = format!("{} did not get all of this run: it did not answer in time", self.name);
                    return subscribers.emit(&Event::Warning(&warning));
                }
            }
        }
    }

    fn handle(&mut self, event: WorkerEvent, subscribers: &mut Subscribers) {
        match event {
            WorkerEvent::Note(note) => subscribers.emit(&Event::Note(&note)),
            WorkerEvent::Warning(warning) => subscribers.emit(&Event::Warning(&warning)),
            WorkerEvent::NextCall(at) => self.quiet_since = self.quiet_since.max(at),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::retry::RetryableError;

    struct Stuck {
        release: Receiver<()>,
        steps: Sender<u64>,
    }

    impl TrackerBackend for Stuck {
        fn open(&mut self) -> Result<Option<Position>, RetryableError> {
            self.release.recv().unwrap();
            Ok(None)
        }

        fn send(&mut self, entries: &[Entry]) -> Result<(), RetryableError> {
            entries.iter().for_each(|entry| self.steps.send(entry.position.step).unwrap());
            Ok(())
        }
    }

    #[test]
    fn steps_that_find_the_queue_full_are_read_from_the_run_folder() {
        let folder = tempfile::tempdir().unwrap();
        let lines: Vec<_> = (1..=3 * CAPACITY).map(|step| format!("{{\"step\": {step}}}\n")).collect();
        std::fs::write(folder.path().join("metrics.jsonl"), lines.concat()).unwrap();
        let (unstick, release) = mpsc::channel();
        let (steps, received) = mpsc::channel();
        let mut queue = TrackerQueue::start("it", Box::new(Stuck { release, steps }), folder.path(), 0).unwrap();
        let mut entries = lines.iter().map(|line| Entry::of_line(line).unwrap());

        entries.by_ref().take(CAPACITY + 10).for_each(|entry| queue.push(entry));
        assert!(queue.missed.is_some());
        unstick.send(()).unwrap();
        assert!(received.iter().take(CAPACITY).eq(1..=CAPACITY as u64));
        entries.for_each(|entry| queue.push(entry));
        drop(queue.close(RunStatus::Finished));
        assert!(received.iter().eq(CAPACITY as u64 + 1..=3 * CAPACITY as u64));
    }
}
