use std::{io, path::PathBuf};

use crate::{Failure, MAX_COMPONENT_BYTES, limits::MIB, printable, printable_lines};

const CONTRACT: &str = "rollout:plugin@0.1";

/// This machine cannot run guests.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(pub(crate) String);

/// Why some bytes are no usable plugin. Each message names the cause and the fix.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("the file is empty. Build or copy it again")]
    Empty,
    #[error(
        "it is larger than the limit of {} MiB for a component. Build it without debug information, \
         and move its data to a folder granted with `files`",
        MAX_COMPONENT_BYTES / MIB
    )]
    TooLarge,
    #[error("it is not WebAssembly. End the name of a Python file in .py, or give the .wasm file of a built component")]
    NotWasm,
    #[error(
        "it is a core WebAssembly module, not a component. Wrap it with `wasm-tools component new`, \
         or build it for wasm32-wasip2"
    )]
    CoreModule,
    #[error("it is not a valid component ({}). If it was cut short, build or copy it again", printable(.0))]
    Invalid(String),
    #[error(
        "it is too costly to compile ({}). Build it with optimisation, or split its largest functions",
        printable(.0)
    )]
    TooCostly(String),
    #[error("the compiler failed on it ({})", printable(.0))]
    Compiler(String),
    #[error(
        "it is a component of another world, with no `lifecycle` of {CONTRACT} among its exports ({}). \
         Build it with a plugin SDK, or against plugin.wit",
        printable(.0)
    )]
    OtherWorld(String),
    #[error(
        "it imports what this host does not offer ({}). A plugin may import {CONTRACT} and WASI 0.2",
        printable(.0)
    )]
    Import(String),
    #[error("its exports do not match {CONTRACT} ({}). Build it again against plugin.wit", printable(.0))]
    Export(String),
    #[error("it provides nothing. Its `describe` must list \"reward\", \"groupwise\", \"environment\" or \"tasks\"")]
    ProvidesNothing,
    #[error("it needs the `{0}` grant")]
    MissingGrant(String),
    #[error(
        "it needs `{}`, and this host can only grant `files`, `models` and `http`. \
         Correct the plugin's `needs`, or use a newer engine",
        printable(.0)
    )]
    UnknownNeed(String),
    #[error(
        "its granted folder {} cannot be opened ({error}). Set `files` to a folder that exists",
        printable(&path.to_string_lossy())
    )]
    Folder { path: PathBuf, error: io::Error },
    /// The report may have several lines.
    #[error("{}", printable_lines(.0))]
    Python(String),
    #[error("it failed to start: {0}")]
    Start(Failure),
}

impl LoadError {
    pub(crate) fn invalid(error: wasmtime::Error) -> Self {
        Self::Invalid(format!("{error:#}"))
    }

    pub(crate) fn mismatch(error: wasmtime::Error) -> Self {
        Self::Export(format!("{error:#}"))
    }
}
