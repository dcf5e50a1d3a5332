//! One commit to the hub, on a thread that is left behind if the hub falls silent.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use hf_hub::progress::{ProgressEvent, ProgressHandler, UploadEvent};
use hf_hub::repository::{AddSource, CommitOperation};
use hf_hub::{HFClient, HFResult, RepoType, RepoTypeAny};

use super::access::{Destination, Repository};
use crate::config::{HubRepoType, HubSettings};
use crate::http::service::{self, Key};
use crate::{Error, Result};

/// By path in the repository.
pub(super) type Files = BTreeMap<String, AddSource>;

#[derive(Clone)]
pub(super) struct Hub {
    pub endpoint: String,
    pub token: Key,
    /// It may lack the owner.
    pub id: String,
    pub kind: RepoTypeAny,
    pub private: bool,
    pub timeout: Duration,
    /// Empty, or with a slash at its end.
    subfolder: String,
}

enum HubEvent<T> {
    Progress,
    Ended(T),
}

impl Hub {
    pub fn new(settings: &HubSettings) -> Result<Self, String> {
        Ok(Self {
            id: settings.hub_model_id.clone().ok_or("`hub_model_id` does not name a repository")?,
            endpoint: service::base(&service::address("HF_ENDPOINT", "https://huggingface.co")?),
            token: Key::from_env("HF_TOKEN")?,
            kind: match settings.hub_repo_type {
                HubRepoType::Model => RepoTypeAny::Model,
                HubRepoType::Dataset => RepoTypeAny::Dataset,
                HubRepoType::Space => RepoTypeAny::Space,
            },
            private: settings.hub_private_repo,
            timeout: settings.hub_timeout,
            subfolder: settings.hub_subfolder.iter().map(|path| format!("{}/", path.trim_end_matches('/'))).collect(),
        })
    }

    pub fn check_access(&self) -> Result<()> {
        let told = |problem: String| format!("cannot upload to {}: {}", self.id, self.token.redact(&problem));
        match self.watch(|hub, _| hub.writable_repository()) {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(Error::Input(problem))) => {
                Err(Error::bad_setting(told(problem.into())).with_setting("hub_model_id"))
            }
            Ok(Err(error)) => Err(Error::Engine(told(error.to_string()))),
            Err(problem) => Err(Error::Engine(told(problem))),
        }
    }

    /// Creates the repository if need be. Returns the address of the files.
    pub fn upload(&self, message: &str, files: Files) -> Result<String, String> {
        let message = message.to_owned();
        let uploaded = self.watch(move |hub, events| {
            // Again, as the repository may have been made public during the run.
            let repository = hub.writable_repository().map_err(|error| error.to_string())?;
            let progress = Progress { events, bytes: AtomicU64::new(0) };
            hub.commit(&repository, message, files, progress).map_err(|error| error.to_string())?;
            let Repository { owner, name, .. } = repository;
            Ok(format!("{}/{}{owner}/{name}/tree/main/{}", hub.endpoint, hub.kind.url_prefix(), hub.subfolder))
        });
        let hidden = |text: String| self.token.redact(&text);
        uploaded.flatten().map(hidden).map_err(hidden)
    }

    fn writable_repository(&self) -> Result<Repository> {
        let Self { endpoint, token, id, .. } = self;
        Destination { endpoint, token, id, collection: self.kind.plural(), private: self.private }.writable_repository()
    }

    fn commit(
        &self,
        Repository { owner, name, exists }: &Repository,
        message: String,
        files: Files,
        progress: impl ProgressHandler + 'static,
    ) -> HFResult<()> {
        let client = HFClient::builder().endpoint(&self.endpoint).token(self.token.reveal()).build_sync()?;
        if !exists {
            let id = format!("{owner}/{name}");
            let sdk = matches!(self.kind, RepoTypeAny::Space).then_some("static");
            let creation = client.create_repository().repo_id(&id).repo_type(self.kind).private(self.private);
            creation.exist_ok(true).maybe_space_sdk(sdk).send()?;
        }
        let add = |(path, source)| CommitOperation::Add { path_in_repo: format!("{}{path}", self.subfolder), source };
        let repository = client.repository(self.kind, owner, name);
        let commit = repository.create_commit().operations(files.into_iter().map(add).collect());
        commit.commit_message(message).progress(progress).send().map(drop)
    }

    /// The thread also keeps the blocking clients away from a caller's tokio runtime.
    fn watch<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, Sender<HubEvent<T>>) -> T + Send + 'static,
    ) -> Result<T, String> {
        let (sender, events) = mpsc::channel();
        let hub = self.clone();
        let run = move || drop(sender.send(HubEvent::Ended(work(&hub, sender.clone()))));
        let started = thread::Builder::new().name("hub".to_owned()).spawn(run);
        started.map_err(|error| format!("cannot start a thread: {error}"))?;
        loop {
            match events.recv_timeout(self.timeout) {
                Ok(HubEvent::Progress) => {}
                Ok(HubEvent::Ended(outcome)) => return Ok(outcome),
                Err(_) => return Err(format!("nothing moved for {:?}, which is `hub_timeout`", self.timeout)),
            }
        }
    }
}

struct Progress<T> {
    events: Sender<HubEvent<T>>,
    bytes: AtomicU64,
}

impl<T: Send> ProgressHandler for Progress<T> {
    fn on_progress(&self, event: &ProgressEvent) {
        // These come by the clock, also while nothing moves.
        if let ProgressEvent::Upload(UploadEvent::Progress { bytes_completed, transfer_bytes_completed, .. }) = event {
            let bytes = bytes_completed + transfer_bytes_completed;
            if self.bytes.swap(bytes, Ordering::Relaxed) == bytes {
                return;
            }
        }
        let _ = self.events.send(HubEvent::Progress);
    }
}
