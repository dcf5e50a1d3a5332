//! The policy against transformers, PEFT and PyTorch. The scripts in `tests/oracles` made the expected values.

mod activation_cache;
mod adapter;
mod architecture;
mod encoders;
mod families;
mod generation;
mod gpu;
mod gradients;
mod hub;
mod imports;
mod methods;
mod nf4;
mod optimiser;
mod published;
mod recurrent;
mod retained_sequences;
mod support;
mod text;
mod trees;
