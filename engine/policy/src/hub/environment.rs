//! huggingface_hub's environment variables.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

pub(super) fn endpoint() -> String {
    variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into())
}

pub(super) fn cache() -> PathBuf {
    path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).unwrap_or_else(|| home().join("hub"))
}

pub(super) fn token() -> Option<String> {
    if variable("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some_and(is_true) {
        return None;
    }
    let saved = || fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or_else(|| home().join("token"))).ok();
    let token = variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN")).or_else(saved)?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}

pub(crate) fn is_offline() -> bool {
    variable("HF_HUB_OFFLINE").or_else(|| variable("TRANSFORMERS_OFFLINE")).is_some_and(is_true)
}

/// How long the hub may take to describe a file.
pub(super) fn etag_timeout() -> Duration {
    timeout("HF_HUB_ETAG_TIMEOUT")
}

/// How long a download may stand still.
pub(super) fn download_timeout() -> Duration {
    timeout("HF_HUB_DOWNLOAD_TIMEOUT")
}

fn timeout(name: &str) -> Duration {
    let seconds = variable(name).and_then(|text| text.trim().parse::<u32>().ok()).filter(|seconds| *seconds > 0);
    Duration::from_secs(seconds.unwrap_or(10).into())
}

fn home() -> PathBuf {
    let caches = || path("XDG_CACHE_HOME").unwrap_or_else(|| user_home().join(".cache"));
    path("HF_HOME").unwrap_or_else(|| caches().join("huggingface"))
}

fn user_home() -> PathBuf {
    env::home_dir().unwrap_or_else(env::temp_dir)
}

fn path(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    Some(match Path::new(&value).strip_prefix("~") {
        Ok(rest) => user_home().join(rest),
        Err(_) => value.into(),
    })
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_true(value: String) -> bool {
    ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str())
}
