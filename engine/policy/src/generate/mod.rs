//! Batched sampling over a paged KV cache.
//!
//! Equal prefixes are computed and stored once, and a finished sequence gives its slot to the next.
//! A draw depends on its request's key and its position alone, so on the CPU the batch changes no completion.

mod blocks;
mod generator;
mod request;
mod scheduler;

pub use generator::Generator;
pub use request::{BatchSize, Completion, FinishReason, GenerationOptions, Request, StopStrings};
