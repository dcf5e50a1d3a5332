//! Finds the files of one split of a data set: in the hub's cache, or on the hub.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::hub::{Failure, Kind, Patience, Repository, is_hub_name, is_plain_name};
use crate::io::model_files::read_json;
use crate::io::splits;

/// A split that is already cached needs no network.
pub fn dataset_files(name: &str, subset: Option<&str>, split: &str) -> Result<Vec<PathBuf>> {
    Split::new(name, subset, split)?.files()
}

/// For a run that began in run folder format 1, which keeps the files that the split had then.
pub fn dataset_files_v1(name: &str, subset: Option<&str>, split: &str) -> Result<Vec<PathBuf>> {
    let split = Split::new(name, subset, split)?;
    match split.manifest_v1() {
        Some(manifest) => split.fetch(&manifest),
        None => split.files(),
    }
}

/// The cache alone cannot tell a whole split from a part of one.
#[derive(Deserialize, Serialize)]
struct Manifest {
    commit: String,
    files: Vec<String>,
}

#[derive(Deserialize)]
struct ManifestV1 {
    /// Each is `snapshots/COMMIT/FILE`.
    files: Vec<String>,
}

struct Split<'a> {
    name: &'a str,
    subset: Option<&'a str>,
    split: &'a str,
    repository: Arc<Repository>,
}

impl<'a> Split<'a> {
    fn new(name: &'a str, subset: Option<&'a str>, split: &'a str) -> Result<Self> {
        let this = Self { name, subset, split, repository: Repository::new(Kind::Dataset, name) };
        if !is_hub_name(name) || !subset.into_iter().chain([split]).all(is_plain_name) {
            return Err(this.refusal(
                "give it as hf:OWNER/NAME. That name, the subset and the split take letters, digits and -_. only",
            ));
        }
        Ok(this)
    }

    fn files(&self) -> Result<Vec<PathBuf>> {
        let record = self.manifest_name();
        if let Ok(manifest) = read_json(&self.repository.record(&record)) {
            return self.fetch(&manifest);
        }
        // Version 1 may have put several splits together. One that did not will do if the hub does not answer.
        let earlier = self.manifest_v1().filter(|manifest| splits::are_one_split(&manifest.files, self.subset));
        let info = self.repository.info(if earlier.is_some() { Patience::Brief } else { Patience::Full });
        let manifest = match (info, earlier) {
            (Ok(info), _) => self.choose(&info)?,
            (Err(_), Some(earlier)) => return self.fetch(&earlier),
            (Err(failure), None) => return Err(self.failed(failure)),
        };
        let paths = self.fetch(&manifest)?;
        // A cache that cannot be written only means that the hub is asked again.
        let _ = self.repository.write_record(&record, &json!(manifest).to_string());
        Ok(paths)
    }

    fn choose(&self, info: &Value) -> Result<Manifest> {
        let commit = info["sha"].as_str().filter(|commit| is_plain_name(commit));
        let commit = commit.ok_or_else(|| self.failed(Failure::Final("the hub's answer names no commit".into())))?;
        let siblings = info["siblings"].as_array().into_iter().flatten();
        let listed: Vec<&str> = siblings.filter_map(|file| file["rfilename"].as_str()).collect();
        let files = splits::choose(&listed, &info["cardData"], self.subset, self.split);
        let files = files.map_err(|reason| self.refusal(&reason))?;
        Ok(Manifest { commit: commit.to_owned(), files: files.into_iter().map(str::to_owned).collect() })
    }

    fn fetch(&self, manifest: &Manifest) -> Result<Vec<PathBuf>> {
        let snapshot = self.repository.at(&manifest.commit);
        let fetch = |file: &String| {
            let missing = || Failure::Final(format!("the hub has no {file:?} at the commit {}", manifest.commit));
            snapshot.required(file, &|_, _| ())?.ok_or_else(missing)
        };
        manifest.files.iter().map(|file| fetch(file).map_err(|failure| self.failed(failure))).collect()
    }

    fn manifest_name(&self) -> String {
        format!("{}+{}.json", self.subset.unwrap_or_default(), self.split)
    }

    fn manifest_v1(&self) -> Option<Manifest> {
        let path = self.repository.folder().join(format!("rollout-engine+{}", self.manifest_name()));
        let ManifestV1 { files } = read_json(&path).ok()?;
        let commit = files.first()?.split('/').nth(1)?.to_owned();
        let snapshot = Path::new("snapshots").join(&commit);
        let name = |file: &String| Some(Path::new(file).strip_prefix(&snapshot).ok()?.to_str()?.to_owned());
        Some(Manifest { files: files.iter().map(name).collect::<Option<_>>()?, commit })
    }

    fn refusal(&self, reason: &str) -> Error {
        Error::Input(format!("cannot load the data set {:?}: {reason}", self.name))
    }

    fn failed(&self, failure: Failure) -> Error {
        match failure {
            Failure::Refused => self.refusal(
                "the hub has no such data set, or refuses access to it. Check the spelling. For a gated or private \
                 one, accept its terms on the hub and set HF_TOKEN",
            ),
            Failure::Offline => self.refusal(&format!("{failure} of the split {:?}", self.split)),
            failure => Error::DatasetDownload { name: self.name.to_owned(), reason: failure.to_string() },
        }
    }
}
