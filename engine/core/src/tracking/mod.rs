//! Metrics, evaluations and a few samples for TensorBoard, trackio and Weights & Biases.
//!
//! Each tracker has a thread and a queue of its own, so none can end a run or hold it up.

mod backend;
mod entry;
mod history;
mod queue;
mod tensorboard;
mod trackio;
mod wandb;
mod worker;

use std::path::Path;

use self::backend::{TrackedRun, TrackerBackend};
use self::entry::{Entry, Position};
use self::queue::TrackerQueue;
use self::tensorboard::TensorBoard;
use self::trackio::Trackio;
use self::wandb::{Wandb, WandbMode};
use crate::config::{Settings, Tracker, TrackingSettings};
use crate::events::{Event, RunStatus, Subscriber, Subscribers};
use crate::{Error, Result};

const OFFLINE: &str = "WANDB_MODE is offline, so nothing is sent. Running it again without that sends the figures, also once the run has finished";

/// Fails if a tracker lacks its key or a usable address. It asks no server.
pub(crate) fn check_keys(settings: &Settings) -> Result<()> {
    let run = TrackedRun::new(settings, &settings.output.output_dir, "");
    settings.tracking.report_to.iter().try_for_each(|&tracker| {
        let refusal = |problem| {
            Error::bad_setting(format!("`report_to` names {}, but {problem}", name(tracker))).with_setting("report_to")
        };
        backend(tracker, &settings.tracking, &settings.output.output_dir, &run, 0).map(drop).map_err(refusal)
    })
}

/// Sends the servers what they lack of a finished run.
pub(crate) fn catch_up(settings: &Settings, folder: &Path, run_id: &str, steps: u64, subscribers: &mut Subscribers) {
    let mut settings = settings.clone();
    settings.tracking.report_to.retain(|&tracker| tracker != Tracker::TensorBoard);
    Trackers::start(&settings, folder, run_id, steps, subscribers).finish(RunStatus::Finished);
}

pub(crate) struct Trackers {
    queues: Vec<TrackerQueue>,
    /// `None` if the trackers get no samples.
    steps_between_samples: Option<u64>,
    last: Option<Position>,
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
        let mut queues = Vec::new();
        for &tracker in &settings.tracking.report_to {
            let start = |backend| TrackerQueue::start(name(tracker), backend, folder, steps_done);
            match backend(tracker, &settings.tracking, folder, &run, steps_done)
                .and_then(|backend| backend.map(start).transpose())
            {
                Ok(Some(queue)) => queues.push(queue),
                Ok(None) if WandbMode::from_env() == Ok(WandbMode::Offline) => subscribers.emit(&Event::Note(OFFLINE)),
                Ok(None) => {}
                Err(problem) => subscribers.warn(&[format!("nothing goes to {}: {problem}", name(tracker))]),
            }
        }
        Self {
            queues,
            steps_between_samples: settings.output.log_completions.then_some(settings.output.log_completions_steps),
            last: None,
            app: subscribers.clone(),
        }
    }

    /// Never waits. Passes on what the trackers have had to say since the last call.
    fn record(&mut self, event: &Event) {
        if let Some(entry) = self.entry(event).filter(|entry| Some(entry.position) > self.last) {
            self.last = Some(entry.position);
            self.queues.iter_mut().for_each(|queue| queue.push(entry.clone()));
        }
        self.queues.iter_mut().for_each(|queue| queue.forward_events(&mut self.app));
    }

    /// Sends what is left, for as long as each tracker answers. Later events are ignored.
    fn finish(&mut self, status: RunStatus) {
        let closing: Vec<_> = self.queues.drain(..).map(|queue| queue.close(status)).collect();
        closing.into_iter().for_each(|worker| worker.wait(&mut self.app));
    }

    fn entry(&self, event: &Event) -> Option<Entry> {
        match event {
            _ if self.queues.is_empty() => None,
            Event::Stepped(report) => {
                let is_due = |steps| report.step == 1 || report.step.is_multiple_of(steps);
                let samples = if self.steps_between_samples.is_some_and(is_due) { &report.samples[..] } else { &[] };
                Some(Entry::of_step(report, samples))
            }
            Event::LossEvaluated(measured) => Some(Entry::of_loss(measured)),
            // A rescored evaluation belongs to step 0, which the trackers have long had.
            Event::Evaluated(report) if !report.rescored => {
                let samples = if self.steps_between_samples.is_some() { &report.samples.sampled[..] } else { &[] };
                Some(Entry::of_evaluation(report, samples))
            }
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
fn backend(
    tracker: Tracker,
    settings: &TrackingSettings,
    folder: &Path,
    run: &TrackedRun,
    steps_done: u64,
) -> Result<Option<Box<dyn TrackerBackend>>, String> {
    Ok(Some(match tracker {
        Tracker::TensorBoard => Box::new(TensorBoard::new(folder.join("tensorboard"), steps_done)),
        Tracker::Trackio => Box::new(Trackio::new(run.clone())?),
        Tracker::Wandb if WandbMode::from_env()? != WandbMode::Online => return Ok(None),
        Tracker::Wandb => Box::new(Wandb::new(run.clone(), settings)?),
    }))
}
