//! Lines for the engine's log. They need no grant.
//!
//! On `wasm32-unknown-unknown` the standard `println!` writes nowhere. With `use rollout_plugin::println;` it logs.

use std::fmt::Display;

use crate::imports;

pub fn debug(text: impl Display) {
    imports::log("debug", &text.to_string());
}

pub fn info(text: impl Display) {
    imports::log("info", &text.to_string());
}

pub fn warn(text: impl Display) {
    imports::log("warn", &text.to_string());
}

pub fn error(text: impl Display) {
    imports::log("error", &text.to_string());
}

/// Logs a line at the level `info`.
#[macro_export]
macro_rules! println {
    () => { $crate::log::info("") };
    ($($argument:tt)+) => { $crate::log::info(::std::format_args!($($argument)+)) };
}

/// Logs a line at the level `warn`.
#[macro_export]
macro_rules! eprintln {
    () => { $crate::log::warn("") };
    ($($argument:tt)+) => { $crate::log::warn(::std::format_args!($($argument)+)) };
}
