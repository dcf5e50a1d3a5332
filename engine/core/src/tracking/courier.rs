//! The thread that takes a run's entries to one tracker: in batches, at the tracker's pace, and through its faults.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use super::backlog;
use super::entry::{Entry, Place};
use super::sink::{Setback, Sink};
use crate::Result;
use crate::http::retry::{FIRST_PAUSE, back_off};

const BATCH: usize = 256;
const HEARTBEAT: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Once the run has ended, these bound the attempts at one call and its wait for a rate limit.
const LAST_ATTEMPTS: usize = 3;
const LAST_PATIENCE: Duration = Duration::from_secs(120);

pub(super) enum Parcel {
    Entry(Entry),
    /// All up to here is to be read from the run folder.
    Missed(Place),
}

#[derive(Clone, Copy)]
pub(super) struct Ending {
    pub failed: bool,
    /// The last entry, if the queue had no room for it.
    pub missed: Option<Place>,
}

pub(super) enum News {
    Note(String),
    Warning(String),
    /// The tracker has answered, and will be called again then.
    NextCall(Instant),
}

pub(super) struct Courier {
    name: &'static str,
    sink: Box<dyn Sink>,
    folder: PathBuf,
    end: Receiver<Ending>,
    ending: Option<Ending>,
    news: Sender<News>,
    has_warned: bool,
    /// The tracker has all up to here, or gets it with the batch that is being filled.
    last: Option<Place>,
    next_call: Instant,
}

impl Courier {
    pub fn new(
        name: &'static str,
        sink: Box<dyn Sink>,
        folder: PathBuf,
        end: Receiver<Ending>,
        news: Sender<News>,
    ) -> Self {
        Self { name, sink, folder, end, ending: None, news, has_warned: false, last: None, next_call: Instant::now() }
    }

    pub fn run(mut self, queue: &Receiver<Parcel>) {
        if let Err(problem) = self.deliver(queue) {
            self.tell(News::Warning(format!("{} did not get all of this run: {problem}", self.name)));
        }
    }

    fn deliver(&mut self, queue: &Receiver<Parcel>) -> Result<(), String> {
        self.last = self.persist(|sink| sink.open())?;
        if let Some(address) = self.sink.address() {
            self.tell(News::Note(format!("{} shows this run at {address}", self.name)));
        }
        loop {
            match queue.recv_timeout(HEARTBEAT) {
                Ok(first) => {
                    // What comes meanwhile joins the batch.
                    self.await_turn();
                    self.send([first].into_iter().chain(queue.try_iter()))?;
                }
                Err(RecvTimeoutError::Timeout) => {
                    self.sink.heartbeat();
                    self.next_call = Instant::now() + self.sink.interval();
                }
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        self.await_end(Duration::ZERO);
        let Ending { failed, missed } = self.ending.unwrap_or(Ending { failed: true, missed: None });
        self.send(missed.map(Parcel::Missed))?;
        self.persist(|sink| sink.close(failed))
    }

    fn send(&mut self, parcels: impl IntoIterator<Item = Parcel>) -> Result<(), String> {
        let mut batch = Vec::new();
        for parcel in parcels {
            match parcel {
                Parcel::Entry(entry) => self.add(entry, &mut batch)?,
                Parcel::Missed(last) => {
                    backlog::entries(&self.folder, last).try_for_each(|entry| self.add(entry, &mut batch))?;
                }
            }
        }
        if batch.is_empty() { Ok(()) } else { self.persist(|sink| sink.send(&batch)) }
    }

    fn add(&mut self, entry: Entry, batch: &mut Vec<Entry>) -> Result<(), String> {
        if Some(entry.place) > self.last {
            self.last = Some(entry.place);
            batch.push(entry);
        }
        if batch.len() == BATCH {
            self.persist(|sink| sink.send(batch))?;
            batch.clear();
        }
        Ok(())
    }

    /// Tries for as long as the run lasts, and a little after that.
    fn persist<T>(&mut self, mut call: impl FnMut(&mut dyn Sink) -> Result<T, Setback>) -> Result<T, String> {
        let mut pause = 2 * FIRST_PAUSE;
        let mut last_attempts = LAST_ATTEMPTS;
        let mut patience = LAST_PATIENCE;
        let mut rate_limits = 0;
        loop {
            self.await_turn();
            let outcome = call(self.sink.as_mut());
            self.next_call = Instant::now() + self.sink.interval();
            match outcome {
                Ok(value) => {
                    self.tell(News::NextCall(self.next_call));
                    return Ok(value);
                }
                Err(Setback::RateLimited { retry_after }) => {
                    let wait = retry_after.unwrap_or_else(|| back_off(rate_limits)).clamp(FIRST_PAUSE, LONGEST_PAUSE);
                    rate_limits += 1;
                    if self.await_end(Duration::ZERO) {
                        let problem = format!("its rate limit lasted over {LAST_PATIENCE:?}");
                        patience = patience.checked_sub(wait).ok_or(problem)?;
                    }
                    self.next_call = self.next_call.max(Instant::now() + wait);
                    self.tell(News::NextCall(self.next_call));
                }
                Err(Setback::Failed(problem)) => {
                    if !std::mem::replace(&mut self.has_warned, true) {
                        let name = self.name;
                        self.tell(News::Warning(format!("cannot report to {name}, and will keep trying: {problem}")));
                    }
                    if self.await_end(pause) {
                        last_attempts -= 1;
                    }
                    if last_attempts == 0 {
                        return Err(problem);
                    }
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
            }
        }
    }

    fn await_turn(&self) {
        thread::sleep(self.next_call.saturating_duration_since(Instant::now()));
    }

    /// Whether the run has ended, or does within `wait`.
    fn await_end(&mut self, wait: Duration) -> bool {
        let heard = self.end.recv_timeout(wait);
        self.ending = self.ending.or(heard.ok());
        !matches!(heard, Err(RecvTimeoutError::Timeout))
    }

    fn tell(&self, news: News) {
        let _ = self.news.send(news);
    }
}
