//! What a run reads: settings, data and weights.

mod bad_weights;
mod configuration;
mod data;
mod data_formats;
mod data_limits;
#[cfg(target_os = "linux")]
mod data_memory;
pub mod examples;
mod held_out;
mod hub;
mod prompts;
mod tasks;
