//! Training: the forward pass, the backward pass and the update, which are all in `step`.

mod exchange;
mod optimiser_state;
mod packing;
mod step;

pub use packing::{Sequence, micro_batches};
pub use step::{AdamSettings, AdamW, ForwardPass, Update};
