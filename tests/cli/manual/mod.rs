//! The Markdown pages: their links resolve, and the tutorial works as it is written.

mod links;
mod tutorial;

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
