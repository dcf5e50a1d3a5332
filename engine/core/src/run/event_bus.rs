//! Who is told of a run's events.

use super::logs::RunLogs;
use crate::config::Settings;
use crate::events::{Event, Subscriber, Subscribers};
use crate::report::LiveReport;
use crate::storage::summary::Summary;
use crate::tracking::Trackers;
use crate::types::Sample;
use crate::upload::Uploads;
use crate::{Remedy, Result};

pub(super) struct EventBus {
    /// The logs of the run folder come first, since the report and the trackers read them. The report is
    /// drawn before the program hears that the run has ended.
    subscribers: Vec<Box<dyn Subscriber>>,
    /// The embedding program's subscribers. They are among the others too, and alone get the warnings.
    app: Subscribers,
    /// Those that the summary has yet to record.
    warnings: Vec<String>,
}

impl EventBus {
    pub fn start(logs: RunLogs, mut app: Subscribers, settings: &Settings, summary: &Summary) -> Self {
        let folder = &settings.output.output_dir;
        let subscribers: Vec<Box<dyn Subscriber>> = vec![
            Box::new(logs),
            Box::new(LiveReport::new(folder)),
            Box::new(app.clone()),
            Box::new(Trackers::start(settings, folder, &summary.run_id, summary.steps, &mut app)),
            Box::new(Uploads::start(settings, app.clone())),
        ];
        Self { subscribers, app, warnings: Vec::new() }
    }

    /// Fails if the logs cannot be written, or if the finished run cannot be uploaded.
    pub fn emit(&mut self, event: &Event) -> Result<()> {
        for index in 0..self.subscribers.len() {
            let mut warnings = Vec::new();
            let result = self.subscribers[index].on_event(event, &mut warnings);
            self.warn(warnings);
            result?;
        }
        Ok(())
    }

    /// An [`Event::Logged`] for each line that the samples' plugins wrote.
    pub fn emit_logs<'a>(&mut self, samples: impl IntoIterator<Item = &'a Sample>) {
        self.app.emit_logs(samples);
    }

    pub fn warn(&mut self, warnings: impl IntoIterator<Item = String>) {
        for warning in warnings {
            self.app.emit(&Event::Warning(&warning));
            self.warnings.push(warning);
        }
    }

    /// The summary keeps the remedy with the warning, since no program words it there.
    pub fn warn_with_remedy(&mut self, warning: &str, remedy: Option<&Remedy>) {
        let Some(remedy) = remedy else { return self.warn([warning.to_owned()]) };
        self.app.emit(&Event::Warning(warning));
        self.app.emit(&Event::Remedies(std::slice::from_ref(remedy)));
        self.warnings.push(format!("{warning}: {remedy}"));
    }

    /// Those since the last call.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }
}
