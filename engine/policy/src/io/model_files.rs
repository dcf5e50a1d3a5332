//! Finds a model's files: in a folder, in the hub's cache, or on the hub.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::hub::{self, Failure, Kind, Patience, Progress, Repository, Snapshot, is_hub_name, is_plain_name};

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

/// A model whose small files are on disk. Its weights may still have to be downloaded.
#[derive(Clone, Debug)]
pub struct ModelFiles {
    name: String,
    folder: PathBuf,
    snapshot: Option<Snapshot>,
}

impl ModelFiles {
    /// `model` is a folder or, failing that, a name on the hub. A model that is wholly cached needs no network.
    pub fn locate(model: &str) -> Result<Self> {
        let path = Path::new(model);
        if path.join(CONFIG).is_file() {
            return Ok(Self { name: model.to_owned(), folder: path.to_owned(), snapshot: None });
        }
        let reason = if path.is_dir() {
            "the folder has no config.json. Give the folder that save_pretrained wrote, or a name on the hub"
        } else if path.exists() {
            "it is a file. Give the folder that holds config.json and the safetensors weights"
        } else if !is_hub_name(model) {
            "there is no such folder. Give a folder that holds the model, or a name on the hub in the form OWNER/NAME"
        } else {
            return Self::on_hub(model);
        };
        Err(Error::ModelNotFound { model: model.to_owned(), reason: reason.to_owned() })
    }

    /// Stays at the commit that the cache has, and fetches what the cache lacks of it.
    fn on_hub(model: &str) -> Result<Self> {
        let repository = Repository::new(Kind::Model, model);
        if let Some(snapshot) = repository.cached(CONFIG) {
            let files = Self::of(model, &snapshot);
            let is_settled = has_weights(&snapshot) && OPTIONAL_FILES.iter().all(|file| snapshot.knows(file));
            if is_settled || hub::is_offline() {
                return files.with_small_files(|_| true);
            }
            let is_held = |file: &str| snapshot.holds(file);
            let will_do = lacks_nothing_vital(&snapshot);
            match snapshot.is_on_hub(CONFIG, if will_do { Patience::Brief } else { Patience::Full }) {
                Ok(true) => return files.with_small_files(|_| true),
                Ok(false) if will_do && has_weights(&snapshot) => return files.with_small_files(is_held),
                // The commit has left the hub, so the whole model must come from another.
                Ok(false) => {}
                Err(_) if will_do => return files.with_small_files(is_held),
                Err(Failure::Refused) => return Err(not_on_hub(model)),
                Err(failure) => {
                    let reason = format!(
                        "{failure}. The cache may have only a part of the model: to use it as it is, set \
                         HF_HUB_OFFLINE=1"
                    );
                    return Err(Error::Download { model: model.to_owned(), file: "the rest".into(), reason });
                }
            }
        }
        let newest = repository.newest(CONFIG).map_err(|failure| download_error(model, CONFIG, failure))?;
        let snapshot = newest.ok_or_else(|| not_on_hub(model))?;
        Self::of(model, &snapshot).with_small_files(|_| true)
    }

    /// Fetches all of one commit.
    pub(crate) fn fetch_all(model: &str, snapshot: &Snapshot) -> Result<()> {
        Self::of(model, snapshot).with_small_files(|_| true)?.weights(&|_, _| ()).map(drop)
    }

    fn of(model: &str, snapshot: &Snapshot) -> Self {
        Self { name: model.to_owned(), folder: snapshot.folder(), snapshot: Some(snapshot.clone()) }
    }

    fn with_small_files(self, is_wanted: impl Fn(&str) -> bool) -> Result<Self> {
        for file in [CONFIG].into_iter().chain(OPTIONAL_FILES).filter(|file| is_wanted(file)) {
            self.obtain(file, &|_, _| ())?;
        }
        Ok(self)
    }

    /// The safetensors files. While they download, `progress` gets the bytes done and the total.
    pub fn weights(&self, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<Vec<PathBuf>> {
        let sharded = self.find(SHARD_INDEX).is_some() && self.find(WEIGHTS).is_none();
        if !sharded && let Some(path) = self.require(WEIGHTS, progress)? {
            return Ok(vec![path]);
        }
        let Some(index_path) = self.require(SHARD_INDEX, &|_, _| ())? else {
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
            let path = self.require(shard, &report)?.ok_or_else(|| Error::ModelNotFound {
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

    /// A file that the model need not have, downloaded if need be.
    pub(crate) fn obtain(&self, file: &str, progress: Progress) -> Result<Option<PathBuf>> {
        let Some(snapshot) = &self.snapshot else { return Ok(self.find(file)) };
        snapshot.optional(file, progress).map_err(|failure| download_error(&self.name, file, failure))
    }

    /// The same for weights, about which the hub is asked even if it once had none.
    fn require(&self, file: &str, progress: Progress) -> Result<Option<PathBuf>> {
        let Some(snapshot) = &self.snapshot else { return Ok(self.find(file)) };
        snapshot.required(file, progress).map_err(|failure| download_error(&self.name, file, failure))
    }
}

fn has_weights(snapshot: &Snapshot) -> bool {
    snapshot.holds(WEIGHTS) || snapshot.holds(SHARD_INDEX)
}

/// Whether the cache would give the model its tokenizer, chat template and EOS ids, should the hub not answer.
fn lacks_nothing_vital(snapshot: &Snapshot) -> bool {
    let json = |file| read_json::<Value>(&snapshot.folder().join(file)).unwrap_or_default();
    let is_generative = |class: &str| class.ends_with("CausalLM") || class.ends_with("Generation");
    let is_encoder = json(CONFIG)["architectures"][0].as_str().is_some_and(|class| !is_generative(class));
    let knows_template = snapshot.knows(CHAT_TEMPLATE)
        || snapshot.holds(PROCESSOR_TEMPLATE)
        || !json(TOKENIZER_CONFIG)["chat_template"].is_null();
    let can_generate = knows_template && snapshot.knows(GENERATION_CONFIG);
    // Only a download of the whole repository brings this file.
    let is_whole = snapshot.holds(".gitattributes") && has_weights(snapshot);
    snapshot.holds(TOKENIZER) && (is_whole || snapshot.knows(TOKENIZER_CONFIG) && (is_encoder || can_generate))
}

pub(crate) fn download_error(model: &str, file: &str, failure: Failure) -> Error {
    match failure {
        Failure::Refused => not_on_hub(model),
        Failure::Offline => Error::ModelNotFound {
            model: model.to_owned(),
            reason: format!(
                "there is no such folder, the cache has no sound copy of its {file}, and HF_HUB_OFFLINE is set. Unset \
                 that to download it"
            ),
        },
        failure => Error::Download { model: model.to_owned(), file: file.to_owned(), reason: failure.to_string() },
    }
}

fn not_on_hub(model: &str) -> Error {
    let reason = "there is no such folder, and the hub has no such model or refuses access to it. Check the \
                  spelling. For a gated or private model, accept its terms on the hub and set HF_TOKEN";
    Error::ModelNotFound { model: model.to_owned(), reason: reason.to_owned() }
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = std::fs::read(path).map_err(Error::io(path))?;
    serde_json::from_slice(&bytes).map_err(|error| Error::malformed(path, error))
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
