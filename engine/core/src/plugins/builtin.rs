//! The plugins that the library carries, so that a user needs no WASM toolchain to start.
//!
//! `scripts/build-guests --update` rebuilds these components from `plugins/`.

pub(crate) const NAMES: &[&str] =
    &["answer", "coherence", "fold", "fold-steps", "forecast", "format", "incident", "sql", "sql-debug"];

/// The component that `builtin:NAME` stands for.
pub(crate) fn component(name: &str) -> Option<&'static [u8]> {
    match name {
        "answer" => Some(include_bytes!("../../builtin/answer.wasm")),
        "coherence" => Some(include_bytes!("../../builtin/coherence.wasm")),
        "fold" => Some(include_bytes!("../../builtin/fold.wasm")),
        "fold-steps" => Some(include_bytes!("../../builtin/fold-steps.wasm")),
        "forecast" => Some(include_bytes!("../../builtin/forecast.wasm")),
        "format" => Some(include_bytes!("../../builtin/format.wasm")),
        "incident" => Some(include_bytes!("../../builtin/incident.wasm")),
        "sql" => Some(include_bytes!("../../builtin/sql.wasm")),
        "sql-debug" => Some(include_bytes!("../../builtin/sql-debug.wasm")),
        _ => None,
    }
}
