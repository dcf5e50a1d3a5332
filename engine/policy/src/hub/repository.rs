//! A repository's files: from the cache where it has them, and otherwise from the hub.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use super::cache::{Cache, FileStatus};
use super::client::{Answer, Failure, HubClient, Metadata, Patience};
use super::download::Download;
use super::{Progress, environment};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Model,
    Dataset,
}

#[derive(Debug)]
pub(crate) struct Repository {
    kind: Kind,
    name: String,
    cache: Cache,
    client: HubClient,
    /// After one brief request has failed, no other is made.
    is_unreachable: AtomicBool,
}

impl Repository {
    /// `name` must pass `is_hub_name`.
    pub fn new(kind: Kind, name: &str) -> Arc<Self> {
        let cache = Cache::new(&format!("{}--{}", kind.plural(), name.replace('/', "--")));
        let is_unreachable = AtomicBool::new(false);
        Arc::new(Self { kind, name: name.to_owned(), cache, client: HubClient::default(), is_unreachable })
    }

    pub fn at(self: &Arc<Self>, commit: &str) -> Snapshot {
        Snapshot { repository: Arc::clone(self), commit: commit.to_owned() }
    }

    /// The commit that the cache has for the main branch, if it has `file` there.
    pub fn cached(self: &Arc<Self>, file: &str) -> Option<Snapshot> {
        Some(self.at(&self.cache.main_commit()?)).filter(|snapshot| snapshot.holds(file))
    }

    /// The main branch as it is now, with `file` fetched. `None` if it has no such file.
    pub fn newest(self: &Arc<Self>, file: &str) -> Result<Option<Snapshot>, Failure> {
        let Answer::Found(metadata) = self.client.describe(&self.path("main", file), Patience::Full)? else {
            return Ok(None);
        };
        let snapshot = self.at(&metadata.commit);
        snapshot.store(file, &metadata, &|_, _| ())?;
        self.cache.set_main_commit(&metadata.commit)?;
        Ok(Some(snapshot))
    }

    /// The main branch as it is now, if the hub says at once that it has `file`. The cache is not changed.
    pub fn peek(self: &Arc<Self>, file: &str) -> Option<Snapshot> {
        let Answer::Found(metadata) = self.client.describe(&self.path("main", file), Patience::Brief).ok()? else {
            return None;
        };
        Some(self.at(&metadata.commit))
    }

    /// The main branch's commit, card and list of files.
    pub fn info(&self, patience: Patience) -> Result<Value, Failure> {
        self.client.json(&format!("api/{}/{}", self.kind.plural(), self.name), patience)
    }

    pub fn folder(&self) -> &Path {
        &self.cache.folder
    }

    /// A file of the engine's own in the repository's folder.
    pub fn record(&self, name: &str) -> PathBuf {
        self.cache.record(name)
    }

    pub fn write_record(&self, name: &str, text: &str) -> io::Result<()> {
        self.cache.write_record(name, text)
    }

    fn path(&self, revision: &str, file: &str) -> String {
        let prefix = match self.kind {
            Kind::Model => "",
            Kind::Dataset => "datasets/",
        };
        format!("{prefix}{}/resolve/{revision}/{file}", self.name)
    }
}

impl Kind {
    fn plural(self) -> &'static str {
        match self {
            Self::Model => "models",
            Self::Dataset => "datasets",
        }
    }
}

/// One commit, from which all files come even if the branch moves meanwhile.
#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    repository: Arc<Repository>,
    commit: String,
}

impl Snapshot {
    pub fn folder(&self) -> PathBuf {
        self.repository.cache.snapshot(&self.commit)
    }

    /// Whether the cache has an entry for the file, sound or not.
    pub fn holds(&self, file: &str) -> bool {
        self.folder().join(file).symlink_metadata().is_ok()
    }

    /// Whether the cache has the file, or knows that the repository has not.
    pub fn knows(&self, file: &str) -> bool {
        self.holds(file) || matches!(self.status(file), FileStatus::Absent | FileStatus::SaidAbsent)
    }

    /// Whether the hub has the file at this commit.
    pub fn is_on_hub(&self, file: &str, patience: Patience) -> Result<bool, Failure> {
        Ok(matches!(self.describe(file, patience)?, Answer::Found(_)))
    }

    /// A file that the repository need not have. Offline, what is not cached counts as absent, as in transformers.
    pub fn optional(&self, file: &str, progress: Progress) -> Result<Option<PathBuf>, Failure> {
        let is_wanted = match self.status(file) {
            FileStatus::Absent => false,
            FileStatus::SaidAbsent => self.describe(file, Patience::Brief).is_ok(),
            FileStatus::Unknown => !environment::is_offline(),
            _ => true,
        };
        if is_wanted { self.required(file, progress) } else { Ok(None) }
    }

    /// A sound copy of the file, or `None` if the hub says now that there is no such file.
    pub fn required(&self, file: &str, progress: Progress) -> Result<Option<PathBuf>, Failure> {
        let cache = &self.repository.cache;
        match self.status(file) {
            FileStatus::Sound => {}
            FileStatus::Unchecked => {
                if let Ok(Answer::Found(metadata)) = self.describe(file, Patience::Brief) {
                    self.store(file, &metadata, progress)?;
                }
            }
            FileStatus::Damaged => match self.describe(file, Patience::Full)? {
                Answer::Found(metadata) => self.store(file, &metadata, progress)?,
                Answer::Absent { .. } => {
                    let folder = cache.folder.display();
                    let reason =
                        format!("the cached copy is damaged, and its commit has left the hub. Delete {folder}");
                    return Err(Failure::Final(reason));
                }
            },
            FileStatus::Absent | FileStatus::SaidAbsent | FileStatus::Unknown => {
                match self.describe(file, Patience::Full)? {
                    Answer::Found(metadata) => self.store(file, &metadata, progress)?,
                    Answer::Absent { commit } => {
                        match commit {
                            Some(commit) if commit == self.commit => cache.mark_absent(&commit, file),
                            _ => cache.mark_absent_privately(&self.commit, file),
                        }
                        return Ok(None);
                    }
                }
            }
        }
        Ok(Some(self.folder().join(file)))
    }

    fn status(&self, file: &str) -> FileStatus {
        self.repository.cache.status(&self.commit, file)
    }

    fn describe(&self, file: &str, patience: Patience) -> Result<Answer, Failure> {
        let Repository { client, is_unreachable, .. } = &*self.repository;
        if patience == Patience::Brief && is_unreachable.load(Ordering::Relaxed) {
            return Err(Failure::transient("the hub cannot be reached"));
        }
        let answer = client.describe(&self.repository.path(&self.commit, file), patience);
        is_unreachable.store(answer.is_err(), Ordering::Relaxed);
        answer
    }

    fn store(&self, file: &str, metadata: &Metadata, progress: Progress) -> Result<(), Failure> {
        let Repository { client, cache, .. } = &*self.repository;
        if !metadata.describes(&self.folder().join(file))? {
            let path = self.repository.path(&self.commit, file);
            Download { client, cache, path: &path, metadata, progress }.run()?;
            cache.link(&self.commit, file, &metadata.etag)?;
        }
        cache.mark_sound(&self.commit, file);
        Ok(())
    }
}
