//! From source to a component that loads.

use std::fs;
use std::io::{self, Write};
use std::path::{self, Path};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rollout_sandbox::{Grants, JsonObject, Limits, LoadError, Sandbox, componentize};

use super::cargo;
use super::sdk::{Language, VENDORED_SDK, library_files, write_file};
use super::source::PluginSource;
use super::toolchain::{cannot_run, did_not_build};
use crate::error::UsageError;
use crate::output::report;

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
/// The toolchain writes to standard error. It warns if the plugin does not start without settings.
pub fn build(source: &PluginSource, out: &Path) -> Result<()> {
    if out.is_dir() || out.extension().is_none_or(|extension| extension != "wasm") {
        bail!(UsageError(format!("--out {} must name a .wasm file, such as rewards/NAME.wasm", out.display())));
    }
    let mut bytes = match source.language {
        Some(Language::Rust) => cargo::build(&source.path)?,
        Some(language @ Language::Js) => NODE.build(language, &source.path)?,
        Some(language @ Language::Python) => PYTHON.build(language, &source.path)?,
        None => fs::read(&source.path).map_err(UsageError::reading(&source.path))?,
    };
    let unusable = |reason: String| UsageError(format!("{} gives no usable plugin: {reason}", source.path.display()));
    if bytes.starts_with(CORE_MODULE_HEADER) {
        bytes = componentize(&bytes).map_err(unusable)?;
    }

    let sandbox = Sandbox::new()?;
    let limits = Limits { timeout: START_TIMEOUT, ..Limits::default() };
    match sandbox.load(&bytes, &JsonObject::new(), limits, Grants::default()) {
        Ok(_) | Err(LoadError::MissingGrant(_)) => {}
        Err(LoadError::Start(failure)) => {
            report(&format!("warning: the plugin does not start without settings: {failure}"));
        }
        Err(LoadError::OtherWorld(_)) if source.language == Some(Language::Rust) => {
            bail!(unusable("it exports nothing. Call `rollout_plugin::export!` once".to_owned()));
        }
        Err(error) => bail!(unusable(error.to_string())),
    }
    replace(out, &bytes).with_context(|| format!("cannot write {}", out.display()))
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
    fn build(&self, language: Language, source: &Path) -> Result<Vec<u8>> {
        let Self { interpreter, script, conda_package } = self;
        let scratch =
            tempfile::tempdir().with_context(|| format!("cannot write {}", std::env::temp_dir().display()))?;
        let absolute = path::absolute(source).map_err(UsageError::reading(source))?;
        let mut sdk = absolute.join(VENDORED_SDK);
        if !sdk.is_dir() {
            sdk = scratch.path().join(VENDORED_SDK);
            library_files(language).try_for_each(|(path, bytes)| write_file(&sdk.join(path), bytes))?;
        }
        let out = scratch.path().join("plugin.wasm");
        let status = Command::new(interpreter).args([&sdk.join(script), &absolute, &out]).stdout(io::stderr()).status();
        let install = format!("conda install --channel conda-forge {conda_package}");
        match status.map_err(cannot_run(interpreter, &install))?.code() {
            Some(0) => fs::read(&out).with_context(|| format!("{script} wrote no component")),
            Some(2) => bail!(UsageError(did_not_build(source))),
            _ => bail!(did_not_build(source)),
        }
    }
}
