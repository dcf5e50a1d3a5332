//! The decoder: its architecture, its layers, and what a forward pass saves for the backward pass.

pub(crate) mod activation_cache;
pub(crate) mod activations;
pub(crate) mod architecture;
mod block;
mod carried_states;
pub(crate) mod checkpoint;
pub(crate) mod decoder;
pub(crate) mod layers;
pub(crate) mod past;
