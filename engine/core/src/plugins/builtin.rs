//! The plugins that the library carries, so that a user needs no WASM toolchain to start.
//!
//! `scripts/build-guests --update` rebuilds these components from `plugins/`.

pub(crate) const NAMES: &[&str] =
    &["answer", "coherence", "fold", "fold-steps", "forecast", "format", "incident", "sql", "sql-debug"];

/// The `.wasm` component that `builtin:NAME` stands for. Without the `builtin-plugins` feature, there is only `answer`.
pub fn component(name: &str) -> Option<&'static [u8]> {
    match name {
        "answer" => Some(include_bytes!("../../builtin/answer.wasm")),
        #[cfg(feature = "builtin-plugins")]
        "coherence" => Some(include_bytes!("../../builtin/coherence.wasm")),
        #[cfg(feature = "builtin-plugins")]
        "fold" => Some(include_bytes!("../../builtin/fold.wasm")),
        #[cfg(feature = "builtin-plugins")]
        "fold-steps" => Some(include_bytes!("../../builtin/fold-steps.wasm")),
        #[cfg(feature = "builtin-plugins")]
        "forecast" => Some(include_bytes!("../../builtin/forecast.wasm")),
        #[cfg(feature = "builtin-plugins")]
        "format" => Some(include_bytes!("../../builtin/format.wasm")),
        #[cfg(feature = "builtin-plugins")]
        "incident" => Some(include_bytes!("../../builtin/incident.wasm")),
        #[cfg(feature = "builtin-plugins")]
        "sql" => Some(include_bytes!("../../builtin/sql.wasm")),
        #[cfg(feature = "builtin-plugins")]
        "sql-debug" => Some(include_bytes!("../../builtin/sql-debug.wasm")),
        _ => None,
    }
}
