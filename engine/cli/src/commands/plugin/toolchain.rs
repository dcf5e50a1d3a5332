//! What to say when a language's tools fail.

use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Error, anyhow};

pub fn did_not_build(source: &Path) -> String {
    format!("{} did not build: see the messages above", source.display())
}

/// For `map_err`, on starting a toolchain's program.
pub fn cannot_run(program: &str, install: &str) -> impl FnOnce(io::Error) -> Error {
    move |cause| match cause.kind() {
        ErrorKind::NotFound => anyhow!("{program} is not on the PATH. Install it with: {install}"),
        _ => anyhow!("cannot run {program}: {cause}"),
    }
}
