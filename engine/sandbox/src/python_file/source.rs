//! A Python file with the neighbours that it imports, as one text: a version that can be hashed, recorded and sent.
//!
//! The text is the file as it was, and then a last line, a comment, that holds its name and its neighbours as JSON. So
//! a recorded version can be read, and loads again by itself.

use std::{
    collections::BTreeMap,
    env, fs,
    io::{self, Read},
    path::Path,
};

use serde::{Deserialize, Serialize};

use crate::{LoadError, limits::MIB};

/// The number is the format's version.
const TRAILER: &str = "\n# rollout-engine source 1: ";
const MAX_BYTES: u64 = 8 * MIB;

#[derive(Deserialize, Serialize)]
pub(super) struct PythonSource {
    file: String,
    /// By their paths from the file's folder.
    files: BTreeMap<String, String>,
}

pub fn is_python_source(bytes: &[u8]) -> bool {
    !bytes.starts_with(b"\0asm") && PythonSource::parse(bytes).is_ok()
}

pub fn read_python_source(path: &Path) -> io::Result<Vec<u8>> {
    let mut room = MAX_BYTES;
    let text = read_text(path, &mut room)?;
    if is_python_source(text.as_bytes()) {
        return Ok(text.into_bytes());
    }
    let folder = path.parent().unwrap_or(Path::new(""));
    let file = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let mut files = BTreeMap::new();
    let mut pending = imported_paths(&text, &file);
    while let Some(name) = pending.pop() {
        if name != file && !files.contains_key(&name) && folder.join(&name).is_file() {
            let neighbour = read_text(&folder.join(&name), &mut room)
                .map_err(|error| io::Error::other(format!("it imports {name}: {error}")))?;
            pending.extend(imported_paths(&neighbour, &name));
            files.insert(name, neighbour);
        }
    }
    Ok(format!("{text}{TRAILER}{}\n", serde_json::to_string(&PythonSource { file, files })?).into_bytes())
}

fn read_text(path: &Path, room: &mut u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(*room + 1).read_to_end(&mut bytes)?;
    *room = room.checked_sub(bytes.len() as u64).ok_or_else(|| {
        io::Error::other(format!(
            "its Python is past the limit of {} MiB. Move its data to a folder granted with `files`",
            MAX_BYTES / MIB
        ))
    })?;
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8. Save it with that encoding"))
}

impl PythonSource {
    pub fn parse(bytes: &[u8]) -> Result<Self, LoadError> {
        let parts = str::from_utf8(bytes).ok().and_then(|text| text.rsplit_once(TRAILER));
        let (text, trailer) = parts.ok_or(LoadError::NotWasm)?;
        let mut source: Self = serde_json::from_str(trailer).map_err(|_| LoadError::NotWasm)?;
        source.files.insert(source.file.clone(), text.to_owned());
        Ok(source)
    }

    /// `install` is the command that installs the package NAME.
    pub fn for_guest(&self, install: &str) -> String {
        // Only names, and only those that the files spell out: reading one of them would give another result outside.
        let is_named = |name: &String| {
            let spellings = [format!("\"{name}\""), format!("'{name}'")];
            self.files.values().any(|text| spellings.iter().any(|spelling| text.contains(spelling)))
        };
        let variables = env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(is_named);
        let variables: Vec<_> = variables.collect();
        serde_json::json!({"file": self.file, "files": self.files, "install": install, "variables": variables})
            .to_string()
    }
}

/// Each path that an import in the file at `path` could stand for. One too many only costs a look at the folder.
fn imported_paths(text: &str, path: &str) -> Vec<String> {
    let package: Vec<&str> = path.split('/').collect();
    let mut paths = Vec::new();
    for (base, name) in imports(text) {
        let level = base.len() - base.trim_start_matches('.').len();
        let mut parts = if level == 0 { Vec::new() } else { package[..package.len().saturating_sub(level)].to_vec() };
        parts.extend(base.split('.').chain(name.split('.')).filter(|part| !part.is_empty()));
        for length in (1..=parts.len()).filter(|_| parts[0] != "rollout_plugin") {
            let stem = parts[..length].join("/");
            paths.extend([format!("{stem}.py"), format!("{stem}/__init__.py")]);
        }
    }
    paths
}

/// `("a", "b")` for `from a import b`, and `("", "a.b")` for `import a.b`.
fn imports(text: &str) -> Vec<(&str, &str)> {
    fn words(text: &str) -> impl Iterator<Item = &str> {
        text.split(|letter: char| !letter.is_alphanumeric() && !"_.".contains(letter)).filter(|word| !word.is_empty())
    }
    let mut found = Vec::new();
    let mut lines = text.lines().map(|line| line.split('#').next().unwrap_or_default());
    while let Some(line) = lines.next() {
        let mut base = "";
        let mut is_in_brackets = false;
        for statement in line.split([';', ':']) {
            let names = match words(statement).collect::<Vec<_>>().as_slice() {
                ["import", names @ ..] => {
                    base = "";
                    names.to_vec()
                }
                ["from", module, "import", names @ ..] => {
                    base = module;
                    [&[""], names].concat()
                }
                _ => continue,
            };
            found.extend(names.into_iter().map(|name| (base, name)));
            is_in_brackets = statement.contains('(') && !statement.contains(')');
        }
        while is_in_brackets && let Some(line) = lines.next() {
            found.extend(words(line).map(|name| (base, name)));
            is_in_brackets = !line.contains(')');
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_holds_the_neighbours_that_are_imported_and_no_others() {
        let folder = tempfile::tempdir().unwrap();
        let main =
            "\u{feff}import os, a as b  # import secret\nfrom p import (\n  q,\n)\ndef f():\n  try: from s import *";
        let files = [
            ("main.py", main),
            ("a.py", "import main"),
            ("s.py", ""),
            ("p/__init__.py", ""),
            ("p/q.py", "from .r.t import x; from . import u"),
            ("p/r/t.py", "from ..v import y"),
            ("p/u.py", ""),
            ("p/v.py", ""),
        ];
        for (path, text) in files.iter().chain(&[("secret.py", ""), ("p/unused.py", "")]) {
            fs::create_dir_all(folder.path().join(path).parent().unwrap()).unwrap();
            fs::write(folder.path().join(path), text).unwrap();
        }
        let version = read_python_source(&folder.path().join("main.py")).unwrap();
        let expected = files.map(|(path, text)| (path.to_owned(), text.to_owned()));
        assert_eq!(PythonSource::parse(&version).unwrap().files, BTreeMap::from(expected));

        fs::write(folder.path().join("recorded.py"), &version).unwrap();
        assert_eq!(read_python_source(&folder.path().join("recorded.py")).unwrap(), version);
    }
}
