//! Which of a folder's Python files are plugins. The others are helpers, tests, scripts and the sources of components.
//!
//! A folder is looked at several times a second, so this goes by the text and runs nothing.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// A larger file is data.
const MAX_BYTES: u64 = 1 << 20;

struct Module<'a> {
    path: &'a PathBuf,
    name: String,
    text: String,
}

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
    let modules: Vec<_> = files.iter().filter(|path| is_python(path)).filter_map(Module::read).collect();
    let is_plugin = |module: &&Module| {
        let is_used = |name: &str| modules.iter().any(|it| it.rewards().next().is_some() && it.takes(name, module));
        // What another plugin takes from this one is counted there.
        !has(&format!("{}.wasm", module.name)) && module.rewards().any(|name| !is_used(name))
    };
    modules.iter().filter(is_plugin).map(|module| module.path.clone()).collect()
}

impl<'a> Module<'a> {
    fn read(path: &'a PathBuf) -> Option<Self> {
        let name = path.file_stem()?.to_string_lossy().into_owned();
        let is_test = name.starts_with("test_") || name.ends_with("_test") || name == "conftest";
        if is_test || name.starts_with('_') || fs::metadata(path).ok()?.len() > MAX_BYTES {
            return None;
        }
        let text = String::from_utf8_lossy(&fs::read(path).ok()?).replace('\u{feff}', "");
        Some(Self { path, name, text: format!("\n{text}") })
    }

    /// The top-level names that could be its plugin.
    fn rewards(&self) -> impl Iterator<Item = &str> {
        let statements = self.text.match_indices('\n').map(|(start, _)| &self.text[start + 1..]);
        statements.filter(|rest| rest.starts_with(char::is_alphabetic)).filter_map(|rest| {
            let head = rest.split_once(')').map_or(rest, |(head, _)| head);
            let is_one_of = |names: &[&str], rest: &[&str]| rest.iter().any(|word| names.contains(word));
            match words(head).take(64).collect::<Vec<_>>()[..] {
                ["def", name, ref rest @ ..] | ["async", "def", name, ref rest @ ..] => {
                    (name == "reward" || is_one_of(&["completions", "completion_ids"], rest)).then_some(name)
                }
                ["class", name, ref bases @ ..] => is_one_of(&["Reward", "Environment"], bases).then_some(name),
                [name @ ("plugin" | "reward" | "reward_funcs"), ..] => Some(name),
                _ => None,
            }
        })
    }

    /// Whether it imports `module` and uses this name of it.
    fn takes(&self, name: &str, module: &Module) -> bool {
        let from = format!("from {} import ", module.name);
        let is_listed = |(start, _)| {
            let names = &self.text[start + from.len()..];
            let end = if names.starts_with('(') { ')' } else { '\n' };
            names.starts_with('*') || words(names.split(end).next().unwrap_or_default()).any(|word| word == name)
        };
        self.path != module.path
            && (self.text.match_indices(&from).any(is_listed) || self.text.contains(&format!("{}.{name}", module.name)))
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
}
