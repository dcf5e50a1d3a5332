//! What a run tells its subscribers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;

use super::evaluation::{Evaluation, EvaluationSamples};
use super::samples::Sample;
use crate::models::Notes;
use crate::scoring::{LogLine, Plugins};
use crate::swap::PluginSwap;
use crate::{Error, Result};

/// Something that happened in a run. Text in an event may quote a plugin or a data file.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// What the run chose or did.
    Note(&'a str),
    /// Something is amiss, and the run goes on.
    Warning(&'a str),
    /// The model's weights are being fetched.
    #[non_exhaustive]
    Downloading {
        bytes: u64,
        total_bytes: u64,
    },
    /// An evaluation begins.
    #[non_exhaustive]
    Evaluating {
        tasks: usize,
    },
    Evaluated(&'a EvaluationReport),
    /// The steps begin.
    #[non_exhaustive]
    Training {
        max_steps: u64,
        /// Above 0 in a run that was resumed.
        steps_done: u64,
    },
    Stepped(&'a StepReport),
    /// A plugin changed, between two steps. A version that was refused is a [`Event::Warning`].
    Swapped(&'a PluginSwap),
    /// A plugin wrote to its log. The lines of a step or an evaluation come just before its report.
    #[non_exhaustive]
    Logged {
        plugin: &'a str,
        line: &'a LogLine,
    },
}

/// One finished step.
#[derive(Debug)]
pub struct StepReport {
    /// Counted from 1.
    pub step: u64,
    /// The figures of `metrics.jsonl`. NaN stands for its `null`.
    pub metrics: BTreeMap<String, f64>,
    /// The versions that scored it.
    pub(crate) plugins: Option<Plugins>,
    pub(crate) samples: Vec<Sample>,
}

/// One finished evaluation.
#[derive(Debug)]
pub struct EvaluationReport {
    /// How many steps came before it.
    pub step: u64,
    /// Whether these are the completions from before training, scored again because a reward has changed.
    pub rescored: bool,
    pub results: Evaluation,
    pub(crate) samples: EvaluationSamples,
}

type Subscriber = Box<dyn FnMut(&Event) + Send>;

#[derive(Clone, Default)]
pub(crate) struct Subscribers(Arc<Mutex<Vec<Subscriber>>>);

impl Subscribers {
    pub fn add(&mut self, subscriber: impl FnMut(&Event) + Send + 'static) {
        self.all().push(Box::new(subscriber));
    }

    pub fn tell(&mut self, event: &Event) {
        self.all().iter_mut().for_each(|subscriber| subscriber(event));
    }

    /// Notes from other threads, while the run's own waits for a plugin. A thread passes them on, so that no sender
    /// waits for a subscriber, which may itself be waiting for a swap.
    pub fn notes(&self) -> Result<Notes> {
        let ((sender, notes), subscribers) = (mpsc::channel::<String>(), Arc::downgrade(&self.0));
        let relay = move || {
            let heard = notes.iter().map_while(|note| Some((note, subscribers.upgrade()?)));
            heard.for_each(|(note, subscribers)| Self(subscribers).tell(&Event::Note(&note)));
        };
        let started = thread::Builder::new().name("notes".to_owned()).spawn(relay);
        started.map_err(|error| Error::Engine(format!("cannot start a thread: {error}")))?;
        Ok(Box::new(move |note| drop(sender.send(note.to_owned()))))
    }

    pub fn tell_logs<'a>(&mut self, samples: impl IntoIterator<Item = &'a Sample>) {
        for (plugin, outcome) in samples.into_iter().flat_map(|sample| &sample.outcomes) {
            outcome.log.iter().for_each(|line| self.tell(&Event::Logged { plugin, line }));
        }
    }

    pub fn warn(&mut self, warnings: &[String]) {
        warnings.iter().for_each(|warning| self.tell(&Event::Warning(warning)));
    }

    fn all(&self) -> MutexGuard<'_, Vec<Subscriber>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
