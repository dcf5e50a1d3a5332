//! Those who are told of events.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;

use super::event::Event;
use super::notes::Notes;
use crate::types::Sample;
use crate::{Error, Result};

/// A part of the engine that follows a run through its events, as an app does.
pub(crate) trait Subscriber: Send {
    /// What is added to `warnings` is shown to the user, and kept in the summary.
    fn on_event(&mut self, event: &Event, warnings: &mut Vec<String>) -> Result<()>;
}

type Callback = Box<dyn FnMut(&Event) + Send>;

/// The embedding program's subscribers. A clone tells the same ones.
#[derive(Clone, Default)]
pub(crate) struct Subscribers(Arc<Mutex<Vec<Callback>>>);

impl Subscribers {
    pub fn of(subscriber: impl FnMut(&Event) + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(vec![Box::new(subscriber)])))
    }

    pub fn add(&mut self, subscriber: impl FnMut(&Event) + Send + 'static) {
        self.all().push(Box::new(subscriber));
    }

    pub fn emit(&mut self, event: &Event) {
        self.all().iter_mut().for_each(|subscriber| subscriber(event));
    }

    /// Notes from other threads, while the run's own waits for a plugin. A thread passes them on, so that no sender
    /// waits for a subscriber, which may itself be waiting for a swap.
    pub fn notes(&self) -> Result<Notes> {
        let (sender, notes) = mpsc::channel::<String>();
        let subscribers = Arc::downgrade(&self.0);
        let relay = move || {
            let heard = notes.iter().map_while(|note| Some((note, subscribers.upgrade()?)));
            heard.for_each(|(note, subscribers)| Self(subscribers).emit(&Event::Note(&note)));
        };
        let started = thread::Builder::new().name("notes".to_owned()).spawn(relay);
        started.map_err(|error| Error::Engine(format!("cannot start a thread: {error}")))?;
        Ok(Box::new(move |note| drop(sender.send(note.to_owned()))))
    }

    pub fn emit_logs<'a>(&mut self, samples: impl IntoIterator<Item = &'a Sample>) {
        for (plugin, outcome) in samples.into_iter().flat_map(|sample| &sample.outcomes) {
            outcome.log.iter().for_each(|line| self.emit(&Event::Logged { plugin, line }));
        }
    }

    pub fn warn(&mut self, warnings: &[String]) {
        warnings.iter().for_each(|warning| self.emit(&Event::Warning(warning)));
    }

    fn all(&self) -> MutexGuard<'_, Vec<Callback>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Subscriber for Subscribers {
    fn on_event(&mut self, event: &Event, _warnings: &mut Vec<String>) -> Result<()> {
        self.emit(event);
        Ok(())
    }
}
