//! Training: the forward pass, the backward pass and the update, which are all in `step`.

mod exchange;
mod optimiser_state;
mod step;
mod tree;

pub use step::{AdamSettings, AdamW, PassOptions, PassReport, Update};
pub use tree::Sequence;
