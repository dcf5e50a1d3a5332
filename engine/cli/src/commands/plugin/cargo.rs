//! Builds a Rust plugin with cargo.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Result, bail};
use serde::Deserialize;

use super::toolchain::{cannot_run, did_not_build};
use crate::error::UsageError;

const DEFAULT_TARGET: &str = "wasm32-unknown-unknown";
const INSTALL_RUST: &str = "curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh";

/// The part of cargo's `compiler-artifact` message that says what it made, and from which package.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    filenames: Vec<PathBuf>,
}

/// The project's library as WebAssembly: a core module, or for `wasm32-wasip2` a component.
pub fn build(project: &Path) -> Result<Vec<u8>> {
    let target = env::var("CARGO_BUILD_TARGET").ok().filter(|target| target.starts_with("wasm32-"));
    let target = target.as_deref().unwrap_or(DEFAULT_TARGET);
    require_target(project, target)?;
    let arguments = ["build", "--release", "--lib", "--message-format=json-render-diagnostics", "--target", target];
    let messages = run("cargo", project, &arguments)?.ok_or_else(|| UsageError(did_not_build(project)))?;

    let manifest = project.join("Cargo.toml").canonicalize().map_err(UsageError::reading(project))?;
    let module = (messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok()))
        .filter(|artifact| artifact.manifest_path.canonicalize().is_ok_and(|path| path == manifest))
        .flat_map(|artifact| artifact.filenames)
        .find(|file| file.extension().is_some_and(|extension| extension == "wasm"));
    let module = module.ok_or_else(|| {
        let fix = r#"Give the folder of one crate, with `crate-type = ["cdylib"]` under [lib] in its Cargo.toml"#;
        UsageError(format!("cargo made no .wasm file of {}. {fix}", project.display()))
    })?;
    Ok(fs::read(&module).map_err(UsageError::reading(&module))?)
}

fn require_target(project: &Path, target: &str) -> Result<()> {
    match run("rustc", project, &["--print", "target-libdir", "--target", target])? {
        Some(folder) if Path::new(folder.trim_end()).is_dir() => Ok(()),
        Some(_) => bail!(
            "Rust's {target} target is missing. Install it with: rustup target add {target}\n\
             For a Rust from conda: conda install --channel conda-forge rust-std-{target}"
        ),
        None => bail!(did_not_build(project)),
    }
}

/// The standard output of a tool that succeeded. It runs in the project, whose settings may pick the toolchain.
fn run(program: &str, project: &Path, arguments: &[&str]) -> Result<Option<String>> {
    let output = Command::new(program).args(arguments).current_dir(project).stderr(Stdio::inherit()).output();
    let output = output.map_err(cannot_run(program, INSTALL_RUST))?;
    Ok(output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned()))
}
