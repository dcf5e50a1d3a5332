//! The check before a run starts, and the upload once it has finished.

use std::path::Path;

use super::hub::Hub;
use super::{checkpoints, contents};
use crate::config::{HubSettings, Settings};
use crate::events::{Event, Subscribers};
use crate::{Error, Result};

/// Fails unless the token may write to the repository, or create it. It creates nothing.
pub(crate) fn check_access(settings: &HubSettings) -> Result<()> {
    if !settings.push_to_hub {
        return Ok(());
    }
    let hub = Hub::new(settings).map_err(|problem| {
        Error::bad_setting(format!("`push_to_hub` is set, but {problem}")).with_setting("push_to_hub")
    })?;
    hub.check_access()
}

/// Uploads a finished run in one commit, and then the checkpoints that are wanted and not among those `uploaded`.
pub(crate) fn upload_run(
    settings: &Settings,
    folder: &Path,
    uploaded: &[String],
    subscribers: &mut Subscribers,
) -> Result<()> {
    subscribers.emit(&Event::Note("uploading the run to the hub"));
    let mut upload = || {
        let hub = Hub::new(&settings.hub)?;
        let address = hub.upload("Upload a trained model", contents::of_run(settings, folder)?)?;
        subscribers.emit(&Event::Note(&format!("uploaded the run to {address}")));
        checkpoints::upload_rest(&hub, &settings.hub, folder, uploaded)
    };
    upload().map_err(|problem| {
        Error::Engine(format!(
            "the upload failed: {problem}. The run is finished and safe in {}, and running it again retries the upload",
            folder.display()
        ))
    })
}
