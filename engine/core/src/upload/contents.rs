//! What an upload holds: only files that the engine wrote, redacted unless `hub_redact` is off.

use std::fmt::Display;
use std::fs;
use std::path::Path;

use hf_hub::repository::AddSource;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::card;
use super::hub::Files;
use crate::config::{HubRepoType, HubSettings, Settings};
use crate::http::redact::{redact, shorten_path};
use crate::storage::checkpoint::checksum;
use crate::storage::layout::{BEFORE, STATE};
use crate::storage::own_files::result_files;
use crate::{Result, report};

const SUMMARY: &str = "summary.json";
const METRICS: &str = "metrics.jsonl";
const CONFIG: &str = "config.toml";
const PAGE: &str = "report.html";
const PLOTS: [&str; 2] = ["before_after.png", "reward.png"];

/// The weights are at the top, where `from_pretrained` looks for them.
pub(super) fn of_run(settings: &Settings, folder: &Path) -> Result<Files, String> {
    let mut files = Files::new();
    for file in result_files(folder) {
        let path = folder.join(&file);
        let name = file.split_once('/').map_or(file.as_str(), |(_, name)| name).to_owned();
        let redacted = if settings.hub.hub_redact { redacted_model_file(&path)? } else { None };
        files.insert(name, redacted.map_or_else(|| AddSource::file(path), AddSource::bytes));
    }

    let mut summary = read_json(&folder.join(SUMMARY))?;
    if let Some(fields) = summary.as_object_mut() {
        fields.shift_remove("upload_error");
    }
    let records = [METRICS, PAGE].into_iter().chain(PLOTS);
    if settings.hub.hub_redact {
        redact(&mut summary);
        let scratch = tempfile::tempdir().map_err(|error| format!("cannot make a temporary folder: {error}"))?;
        // The page is titled with its folder's name.
        let copy = scratch.path().join(folder.file_name().unwrap_or("run".as_ref()));
        write_redacted_copy(folder, &summary, &copy)?;
        for name in records {
            files.insert(name.to_owned(), AddSource::bytes(read(&copy.join(name))?));
        }
    } else {
        let records = records.filter(|name| folder.join(name).is_file());
        files.extend(records.map(|name| (name.to_owned(), AddSource::file(folder.join(name)))));
    }
    files.insert(SUMMARY.to_owned(), AddSource::bytes(format!("{summary:#}\n")));

    // A Space's own README.md holds its configuration.
    let is_top_of_space = settings.hub.hub_repo_type == HubRepoType::Space && settings.hub.hub_subfolder.is_none();
    let card_name = if is_top_of_space { "MODEL_CARD.md" } else { "README.md" };
    let plots: Vec<_> = PLOTS.into_iter().filter(|name| files.contains_key(*name)).collect();
    files.insert(card_name.to_owned(), AddSource::bytes(card::write(settings, &summary, &plots)));
    Ok(files)
}

/// The report is drawn again without the samples, whose notes, errors and prompts are plugins' own text.
fn write_redacted_copy(folder: &Path, summary: &Value, copy: &Path) -> Result<(), String> {
    let mut metrics = String::new();
    for line in read(&folder.join(METRICS))?.split(|&byte| byte == b'\n') {
        if let Ok(mut line) = serde_json::from_slice(line) {
            redact(&mut line);
            metrics += &format!("{line}\n");
        }
    }
    let config = redacted_settings(&folder.join(CONFIG))?;
    let write = || {
        fs::create_dir(copy)?;
        fs::write(copy.join(SUMMARY), summary.to_string())?;
        fs::write(copy.join(METRICS), metrics)?;
        fs::write(copy.join(CONFIG), config)
    };
    write().map_err(|error| format!("cannot write in {}: {error}", copy.display()))?;
    report::redraw(copy).map(drop).map_err(|error| error.to_string())
}

/// The files that its state lists. A redacted one has checksums of its own, so that a run can branch from it.
pub(super) fn of_checkpoint(settings: &HubSettings, folder: &Path) -> Result<Files, String> {
    let mut state = read_json(&folder.join(STATE))?;
    if state["sha256"] != checksum(&state["format_version"], &state["contents"]) {
        return Err(format!("{} is damaged", folder.join(STATE).display()));
    }
    let mut hashes: Map<_, _> = state["contents"]["files"].as_object().cloned().unwrap_or_default();
    let mut files: Files = hashes.keys().map(|name| (name.clone(), AddSource::file(folder.join(name)))).collect();
    if settings.hub_redact {
        // The first evaluation's tasks and verdicts. A branch makes its own.
        hashes.shift_remove(BEFORE);
        files.remove(BEFORE);
        for (name, hash) in &mut hashes {
            let path = folder.join(name);
            let redacted = if name == CONFIG { Some(redacted_settings(&path)?) } else { redacted_model_file(&path)? };
            if let Some(text) = redacted {
                *hash = json!(format!("{:x}", Sha256::digest(&text)));
                files.insert(name.clone(), AddSource::bytes(text));
            }
        }
        redact(&mut state["contents"]);
        state["contents"]["files"] = hashes.into();
        state["sha256"] = checksum(&state["format_version"], &state["contents"]).into();
    }
    files.insert(STATE.to_owned(), AddSource::bytes(format!("{state:#}\n")));
    Ok(files)
}

fn redacted_settings(path: &Path) -> Result<String, String> {
    let mut settings = toml::from_slice(&read(path)?).map_err(|error| unreadable(path, error.message()))?;
    redact(&mut settings);
    toml::to_string(&settings).map_err(|error| unreadable(path, error))
}

/// `None` if the file can go as it is.
fn redacted_model_file(path: &Path) -> Result<Option<String>, String> {
    if !path.to_string_lossy().ends_with("config.json") {
        return Ok(None);
    }
    let original = read_json(path)?;
    let mut config = original.clone();
    shorten_paths(&mut config);
    Ok((config != original).then(|| format!("{config:#}\n")))
}

/// By key, as in `base_model_name_or_path` and `tokenizer_file`, since a token may begin with a slash too.
fn shorten_paths(config: &mut Value) {
    for (key, value) in config.as_object_mut().into_iter().flatten() {
        match value {
            Value::String(text) if ["_path", "_file", "_dir"].iter().any(|end| key.ends_with(end)) => {
                shorten_path(text)
            }
            value => shorten_paths(value),
        }
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    fs::read(path).map_err(|error| unreadable(path, error))
}

fn read_json(path: &Path) -> Result<Value, String> {
    serde_json::from_slice(&read(path)?).map_err(|error| unreadable(path, error))
}

fn unreadable(path: &Path, cause: impl Display) -> String {
    format!("cannot read {}: {cause}", path.display())
}
