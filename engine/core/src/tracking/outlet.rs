//! The run's end of the queue to one tracker.

use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use super::courier::{Courier, Ending, News, Parcel};
use super::entry::{Entry, Phase, Place};
use super::sink::Sink;
use crate::Result;
use crate::events::{Event, Subscribers};

const QUEUE: usize = 2048;
/// The end of a run leaves a tracker behind that has not answered for this long.
const LAST_WAIT: Duration = Duration::from_secs(10);

pub(super) struct Outlet {
    queue: SyncSender<Parcel>,
    ending: Sender<Ending>,
    /// The last entry, if the queue had no room for it.
    missed: Option<Place>,
    listener: Listener,
}

/// Hears the courier.
pub(super) struct Listener {
    name: &'static str,
    news: Receiver<News>,
    /// From when the tracker's silence counts.
    quiet_since: Instant,
}

impl Outlet {
    /// The tracker first gets what it lacks of `steps_done`.
    pub fn start(name: &'static str, sink: Box<dyn Sink>, folder: &Path, steps_done: u64) -> Result<Self, String> {
        let (queue, parcels) = mpsc::sync_channel(QUEUE);
        let (ending, end) = mpsc::channel();
        let (teller, news) = mpsc::channel();
        if steps_done > 0 {
            let _ = queue.try_send(Parcel::Missed(Place { step: steps_done, phase: Phase::Eval }));
        }
        let courier = Courier::new(name, sink, folder.to_owned(), end, teller);
        let started = thread::Builder::new().name("tracker".to_owned()).spawn(move || courier.run(&parcels));
        started.map_err(|error| format!("cannot start a thread: {error}"))?;
        Ok(Self { queue, ending, missed: None, listener: Listener { name, news, quiet_since: Instant::now() } })
    }

    /// If the queue is full, the entry's figures are read from the run folder later.
    pub fn offer(&mut self, entry: Entry) {
        let place = entry.place;
        let mut parcels = self.missed.map(Parcel::Missed).into_iter().chain([Parcel::Entry(entry)]);
        let is_queued = parcels.all(|parcel| self.queue.try_send(parcel).is_ok());
        self.missed = (!is_queued).then_some(place);
    }

    pub fn pass_on_news(&mut self, subscribers: &mut Subscribers) {
        while let Ok(news) = self.listener.news.try_recv() {
            self.listener.hear(news, subscribers);
        }
    }

    pub fn close(mut self, failed: bool) -> Listener {
        let _ = self.ending.send(Ending { failed, missed: self.missed });
        self.listener.quiet_since = self.listener.quiet_since.max(Instant::now());
        self.listener
    }
}

impl Listener {
    /// Waits for the rest to be sent, for as long as the tracker answers.
    pub fn wait(mut self, subscribers: &mut Subscribers) {
        loop {
            match self.news.recv_timeout((self.quiet_since + LAST_WAIT).saturating_duration_since(Instant::now())) {
                Ok(news) => self.hear(news, subscribers),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    let warning = format!("{} did not get all of this run: it did not answer in time", self.name);
                    return subscribers.tell(&Event::Warning(&warning));
                }
            }
        }
    }

    fn hear(&mut self, news: News, subscribers: &mut Subscribers) {
        match news {
            News::Note(note) => subscribers.tell(&Event::Note(&note)),
            News::Warning(warning) => subscribers.tell(&Event::Warning(&warning)),
            News::NextCall(at) => self.quiet_since = self.quiet_since.max(at),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::sink::Setback;
    use super::*;

    struct Stuck {
        release: Receiver<()>,
        steps: Sender<u64>,
    }

    impl Sink for Stuck {
        fn open(&mut self) -> Result<Option<Place>, Setback> {
            self.release.recv().unwrap();
            Ok(None)
        }

        fn send(&mut self, entries: &[Entry]) -> Result<(), Setback> {
            entries.iter().for_each(|entry| self.steps.send(entry.place.step).unwrap());
            Ok(())
        }
    }

    #[test]
    fn steps_that_find_the_queue_full_are_read_from_the_run_folder() {
        let folder = tempfile::tempdir().unwrap();
        let lines: Vec<_> = (1..=3 * QUEUE).map(|step| format!("{{\"step\": {step}}}\n")).collect();
        std::fs::write(folder.path().join("metrics.jsonl"), lines.concat()).unwrap();
        let (unstick, release) = mpsc::channel();
        let (steps, received) = mpsc::channel();
        let mut outlet = Outlet::start("it", Box::new(Stuck { release, steps }), folder.path(), 0).unwrap();
        let mut entries = lines.iter().map(|line| Entry::of_line(line).unwrap());

        entries.by_ref().take(QUEUE + 10).for_each(|entry| outlet.offer(entry));
        assert!(outlet.missed.is_some());
        unstick.send(()).unwrap();
        assert!(received.iter().take(QUEUE).eq(1..=QUEUE as u64));
        entries.for_each(|entry| outlet.offer(entry));
        drop(outlet.close(false));
        assert!(received.iter().eq(QUEUE as u64 + 1..=3 * QUEUE as u64));
    }
}
