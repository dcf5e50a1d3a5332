//! The SDKs that the binary carries.

use std::fs;
use std::path::Path;

use crate::{Error, Result};

/// Where a project keeps its copy of the SDK.
pub(super) const VENDORED_SDK: &str = "rollout-sdk";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Rust,
    Js,
    Python,
}

impl Language {
    pub(super) fn folder(self) -> &'static str {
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

/// Files by their path below `sdk/`.
#[derive(Clone, Copy)]
pub struct Sdks(pub &'static [(&'static str, &'static [u8])]);

impl Sdks {
    /// The files below a folder, by their path from there.
    pub(super) fn below(self, folder: String) -> impl Iterator<Item = (&'static str, &'static [u8])> {
        self.0.iter().filter_map(move |&(path, bytes)| Some((path.strip_prefix(&folder)?.strip_prefix('/')?, bytes)))
    }

    /// One SDK without its templates.
    pub(super) fn library(self, language: Language) -> impl Iterator<Item = (&'static str, &'static [u8])> {
        self.below(language.folder().to_owned()).filter(|(path, _)| !path.starts_with("templates/"))
    }
}

pub(super) fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, bytes)).map_err(Error::writing(path))
}
