//! Uploads checkpoints while the run goes on.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use tempfile::TempDir;

use super::contents;
use super::hub::Hub;
use crate::Result;
use crate::config::{HubSettings, HubStrategy};
use crate::storage::checkpoint;

/// In the run folder, for the checkpoints that are on their way.
const STAGING: &str = ".uploading";
const MAX_WAITING: usize = 2;

/// It does nothing unless `hub_strategy` asks for checkpoints.
pub(crate) struct CheckpointUploads {
    worker: Option<UploadWorker>,
    warnings: Receiver<String>,
    uploaded: Receiver<String>,
}

struct UploadWorker {
    staging: PathBuf,
    strategy: HubStrategy,
    waiting: UploadQueue,
    wake: SyncSender<()>,
    warn: Sender<String>,
}

/// Hard links to a checkpoint's files, which outlast the run's deleting it.
struct StagedCheckpoint {
    name: String,
    links: TempDir,
}

#[derive(Clone, Default)]
struct UploadQueue(Arc<Mutex<VecDeque<StagedCheckpoint>>>);

impl UploadQueue {
    fn lock(&self) -> MutexGuard<'_, VecDeque<StagedCheckpoint>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn next(&self) -> Option<StagedCheckpoint> {
        self.lock().pop_front()
    }
}

impl CheckpointUploads {
    pub fn start(settings: &HubSettings, folder: &Path) -> Self {
        let (warn, warnings) = mpsc::channel();
        let (done, uploaded) = mpsc::channel();
        let staging = folder.join(STAGING);
        if !settings.push_to_hub || settings.hub_strategy == HubStrategy::End {
            return Self { worker: None, warnings, uploaded };
        }
        // A run that was killed has left its links.
        let _ = fs::remove_dir_all(&staging);
        let worker = UploadWorker::start(settings, staging, warn.clone(), done);
        let worker = worker.map_err(|problem| warn.send(format!("no checkpoint is uploaded: {problem}"))).ok();
        Self { worker, warnings, uploaded }
    }

    /// Queues a checkpoint's folder, which may be deleted as soon as this returns.
    pub fn push(&self, checkpoint: &Path) {
        if let Some(worker) = &self.worker
            && let Err(problem) = worker.queue(checkpoint)
        {
            let _ = worker.warn.send(format!("{} is not uploaded: {problem}", checkpoint.display()));
        }
    }

    /// Those that have come up since the last call.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.try_iter().collect()
    }

    /// Waits for the queue, for as long as it moves, and returns the last warnings.
    pub fn finish(&mut self) -> Vec<String> {
        let staging = self.worker.take().map(|worker| worker.staging);
        let warnings = self.warnings.iter().collect();
        let _ = staging.map(fs::remove_dir);
        warnings
    }

    /// The names of those that have arrived since the last call.
    pub fn uploaded(&self) -> Vec<String> {
        self.uploaded.try_iter().collect()
    }
}

impl UploadWorker {
    fn start(
        settings: &HubSettings,
        staging: PathBuf,
        warn: Sender<String>,
        done: Sender<String>,
    ) -> Result<Self, String> {
        let hub = Hub::new(settings)?;
        let settings = settings.clone();
        let (wake, woken) = mpsc::sync_channel(1);
        let strategy = settings.hub_strategy;
        let waiting = UploadQueue::default();
        let warnings = warn.clone();
        let worker = Self { staging, strategy, waiting: waiting.clone(), wake, warn };
        let work = move || {
            for () in woken {
                while let Some(StagedCheckpoint { name, links }) = waiting.next() {
                    let _ = match upload(&hub, &settings, &name, links.path()) {
                        Ok(()) => done.send(name),
                        Err(problem) => warnings.send(format!("the upload of checkpoint {name} failed: {problem}")),
                    };
                }
            }
        };
        let started = thread::Builder::new().name("checkpoint-uploads".to_owned()).spawn(work);
        started.map(|_| worker).map_err(|error| format!("cannot start a thread: {error}"))
    }

    /// The oldest gives way, as each that waits keeps its room on the disk.
    fn queue(&self, checkpoint: &Path) -> Result<(), String> {
        let links = fs::create_dir_all(&self.staging).and_then(|()| TempDir::new_in(&self.staging));
        let links = links.map_err(|error| format!("cannot write in {}: {error}", self.staging.display()))?;
        link(checkpoint, links.path())?;
        let name = name_of(checkpoint);
        let mut waiting = self.waiting.lock();
        waiting.push_back(StagedCheckpoint { name, links });
        if self.strategy != HubStrategy::AllCheckpoints && waiting.len() > 1 {
            waiting.pop_front();
        } else if waiting.len() > MAX_WAITING {
            let name = waiting.pop_front().map(|staged| staged.name).unwrap_or_default();
            let _ = self.warn.send(format!("checkpoint {name} is skipped: the hub is slower than the run"));
        }
        let _ = self.wake.try_send(());
        Ok(())
    }
}

/// Those that the run still has, and that failed, were skipped or are from before a resume.
pub(super) fn upload_rest(hub: &Hub, settings: &HubSettings, folder: &Path, uploaded: &[String]) -> Result<(), String> {
    let wanted = match settings.hub_strategy {
        HubStrategy::End => 0,
        HubStrategy::Checkpoint => 1,
        HubStrategy::AllCheckpoints => usize::MAX,
    };
    for path in checkpoint::list(folder).into_values().rev().take(wanted) {
        let name = name_of(&path);
        if !uploaded.contains(&name) {
            upload(hub, settings, &name, &path).map_err(|problem| format!("checkpoint {name}: {problem}"))?;
        }
    }
    Ok(())
}

fn upload(hub: &Hub, settings: &HubSettings, name: &str, folder: &Path) -> Result<(), String> {
    let prefix = match settings.hub_strategy {
        HubStrategy::AllCheckpoints => format!("checkpoints/{name}"),
        _ => "last-checkpoint".to_owned(),
    };
    let files = contents::of_checkpoint(settings, folder)?.into_iter();
    let files = files.map(|(path, source)| (format!("{prefix}/{path}"), source)).collect();
    hub.upload(&format!("Upload checkpoint {name}"), files).map(drop)
}

fn name_of(checkpoint: &Path) -> String {
    checkpoint.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Copies where the file system has no hard links.
fn link(from: &Path, to: &Path) -> Result<(), String> {
    entries(from)?.into_iter().try_for_each(|(name, path)| {
        let target = to.join(name);
        let failed = |error| format!("cannot write {}: {error}", target.display());
        if path.is_dir() {
            fs::create_dir(&target).map_err(failed).and_then(|()| link(&path, &target))
        } else {
            fs::hard_link(&path, &target).or_else(|_| fs::copy(&path, &target).map(drop)).map_err(failed)
        }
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
