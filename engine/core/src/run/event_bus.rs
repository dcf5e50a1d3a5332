//! Who is told of a run's events. The run itself knows none of them by name.

use super::logs::RunLogs;
use crate::Result;
use crate::config::Settings;
use crate::events::{Event, Subscriber, Subscribers};
use crate::report::LiveReport;
use crate::storage::summary::Summary;
use crate::tracking::Trackers;
use crate::types::Sample;
use crate::upload::Uploads;

pub(super) struct EventBus {
    /// The logs of the run folder come first, since the report and the trackers read them.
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
            Box::new(app.clone()),
            Box::new(LiveReport::new(folder)),
            Box::new(Trackers::start(settings, folder, &summary.run_id, summary.steps, &mut app)),
            Box::new(Uploads::start(settings, app.clone())),
        ];
        Self { subscribers, app, warnings: Vec::new() }
    }

    /// Fails if the logs cannot be written, or if the finished run cannot be uploaded.
    pub fn emit(&mut self, event: &Event) -> Result<()> {
        let mut warnings = Vec::new();
        let result = self.subscribers.iter_mut().try_for_each(|subscriber| subscriber.on_event(event, &mut warnings));
        self.warn(warnings);
        result
    }

    /// An [`Event::Logged`] for each line that the samples' plugins wrote.
    pub fn emit_logs<'a>(&mut self, samples: impl IntoIterator<Item = &'a Sample>) {
        self.app.tell_logs(samples);
    }

    pub fn warn(&mut self, warnings: impl IntoIterator<Item = String>) {
        for warning in warnings {
            self.app.tell(&Event::Warning(&warning));
            self.warnings.push(warning);
        }
    }

    /// Those since the last call.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }
}
