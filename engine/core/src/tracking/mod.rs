//! Metrics, evaluations and a few samples for TensorBoard, trackio and Weights & Biases.
//!
//! Each tracker has a thread and a queue of its own, so none can end a run or hold it up.

mod backlog;
mod courier;
mod entry;
mod outlet;
mod sink;
mod tensorboard;
mod trackio;
mod wandb;

use std::path::Path;
use std::time::Duration;

use serde_json::{Map, Value};

use self::entry::{Entry, Place};
use self::outlet::Outlet;
use self::sink::Sink;
use self::tensorboard::TensorBoard;
use self::trackio::Trackio;
use self::wandb::{Mode, Wandb};
use crate::config::{Settings, Tracker};
use crate::events::{Event, RunStatus, Subscriber, Subscribers};
use crate::http::redact::redact_fields;
use crate::{Error, Result};

const OFFLINE: &str = "WANDB_MODE is offline, so nothing is sent. The same command without it sends the figures, also once the run has finished";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// A run as the trackers know it.
#[derive(Clone)]
struct TrackedRun {
    id: String,
    name: String,
    project: String,
    config: Map<String, Value>,
}

impl TrackedRun {
    fn new(settings: &Settings, folder: &Path, id: &str) -> Self {
        let folder_name = || folder.file_name().map_or_else(|| id.to_owned(), |name| name.to_string_lossy().into());
        let mut config =
            serde_json::to_value(settings).and_then(serde_json::from_value::<Map<_, _>>).unwrap_or_default();
        // The tables hold headers and plugins' own settings, which may be private.
        config.retain(|_, value| !value.is_object() && !value.is_null());
        redact_fields(&mut config);
        let name = settings.tracking.run_name.clone().unwrap_or_else(folder_name);
        Self { id: id.to_owned(), name, project: settings.tracking.project.clone(), config }
    }
}

/// Fails if a tracker lacks its key or a usable address. It asks no server.
pub(crate) fn check_keys(settings: &Settings) -> Result<()> {
    let run = TrackedRun::new(settings, &settings.output.output_dir, "");
    settings.tracking.report_to.iter().try_for_each(|&tracker| {
        let refusal = |problem| Error::Input(format!("`report_to` names {}, but {problem}", name(tracker)));
        sink(tracker, settings, &settings.output.output_dir, &run, 0).map(drop).map_err(refusal)
    })
}

/// Sends the servers what they lack of a finished run.
pub(crate) fn catch_up(settings: &Settings, folder: &Path, run_id: &str, steps: u64, subscribers: &mut Subscribers) {
    let mut settings = settings.clone();
    settings.tracking.report_to.retain(|&tracker| tracker != Tracker::TensorBoard);
    Trackers::start(&settings, folder, run_id, steps, subscribers).finish(RunStatus::Finished);
}

pub(crate) struct Trackers {
    outlets: Vec<Outlet>,
    with_samples: bool,
    steps_between_samples: u64,
    last: Option<Place>,
    /// Who is told what the trackers have to say.
    app: Subscribers,
}

impl Trackers {
    /// The same `run_id` carries on the same run in each tracker, after `steps_done`.
    pub fn start(
        settings: &Settings,
        folder: &Path,
        run_id: &str,
        steps_done: u64,
        subscribers: &mut Subscribers,
    ) -> Self {
        let run = TrackedRun::new(settings, folder, run_id);
        let mut outlets = Vec::new();
        for &tracker in &settings.tracking.report_to {
            let start = |sink| Outlet::start(name(tracker), sink, folder, steps_done);
            match sink(tracker, settings, folder, &run, steps_done).and_then(|sink| sink.map(start).transpose()) {
                Ok(Some(outlet)) => outlets.push(outlet),
                Ok(None) if Mode::from_env() == Ok(Mode::Offline) => subscribers.tell(&Event::Note(OFFLINE)),
                Ok(None) => {}
                Err(problem) => subscribers.warn(&[format!("nothing goes to {}: {problem}", name(tracker))]),
            }
        }
        Self {
            outlets,
            with_samples: settings.output.log_completions,
            steps_between_samples: settings.output.log_completions_steps,
            last: None,
            app: subscribers.clone(),
        }
    }

    /// Never waits. Passes on what the trackers have had to say since the last call.
    fn record(&mut self, event: &Event) {
        if let Some(entry) = self.entry(event).filter(|entry| Some(entry.place) > self.last) {
            self.last = Some(entry.place);
            self.outlets.iter_mut().for_each(|outlet| outlet.offer(entry.clone()));
        }
        self.outlets.iter_mut().for_each(|outlet| outlet.pass_on_news(&mut self.app));
    }

    /// Sends what is left, for as long as each tracker answers. Later events are ignored.
    fn finish(&mut self, status: RunStatus) {
        let closing: Vec<_> = self.outlets.drain(..).map(|outlet| outlet.close(status == RunStatus::Failed)).collect();
        closing.into_iter().for_each(|listener| listener.wait(&mut self.app));
    }

    fn entry(&self, event: &Event) -> Option<Entry> {
        match event {
            _ if self.outlets.is_empty() => None,
            Event::Stepped(report) => {
                let is_due = report.step == 1 || report.step.is_multiple_of(self.steps_between_samples);
                Some(Entry::of_step(report, self.with_samples && is_due))
            }
            // A rescored evaluation belongs to step 0, which the trackers have long had.
            Event::Evaluated(report) if !report.rescored => Some(Entry::of_evaluation(report, self.with_samples)),
            _ => None,
        }
    }
}

impl Subscriber for Trackers {
    fn on_event(&mut self, event: &Event, _warnings: &mut Vec<String>) -> Result<()> {
        match event {
            Event::Ended { status } => self.finish(*status),
            _ => self.record(event),
        }
        Ok(())
    }
}

fn name(tracker: Tracker) -> &'static str {
    match tracker {
        Tracker::TensorBoard => "TensorBoard",
        Tracker::Trackio => "trackio",
        Tracker::Wandb => "Weights & Biases",
    }
}

/// `None` if the tracker's own variables switch it off.
fn sink(
    tracker: Tracker,
    settings: &Settings,
    folder: &Path,
    run: &TrackedRun,
    steps_done: u64,
) -> Result<Option<Box<dyn Sink>>, String> {
    Ok(Some(match tracker {
        Tracker::TensorBoard => Box::new(TensorBoard::new(folder.join("tensorboard"), steps_done)),
        Tracker::Trackio => Box::new(Trackio::new(run.clone())?),
        Tracker::Wandb if Mode::from_env()? != Mode::Online => return Ok(None),
        Tracker::Wandb => Box::new(Wandb::new(run.clone(), settings)?),
    }))
}
