//! What a path given to `engine plugin` is.

use std::ffi::OsStr;
use std::fs;
use std::path::{self, Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, bail};

use super::sdk::Language;
use crate::error::UsageError;

/// A plugin's cases, in its project's folder or beside its one file.
pub const CASES_FILE: &str = "cases.jsonl";

const MANIFESTS: [(&str, Language); 3] =
    [("Cargo.toml", Language::Rust), ("package.json", Language::Js), ("pyproject.toml", Language::Python)];
/// Folders that tools fill, and that are no reason to build again.
const GENERATED: &[&str] = &["target", "node_modules", "__pycache__", "runs"];

/// A project's folder, or a single file.
#[derive(Debug)]
pub struct PluginSource {
    pub path: PathBuf,
    /// `None` for WebAssembly that another toolchain made.
    pub language: Option<Language>,
}

impl PluginSource {
    pub fn open(path: &Path) -> Result<Self> {
        let refusal = |problem: &str| UsageError(format!("{} {problem}", path.display()));
        let language = if fs::metadata(path).map_err(UsageError::reading(path))?.is_dir() {
            let manifest = MANIFESTS.iter().find(|(manifest, _)| path.join(manifest).is_file());
            let problem = "holds no Cargo.toml, package.json or pyproject.toml. Name the plugin's one .py or .js file, \
                           or start a project with `engine plugin new`";
            Some(manifest.ok_or_else(|| refusal(problem))?.1)
        } else {
            match path.extension().and_then(OsStr::to_str) {
                Some("py") => Some(Language::Python),
                Some("js" | "mjs") => Some(Language::Js),
                Some("wasm") => None,
                _ => bail!(refusal("is no plugin. Give a project's folder, or a .py, .js, .mjs or .wasm file")),
            }
        };
        Ok(Self { path: path.to_owned(), language })
    }

    /// Where the component goes unless the user says otherwise.
    pub fn component(&self) -> Result<PathBuf> {
        if self.path.is_dir() {
            Ok(self.path.join(format!("{}.wasm", project_name(&self.path)?)))
        } else {
            Ok(self.path.with_extension("wasm"))
        }
    }

    /// A Python file needs no build.
    pub fn loads_as_it_is(&self) -> bool {
        self.language == Some(Language::Python) && self.path.is_file()
    }

    pub fn cases(&self) -> PathBuf {
        self.folder().join(CASES_FILE)
    }

    /// Whether the component is missing, or older than a file that may have gone into it.
    pub fn needs_build(&self) -> Result<bool> {
        let built = self.component()?.metadata().and_then(|metadata| metadata.modified());
        Ok(match (self.language, built) {
            (None, _) => false,
            (_, Ok(built)) if self.path.is_dir() => changed_since(&self.path, built),
            // Nothing marks out what a single file imports.
            _ => true,
        })
    }

    fn folder(&self) -> &Path {
        if self.path.is_dir() { &self.path } else { self.path.parent().unwrap_or(Path::new("")) }
    }
}

pub fn is_builtin(path: &Path) -> bool {
    path.to_string_lossy().starts_with("builtin:")
}

fn changed_since(folder: &Path, built: SystemTime) -> bool {
    fs::read_dir(folder).into_iter().flatten().flatten().any(|entry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with('.') || name.ends_with(".wasm") || name == CASES_FILE || GENERATED.contains(&&*name) {
            false
        } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            changed_since(&entry.path(), built)
        } else {
            entry.path().metadata().and_then(|metadata| metadata.modified()).is_ok_and(|changed| changed > built)
        }
    })
}

/// The folder's name, in a form that cargo, npm and pip all take, and that needs no quotes in a setting's key.
pub fn project_name(folder: &Path) -> Result<String> {
    let folder = folder.canonicalize().or_else(|_| path::absolute(folder)).map_err(UsageError::reading(folder))?;
    let name = folder.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let mut words: Vec<&str> = name.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').collect();
    words.retain(|word| !word.is_empty());
    if !words.first().is_some_and(|word| word.starts_with(|letter: char| letter.is_ascii_alphabetic())) {
        words.insert(0, "plugin");
    }
    Ok(words.join("-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_folder_gives_a_name_that_packages_can_have() {
        for (folder, name) in
            [("a/brevity/", "brevity"), ("My Reward (2)", "my-reward-2"), ("2048", "plugin-2048"), ("奖励", "plugin")]
        {
            assert_eq!(project_name(Path::new(folder)).unwrap(), name);
        }
    }
}
