//! Batched sampling over a paged KV cache.
//!
//! Equal prefixes are computed and stored once. Sequences that are still equal decode as one row, and part where their
//! draws differ. A finished sequence gives its slot to the next.
//! A draw depends on its request's key and its position alone, so on the CPU the batch changes no completion.

mod blocks;
mod branch;
mod cache;
mod generator;
mod request;
mod scheduler;

pub use generator::Generator;
pub use request::{BatchSize, Completion, Draws, FinishReason, GenerationOptions, Request, StopStrings};
