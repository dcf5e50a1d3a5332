//! The SDKs that the binary carries.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

/// Files by their path below `sdk/`.
const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/sdk_files.rs"));

/// Where a project keeps its copy of the SDK.
pub const VENDORED_SDK: &str = "rollout-sdk";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Language {
    Rust,
    #[value(alias = "javascript")]
    Js,
    Python,
}

impl Language {
    pub fn folder(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::Js => "js",
            Self::Python => "python",
        }
    }

    /// What runs a project's unit tests.
    pub fn test_command(self) -> &'static str {
        match self {
            Self::Rust => "cargo test",
            Self::Js => "node --test",
            Self::Python => "pytest",
        }
    }
}

/// The files below a folder, by their path from there.
pub fn files_below(folder: String) -> impl Iterator<Item = (&'static str, &'static [u8])> {
    FILES.iter().filter_map(move |&(path, bytes)| Some((path.strip_prefix(&folder)?.strip_prefix('/')?, bytes)))
}

/// One SDK without its templates.
pub fn library_files(language: Language) -> impl Iterator<Item = (&'static str, &'static [u8])> {
    files_below(language.folder().to_owned()).filter(|(path, _)| !path.starts_with("templates/"))
}

pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new(""));
    let written = fs::create_dir_all(folder).and_then(|()| fs::write(path, bytes));
    written.with_context(|| format!("cannot write {}", path.display()))
}
