//! Turns plugin arguments into named sources of bytes.

use std::{
    fmt, fs,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use rollout_sandbox::{LoadError, MAX_COMPONENT_BYTES, printable, read_python_source};

use super::{PluginError, builtin, python_files};
use crate::Result;

pub struct Source {
    pub name: String,
    /// Whether it came with its folder, and not by its own name.
    #[cfg_attr(not(feature = "train"), expect(dead_code))]
    pub in_folder: bool,
    origin: Origin,
}

enum Origin {
    File(PathBuf),
    Builtin(&'static [u8]),
}

impl Source {
    fn file(path: PathBuf, in_folder: bool) -> Self {
        let name = printable(&path.file_stem().unwrap_or_default().to_string_lossy());
        Self { name, in_folder, origin: Origin::File(path) }
    }

    /// `None` for a built-in plugin.
    pub fn path(&self) -> Option<&Path> {
        match &self.origin {
            Origin::File(path) => Some(path),
            Origin::Builtin(_) => None,
        }
    }

    /// Where a Python file's neighbours and virtual environment are.
    pub fn folder(&self) -> &Path {
        self.path().and_then(Path::parent).unwrap_or(Path::new(""))
    }

    #[cfg(feature = "train")]
    pub fn is_same_file(&self, other: &Self) -> bool {
        let real = |source: &Self| source.path().map(|path| path.canonicalize().unwrap_or_else(|_| path.to_owned()));
        real(self) == real(other)
    }

    pub fn read(&self) -> io::Result<Arc<[u8]>> {
        match &self.origin {
            Origin::File(path) => read_plugin(path),
            Origin::Builtin(bytes) => Ok(Arc::from(*bytes)),
        }
    }
}

/// A component, or a Python file with its neighbours. A component past the size limit is refused unread.
pub fn read_plugin(path: &Path) -> io::Result<Arc<[u8]>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    if python_files::is_python(path) {
        return Ok(read_python_source(path)?.into());
    }
    if metadata.len() > MAX_COMPONENT_BYTES {
        return Err(io::Error::other(LoadError::TooLarge.to_string()));
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    fs::File::open(path)?.take(MAX_COMPONENT_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.origin {
            Origin::File(path) => formatter.write_str(&shown(path)),
            Origin::Builtin(_) => write!(formatter, "builtin:{}", self.name),
        }
    }
}

/// Keeps the order of the arguments; a folder's files come by name.
pub fn resolve(arguments: &[impl AsRef<Path>]) -> Result<Vec<Source>, PluginError> {
    let mut sources: Vec<Source> = Vec::new();
    for argument in arguments {
        for source in expand(argument.as_ref()).map_err(PluginError::Usage)? {
            if let Some(first) = sources.iter().find(|other| other.name == source.name) {
                return Err(PluginError::Usage(format!(
                    "two plugins are named `{}`: {first} and {source}. A plugin's name is its file's stem, \
                     so rename one or leave it out",
                    source.name
                )));
            }
            sources.push(source);
        }
    }
    if sources.is_empty() {
        return Err(PluginError::NoneGiven { choices: choices() });
    }
    Ok(sources)
}

fn expand(argument: &Path) -> Result<Vec<Source>, String> {
    if let Some(name) = argument.to_str().and_then(|text| text.strip_prefix("builtin:")) {
        let bytes = builtin::component(name).ok_or_else(|| {
            if builtin::NAMES.contains(&name) {
                let feature = builtin::feature_of(name);
                format!("this build leaves out builtin:{name}: it needs rollout-engine's `{feature}` feature")
            } else {
                format!("there is no built-in plugin `{}`. {}", printable(name), choices())
            }
        })?;
        return Ok(vec![Source { name: name.to_owned(), in_folder: false, origin: Origin::Builtin(bytes) }]);
    }
    let unreadable = |error| format!("cannot read the plugin {}: {error}. {}", shown(argument), choices());
    let metadata = fs::metadata(argument).map_err(unreadable)?;
    if metadata.is_file() {
        return Ok(vec![Source::file(argument.to_owned(), false)]);
    }
    let files = plugins_in(argument).map_err(unreadable)?;
    if files.is_empty() {
        return Err(format!(
            "the folder {} holds no .wasm file, and no .py file with a reward or an environment. {}",
            shown(argument),
            choices()
        ));
    }
    Ok(files)
}

/// Its components and Python plugins. Hidden files, such as the `._NAME.wasm` that macOS leaves, are skipped.
pub fn plugins_in(folder: &Path) -> io::Result<Vec<Source>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(if folder.as_os_str().is_empty() { Path::new(".") } else { folder })? {
        let entry = entry?;
        let path = entry.path();
        let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        // A broken link is kept, so that reading it reports the missing reward.
        let special = fs::metadata(&path).is_ok_and(|metadata| !metadata.is_file());
        if !hidden && !special {
            files.push(path);
        }
    }
    let python = python_files::plugins_among(&files);
    files.retain(|path| path.extension().is_some_and(|extension| extension == "wasm"));
    files.extend(python);
    files.sort();
    Ok(files.into_iter().map(|path| Source::file(path, true)).collect())
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

fn choices() -> String {
    let names = builtin::NAMES.iter().filter(|name| builtin::component(name).is_some());
    let builtins: Vec<String> = names.map(|name| format!("builtin:{name}")).collect();
    format!("A plugin is a .wasm or .py file, a folder of them, or one of {}", builtins.join(", "))
}
