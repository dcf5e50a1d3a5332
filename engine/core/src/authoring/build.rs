//! From source to a component that loads.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{self, Path};
use std::process::Command;
use std::time::Duration;

use rollout_sandbox::{Grants, JsonObject, Limits, LoadError, Sandbox, componentize};

use super::sdk::{VENDORED_SDK, write_file};
use super::{Language, Sdks, Source, cargo};
use crate::{Error, Result};

const CORE_MODULE_HEADER: &[u8] = b"\0asm\x01\0\0\0";
/// The check is of the component's form, and should not depend on how busy the machine is.
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// The SDK's script that builds a plugin, and what runs it.
struct Driver {
    interpreter: &'static str,
    script: &'static str,
    conda_package: &'static str,
}

const PYTHON: Driver = Driver { interpreter: "python3", script: "build.py", conda_package: "python" };
const NODE: Driver = Driver { interpreter: "node", script: "build.mjs", conda_package: "nodejs" };

/// Builds `source`, and replaces `out` in one step, so that a run that watches it never reads half a file.
/// The toolchain writes to standard error. Gives a warning if the plugin does not start without settings.
pub fn build(sdks: Sdks, source: &Source, out: &Path) -> Result<Option<String>> {
    if out.is_dir() || out.extension().is_none_or(|extension| extension != "wasm") {
        return Err(Error::Input(format!("--out {} must name a .wasm file, such as rewards/NAME.wasm", out.display())));
    }
    let mut bytes = match source.language {
        Some(Language::Rust) => cargo::build(&source.path)?,
        Some(language @ Language::Js) => NODE.build(sdks, language, &source.path)?,
        Some(language @ Language::Python) => PYTHON.build(sdks, language, &source.path)?,
        None => fs::read(&source.path).map_err(Error::reading(&source.path))?,
    };
    let unusable = |reason: String| Error::Input(format!("{} gives no usable plugin: {reason}", source.path.display()));
    if bytes.starts_with(CORE_MODULE_HEADER) {
        bytes = componentize(&bytes).map_err(unusable)?;
    }

    let sandbox = Sandbox::new().map_err(|error| Error::Engine(error.to_string()))?;
    let limits = Limits { timeout: START_TIMEOUT, ..Limits::default() };
    let warning = match sandbox.load(&bytes, &JsonObject::new(), limits, Grants::default()) {
        Ok(_) | Err(LoadError::MissingGrant(_)) => None,
        Err(LoadError::Start(failure)) => Some(format!("the plugin does not start without settings: {failure}")),
        Err(error) if source.language == Some(Language::Rust) && matches!(error, LoadError::OtherWorld(_)) => {
            return Err(unusable("it exports nothing. Call `rollout_plugin::export!` once".to_owned()));
        }
        Err(error) => return Err(unusable(error.to_string())),
    };
    replace(out, &bytes).map_err(Error::writing(out))?;
    Ok(warning)
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;
    // Hidden, so that a watched folder passes over it; opened here, to have the usual permissions.
    let mut file = tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
    file.write_all(bytes)?;
    file.persist(&path).map(drop).map_err(|failed| failed.error)
}

impl Driver {
    fn build(&self, sdks: Sdks, language: Language, source: &Path) -> Result<Vec<u8>> {
        let Self { interpreter, script, conda_package } = self;
        let scratch = tempfile::tempdir().map_err(Error::writing(&std::env::temp_dir()))?;
        let absolute = path::absolute(source).map_err(Error::reading(source))?;
        let mut sdk = absolute.join(VENDORED_SDK);
        if !sdk.is_dir() {
            sdk = scratch.path().join(VENDORED_SDK);
            sdks.library(language).try_for_each(|(path, bytes)| write_file(&sdk.join(path), bytes))?;
        }
        let out = scratch.path().join("plugin.wasm");
        let status = Command::new(interpreter).args([&sdk.join(script), &absolute, &out]).stdout(io::stderr()).status();
        let install = format!("conda install --channel conda-forge {conda_package}");
        match status.map_err(cannot_run(interpreter, &install))?.code() {
            Some(0) => fs::read(&out).map_err(|cause| Error::Engine(format!("{script} wrote no component: {cause}"))),
            Some(2) => Err(Error::Input(did_not_build(source))),
            _ => Err(Error::Engine(did_not_build(source))),
        }
    }
}

pub(super) fn did_not_build(source: &Path) -> String {
    format!("{} did not build: see the messages above", source.display())
}

/// For `map_err`, on starting a toolchain's program.
pub(super) fn cannot_run(program: &str, install: &str) -> impl FnOnce(io::Error) -> Error {
    move |cause| match cause.kind() {
        ErrorKind::NotFound => Error::Engine(format!("{program} is not on the PATH. Install it with: {install}")),
        _ => Error::Engine(format!("cannot run {program}: {cause}")),
    }
}
