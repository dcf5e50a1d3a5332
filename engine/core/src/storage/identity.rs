//! Hashes that tell a run's model and data from others, wherever they have been moved.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::layout::{ADAPTER_WEIGHTS, adapter_folder};
use crate::types::Task;
use crate::{Error, Result};

const ARCHITECTURE: &str = "config.json";
const INLINE_TEMPLATE: &str = "`chat_template` in tokenizer_config.json";

/// The small files that decide what the model is given and computes. Of `generation_config.json`, only EOS ids do.
const PARTS: [(&str, &str); 7] = [
    (ARCHITECTURE, "configuration"),
    ("tokenizer.json", "tokenizer"),
    ("tokenizer_config.json", "tokenizer"),
    ("special_tokens_map.json", "tokenizer"),
    ("chat_template.jinja", "chat template"),
    ("chat_template.json", "chat template"),
    (INLINE_TEMPLATE, "chat template"),
];
/// They say only where and by what a file was saved.
const PROVENANCE: [&str; 3] = ["transformers_version", "_name_or_path", "name_or_path"];

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Identity {
    /// The weights. Empty until they have been fetched.
    pub model: String,
    adapter: String,
    data: String,
    /// Format 1 lacks these two.
    #[serde(default)]
    model_files: BTreeMap<String, String>,
    #[serde(default)]
    eos_ids: Option<Vec<u32>>,
    /// Of the tokens of `sft.data`, or empty for demonstrations, which change with their plugin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub examples: Option<String>,
}

impl Identity {
    /// `tasks` are the training rows, and then the held-out tasks.
    pub fn without_weights<'a>(
        tasks: impl Iterator<Item = Cow<'a, Task>>,
        adapter: Option<&Path>,
        model_files: &[PathBuf],
        eos_ids: &[u32],
    ) -> Result<Self> {
        let mut data = Sha256::new();
        for task in tasks {
            data.update(serde_json::to_vec(&(json!(task.prompt), &task.data)).expect("JSON values have a text"));
        }
        let adapter = adapter.map(adapter_folder).transpose()?;
        Ok(Self {
            model: String::new(),
            adapter: sample_of(adapter.map(|folder| folder.join(ADAPTER_WEIGHTS)).as_slice())?,
            data: format!("{:x}", data.finalize()),
            model_files: hash_parts(model_files)?,
            eos_ids: Some(eos_ids.to_vec()),
            examples: None,
        })
    }

    /// A checkpoint of format 1 has copies of the tokenizer's files beside its `weights`, which stand in for hashes.
    pub fn completed_from(&self, weights: &Path) -> Result<Self> {
        let mut saved = self.clone();
        if saved.model_files.is_empty() {
            let copies = PARTS.map(|(name, _)| weights.join(name));
            saved.model_files = hash_parts(&Vec::from_iter(copies.into_iter().filter(|path| path.is_file())))?;
            saved.model_files.remove(ARCHITECTURE);
        }
        Ok(saved)
    }

    /// What `model` and `adapter` have that they lacked in `saved`.
    pub fn model_changes(&self, saved: &Self) -> Vec<String> {
        let mut changes = Vec::new();
        if !self.model.is_empty() && self.model != saved.model {
            changes.push("`model` has other weights".to_owned());
        }
        for (name, what) in PARTS {
            let old = saved.model_files.get(name);
            let is_unknown = name == ARCHITECTURE && old.is_none();
            if !is_unknown && old != self.model_files.get(name) {
                changes.push(format!("`model` has another {what} ({name})"));
            }
        }
        if let (Some(old), Some(new)) = (&saved.eos_ids, &self.eos_ids)
            && old != new
        {
            changes.push(format!(
                "`model` has the EOS ids {new:?} in place of {old:?} (`eos_token_id` in generation_config.json or \
                 config.json, or the tokenizer's `eos_token`)"
            ));
        }
        if self.adapter != saved.adapter {
            changes.push("`adapter` has other weights".to_owned());
        }
        changes
    }

    /// Also true if either has none.
    pub fn has_same_examples(&self, saved: &Self) -> bool {
        self.examples.as_ref().zip(saved.examples.as_ref()).is_none_or(|(new, old)| new == old)
    }

    pub fn has_same_tasks(&self, saved: &Self) -> bool {
        self.data == saved.data
    }
}

/// By file name. The layout of a JSON file does not count.
fn hash_parts(files: &[PathBuf]) -> Result<BTreeMap<String, String>> {
    let hash = |bytes: &[u8]| format!("{:x}", Sha256::digest(bytes));
    let part = |path: &Path| PARTS.into_iter().map(|(name, _)| name).find(|name| path.ends_with(name));
    let mut hashes = BTreeMap::new();
    for (path, name) in files.iter().filter_map(|path| Some((path, part(path)?))) {
        let mut bytes = fs::read(path).map_err(Error::reading(path))?;
        if let Ok(Value::Object(mut settings)) = serde_json::from_slice(&bytes) {
            settings.retain(|key, _| !PROVENANCE.contains(&key.as_str()));
            if name == "tokenizer_config.json"
                && let Some(template) = settings.remove("chat_template")
            {
                hashes.insert(INLINE_TEMPLATE.to_owned(), hash(template.to_string().as_bytes()));
            }
            let mut settings = Value::Object(settings);
            settings.sort_all_objects();
            bytes = settings.to_string().into_bytes();
        }
        hashes.insert(name.to_owned(), hash(&bytes));
    }
    Ok(hashes)
}

/// Hashes pieces from all over the files, since the whole of a large model would take a minute.
pub(crate) fn sample_of(files: &[PathBuf]) -> Result<String> {
    let mut hasher = Sha256::new();
    for path in files {
        let mut sample = || {
            let mut file = File::open(path)?;
            let size = file.metadata()?.len();
            (0..64).try_for_each(|piece| {
                file.seek(SeekFrom::Start(size / 64 * piece))?;
                std::io::copy(&mut Read::take(&mut file, 16 << 10), &mut hasher).map(drop)
            })
        };
        sample().map_err(Error::reading(path))?;
    }
    Ok(format!("{:x}", hasher.finalize()))
}
