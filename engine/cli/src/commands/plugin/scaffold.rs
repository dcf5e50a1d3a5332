//! A new plugin's project.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::sdk::{Language, VENDORED_SDK, files_below, library_files, write_file};
use super::source::{CASES_FILE, project_name};
use crate::error::UsageError;

/// Stands for the plugin's name in a template.
const PLACEHOLDER: &str = "my-plugin";

#[derive(Clone, Copy, Debug)]
pub enum Template {
    Reward,
    Environment,
}

/// Writes a project that passes its tests as it is, and gives the files that its author will edit.
/// If any file is in the way, it writes nothing.
pub fn scaffold(folder: &Path, language: Language, template: Template) -> Result<Vec<PathBuf>> {
    let name = project_name(folder)?;
    let template = match template {
        Template::Reward => "reward",
        Template::Environment => "environment",
    };
    let mut files: Vec<(PathBuf, Vec<u8>)> = Vec::new();
    for (path, bytes) in files_below(format!("{}/templates/{template}", language.folder())) {
        let path = if path == "gitignore" { ".gitignore" } else { path };
        files.push((folder.join(path), String::from_utf8_lossy(bytes).replace(PLACEHOLDER, &name).into()));
    }
    if files.is_empty() {
        bail!("this build of the engine lacks the {} SDK", language.folder());
    }
    let cases = files_below("cases".to_owned()).filter(|(path, _)| path.strip_suffix(".jsonl") == Some(template));
    files.extend(cases.map(|(_, bytes)| (folder.join(CASES_FILE), bytes.into())));
    let own_files = files.iter().map(|(path, _)| path.clone()).collect();
    files.extend(library_files(language).map(|(path, bytes)| (folder.join(VENDORED_SDK).join(path), bytes.into())));

    // A file that is already as we would write it is fine, so that the command can be repeated.
    files.retain(|(path, bytes)| fs::read(path).ok().as_ref() != Some(bytes));
    let mut needed = files.iter().flat_map(|(file, _)| file.ancestors().map(move |path| (path, path != file)));
    let is_taken =
        |&(path, is_folder): &(&Path, bool)| path.symlink_metadata().is_ok() && !(is_folder && path.is_dir());
    if let Some((path, _)) = needed.find(is_taken) {
        bail!(UsageError(format!("{} already exists. Choose another folder, or move it", path.display())));
    }
    files.iter().try_for_each(|(path, bytes)| write_file(path, bytes))?;
    Ok(own_files)
}
