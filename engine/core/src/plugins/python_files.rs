//! Which of a folder's Python files are plugins. The others are helpers, tests, scripts and the sources of components.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// No plugin can be written without one of these.
const SIGNS: [&str; 5] = ["rollout_plugin", "def reward(", "reward_funcs", "completions", "completion_ids"];
/// A larger file is data, and is not read each time that the folder is looked at.
const MAX_BYTES: u64 = 1 << 20;

pub(super) fn is_python(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "py")
}

/// `files` are those of one folder.
pub(super) fn plugins_among(files: &[PathBuf]) -> Vec<PathBuf> {
    let has = |name: &str| files.iter().any(|path| path.ends_with(name));
    // A project of the SDK's, which is built into a component.
    if has("pyproject.toml") && has("plugin.py") {
        return Vec::new();
    }
    let is_small = |path: &&PathBuf| fs::metadata(path).is_ok_and(|metadata| metadata.len() <= MAX_BYTES);
    let read = |path: &PathBuf| {
        let stem = path.file_stem()?.to_string_lossy().into_owned();
        let text = String::from_utf8_lossy(&fs::read(path).ok()?).into_owned();
        let is_test = stem.starts_with("test_") || stem.ends_with("_test") || stem == "conftest";
        let is_candidate = !is_test && !stem.starts_with('_') && SIGNS.iter().any(|sign| text.contains(sign));
        is_candidate.then(|| (path.clone(), stem, text))
    };
    let candidates: Vec<_> = files.iter().filter(|path| is_python(path)).filter(is_small).filter_map(read).collect();
    let is_helper = |stem: &str| candidates.iter().any(|(_, other, text)| other != stem && imports(text, stem));
    let plugins = candidates.iter().filter(|(_, stem, _)| !has(&format!("{stem}.wasm")) && !is_helper(stem));
    plugins.map(|(path, ..)| path.clone()).collect()
}

fn imports(text: &str, module: &str) -> bool {
    text.lines().any(
        |line| match line.split([' ', '\t', ',']).filter(|word| !word.is_empty()).collect::<Vec<_>>()[..] {
            ["from", name, "import", ..] => name == module,
            ["import", ref names @ ..] => names.contains(&module),
            _ => false,
        },
    )
}
