//! Finds a model's files: in a folder, in the hub's cache, or on the hub.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError, HFRepositorySync, RepoTypeModel};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const GENERATION_CONFIG: &str = "generation_config.json";
pub(crate) const TOKENIZER: &str = "tokenizer.json";
pub(crate) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(crate) const SPECIAL_TOKENS: &str = "special_tokens_map.json";
pub(crate) const CHAT_TEMPLATE: &str = "chat_template.jinja";
/// Where the processor of a model that sees images may keep its template.
pub(crate) const PROCESSOR_TEMPLATE: &str = "chat_template.json";
const OPTIONAL_FILES: [&str; 6] =
    [GENERATION_CONFIG, TOKENIZER_CONFIG, SPECIAL_TOKENS, CHAT_TEMPLATE, PROCESSOR_TEMPLATE, TOKENIZER];
const WEIGHTS: &str = "model.safetensors";
const SHARD_INDEX: &str = "model.safetensors.index.json";

/// The hub's client has no time limit of its own, so a network that drops packets would hold it for minutes.
pub(crate) const FIRST_ANSWER: Duration = Duration::from_secs(30);

/// A model whose small files are on disk. Its weights may still have to be downloaded.
#[derive(Clone, Debug)]
pub struct ModelFiles {
    name: String,
    folder: PathBuf,
    hub: Option<Hub>,
}

impl ModelFiles {
    /// `model` is a folder or, failing that, a name on the hub. A model that is already cached needs no network.
    pub fn locate(model: &str) -> Result<Self> {
        let path = Path::new(model);
        if path.join(CONFIG).is_file() {
            return Ok(Self { name: model.to_owned(), folder: path.to_owned(), hub: None });
        }
        let reason = if path.is_dir() {
            "the folder has no config.json. Give the folder that save_pretrained wrote, or a name on the hub"
        } else if path.exists() {
            "it is a file. Give the folder that holds config.json and the safetensors weights"
        } else if !is_hub_name(model) {
            "there is no such folder. Give a folder that holds the model, or a name on the hub in the form OWNER/NAME"
        } else {
            let mut hub = Hub::new(model)?;
            let folder = hub.cached_snapshot().map_or_else(|| hub.fetch_small_files(), Ok)?;
            hub.pin(&folder);
            return Ok(Self { name: model.to_owned(), folder, hub: Some(hub) });
        };
        Err(Error::ModelNotFound { model: model.to_owned(), reason: reason.to_owned() })
    }

    /// The safetensors files. While they download, `progress` gets the bytes done and the total.
    pub fn weights(&self, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<Vec<PathBuf>> {
        let sharded = self.find(SHARD_INDEX).is_some() && self.find(WEIGHTS).is_none();
        if !sharded && let Some(path) = self.obtain(WEIGHTS, progress)? {
            return Ok(vec![path]);
        }
        let Some(index_path) = self.obtain(SHARD_INDEX, &|_, _| ())? else {
            return Err(self.unsupported(format!(
                "it has no {WEIGHTS}. Weights in other formats are not read: load the model in transformers and \
                 call save_pretrained"
            )));
        };
        let index: ShardIndex = read_json(&index_path)?;
        let mut earlier = 0;
        let mut paths = Vec::new();
        for shard in index.weight_map.values().collect::<BTreeSet<_>>() {
            if !is_plain_name(shard) {
                return Err(Error::malformed(&index_path, format!("the shard {shard:?} is not a plain file name")));
            }
            let report = |done, size| progress(earlier + done, index.metadata.total_size.max(earlier + size));
            let path = self.obtain(shard, &report)?.ok_or_else(|| Error::ModelNotFound {
                model: self.name.clone(),
                reason: format!("its shard {shard} is missing. Download or save the model again"),
            })?;
            earlier += path.metadata().map_err(Error::io(&path))?.len();
            paths.push(path);
        }
        Ok(paths)
    }

    /// Those that it has of the files which are not weights.
    pub fn small_files(&self) -> Vec<PathBuf> {
        [CONFIG].into_iter().chain(OPTIONAL_FILES).filter_map(|file| self.find(file)).collect()
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.folder.join(file)
    }

    pub(crate) fn find(&self, file: &str) -> Option<PathBuf> {
        Some(self.path(file)).filter(|path| path.is_file())
    }

    /// One of the small files, or the default if the model has no such file.
    pub(crate) fn json_or_default<T: DeserializeOwned + Default>(&self, file: &str) -> Result<T> {
        self.find(file).map_or_else(|| Ok(T::default()), |path| read_json(&path))
    }

    pub(crate) fn unsupported(&self, reason: String) -> Error {
        Error::Unsupported { model: self.name.clone(), reason }
    }

    pub(crate) fn obtain(&self, file: &str, progress: &dyn Fn(u64, u64)) -> Result<Option<PathBuf>> {
        match (self.find(file), &self.hub) {
            (None, Some(hub)) => hub.download(file, Duration::MAX, progress),
            (found, _) => Ok(found),
        }
    }
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = std::fs::read(path).map_err(Error::io(path))?;
    serde_json::from_slice(&bytes).map_err(|error| Error::malformed(path, error))
}

pub(crate) fn is_plain_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    !name.is_empty() && !name.starts_with('.') && name.chars().all(allowed)
}

pub(crate) fn is_hub_name(model: &str) -> bool {
    model.splitn(2, '/').all(is_plain_name)
}

#[derive(Deserialize)]
struct ShardIndex {
    #[serde(default)]
    metadata: ShardMetadata,
    weight_map: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ShardMetadata {
    total_size: u64,
}

/// One repository on the hub.
#[derive(Clone, Debug)]
struct Hub {
    repository: HFRepositorySync<RepoTypeModel>,
    commit: Option<String>,
}

impl Hub {
    fn new(model: &str) -> Result<Self> {
        let client = HFClient::builder().retry_max_attempts(3).build_sync().map_err(|error| {
            Error::Input(format!("cannot set up the hub's client: {error}. Check HF_ENDPOINT and HF_TOKEN"))
        })?;
        let (owner, name) = hf_hub::split_id(model);
        Ok(Self { repository: client.model(owner, name), commit: None })
    }

    /// Takes all later files from the commit that names this snapshot, even if the branch moves meanwhile.
    fn pin(&mut self, snapshot: &Path) {
        self.commit = snapshot.file_name().map(|commit| commit.to_string_lossy().into_owned());
    }

    /// Weights are fetched last, so a snapshot that has them and the tokenizer lacks no small file.
    fn cached_snapshot(&self) -> Option<PathBuf> {
        let config = self.repository.download_file().filename(CONFIG).local_files_only(true).send().ok()?;
        let folder = config.parent()?;
        let has = |file| folder.join(file).is_file();
        (has(TOKENIZER) && (has(WEIGHTS) || has(SHARD_INDEX))).then(|| folder.to_owned())
    }

    fn fetch_small_files(&mut self) -> Result<PathBuf> {
        let mut folder = self.download(CONFIG, FIRST_ANSWER, &|_, _| ())?.ok_or_else(|| self.not_found())?;
        folder.pop();
        self.pin(&folder);
        for file in OPTIONAL_FILES {
            self.download(file, Duration::MAX, &|_, _| ())?;
        }
        Ok(folder)
    }

    /// `None` if the repository has no such file. Gives up when nothing has happened for as long as `patience`.
    fn download(&self, file: &str, patience: Duration, progress: &dyn Fn(u64, u64)) -> Result<Option<PathBuf>> {
        let (sender, news) = mpsc::channel();
        let (hub, filename) = (self.clone(), file.to_owned());
        std::thread::spawn(move || {
            let request = hub.repository.download_file().filename(filename).maybe_revision(hub.commit);
            let outcome = request.progress(Relay(sender.clone())).send();
            // Nobody listens after a time-out.
            let _ = sender.send(News::Ended(outcome));
        });
        let reason = loop {
            match news.recv_timeout(patience) {
                Ok(News::Bytes { done, total }) => progress(done, total),
                Ok(News::Ended(Ok(path))) => return Ok(Some(path)),
                Ok(News::Ended(Err(HFError::EntryNotFound { .. }))) => return Ok(None),
                // The hub does not tell a private model from one that does not exist.
                Ok(News::Ended(Err(HFError::AuthRequired { .. } | HFError::Forbidden { .. }))) => {
                    return Err(self.not_found());
                }
                Ok(News::Ended(Err(error))) => break error.to_string(),
                Err(RecvTimeoutError::Timeout) => break format!("no answer in {} seconds", patience.as_secs()),
                Err(RecvTimeoutError::Disconnected) => break "the hub's client stopped".to_owned(),
            }
        };
        Err(Error::Download { model: self.repository.repo_path(), file: file.to_owned(), reason })
    }

    fn not_found(&self) -> Error {
        let reason = "there is no such folder, and the hub has no such model or refuses access to it. Check the \
                      spelling. For a gated or private model, accept its terms on the hub and set HF_TOKEN";
        Error::ModelNotFound { model: self.repository.repo_path(), reason: reason.to_owned() }
    }
}

enum News {
    Bytes { done: u64, total: u64 },
    Ended(hf_hub::HFResult<PathBuf>),
}

/// Passes the progress of one file's download to the thread that waits for it.
struct Relay(mpsc::Sender<News>);

impl ProgressHandler for Relay {
    fn on_progress(&self, event: &ProgressEvent) {
        let (done, total) = match event {
            ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, total_bytes, .. }) => {
                (*bytes_completed, *total_bytes)
            }
            ProgressEvent::Download(DownloadEvent::Progress { files }) if !files.is_empty() => {
                (files[0].bytes_completed, files[0].total_bytes)
            }
            _ => return,
        };
        let _ = self.0.send(News::Bytes { done, total });
    }
}
