//! Uploads checkpoints as they are saved, and the run once it has finished.

use super::checkpoints::CheckpointUploads;
use super::run::upload_run;
use crate::Result;
use crate::config::Settings;
use crate::events::{Event, RunStatus, Subscriber, Subscribers};

pub(crate) struct Uploads {
    checkpoints: CheckpointUploads,
    settings: Settings,
    /// Who is told how the run's upload is going.
    app: Subscribers,
}

impl Uploads {
    pub fn start(settings: &Settings, app: Subscribers) -> Self {
        let checkpoints = CheckpointUploads::start(&settings.hub, &settings.output.output_dir);
        Self { checkpoints, settings: settings.clone(), app }
    }
}

impl Subscriber for Uploads {
    fn on_event(&mut self, event: &Event, warnings: &mut Vec<String>) -> Result<()> {
        match event {
            Event::CheckpointSaved { path, .. } => self.checkpoints.push(path),
            Event::Ended { status } => {
                warnings.extend(self.checkpoints.finish());
                if *status == RunStatus::Finished && self.settings.hub.push_to_hub {
                    let uploaded = self.checkpoints.uploaded();
                    upload_run(&self.settings, &self.settings.output.output_dir, &uploaded, &mut self.app)?;
                }
            }
            _ => warnings.extend(self.checkpoints.warnings()),
        }
        Ok(())
    }
}
