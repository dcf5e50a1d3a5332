//! What the SQL plugins share: read-only databases, the verdict on a query, and repair tasks.

mod compare;
mod database;
mod extract;
#[cfg(target_arch = "wasm32")]
mod hooks;
pub mod repair;
mod rounding;
mod suite;
mod vfs;
mod work;

pub use compare::{Cell, Difference, Rule};
pub use suite::{Suite, Verdict, View};

/// Lower case, with single spaces.
pub fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").to_ascii_lowercase()
}
