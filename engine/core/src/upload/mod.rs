//! Uploads to a repository on the Hugging Face hub.

mod access;
mod card;
mod checkpoints;
mod contents;
mod hub;
pub(crate) mod subscriber;

use std::fs;
use std::path::{Path, PathBuf};

use self::hub::Hub;
pub(crate) use self::subscriber::Uploads;
use crate::config::Settings;
use crate::events::{Event, Subscribers};
use crate::{Error, Result};

/// Fails unless the token may write to the repository, or create it. It creates nothing.
pub(crate) fn check_access(settings: &Settings) -> Result<()> {
    if !settings.hub.push_to_hub {
        return Ok(());
    }
    let hub = Hub::new(settings).map_err(|problem| Error::Input(format!("`push_to_hub` is set, but {problem}")))?;
    hub.check_access()
}

/// Uploads a finished run in one commit, and then the checkpoints that are wanted and not among those `uploaded`.
pub(crate) fn upload_run(
    settings: &Settings,
    folder: &Path,
    uploaded: &[String],
    subscribers: &mut Subscribers,
) -> Result<()> {
    subscribers.tell(&Event::Note("uploading the run to the hub"));
    let mut upload = || {
        let hub = Hub::new(settings)?;
        let address = hub.upload("Upload a trained model", contents::of_run(settings, folder)?)?;
        subscribers.tell(&Event::Note(&format!("uploaded the run to {address}")));
        checkpoints::upload_rest(&hub, settings, folder, uploaded)
    };
    upload().map_err(|problem| {
        Error::Engine(format!(
            "the upload failed: {problem}. The run is finished and safe in {}, and the same command tries the upload again",
            folder.display()
        ))
    })
}

/// Names and paths, sorted.
fn entries(folder: &Path) -> Result<Vec<(String, PathBuf)>, String> {
    let named = |entry: fs::DirEntry| (entry.file_name().to_string_lossy().into_owned(), entry.path());
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| entry.map(named)).collect());
    let mut entries: Vec<_> = entries.map_err(|error| format!("cannot read {}: {error}", folder.display()))?;
    entries.sort();
    Ok(entries)
}
