//! Sampling.

use serde::{Deserialize, Serialize};

/// How completions are drawn in training.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SamplingSettings {
    /// The most tokens in a completion, or in one reply of an episode. Time and memory grow with it.
    pub max_completion_length: usize,
    /// Divides the logits, in sampling and in the trained log-probs. Higher explores more.
    pub temperature: f64,
    /// Samples from the likeliest tokens that make up this share. 1 is no limit.
    pub top_p: f64,
    /// Samples from this many tokens. 0 is no limit.
    pub top_k: usize,
    /// Leaves out tokens that are less likely than this share of the likeliest.
    pub min_p: f64,
    /// Texts that end a completion, and stay in it. The model's EOS tokens always end one.
    pub stop_strings: Vec<String>,
}

impl Default for SamplingSettings {
    fn default() -> Self {
        Self { max_completion_length: 48, temperature: 1.0, top_p: 1.0, top_k: 0, min_p: 0.0, stop_strings: Vec::new() }
    }
}

#[cfg(feature = "train")]
impl SamplingSettings {
    pub(crate) fn params(&self) -> rollout_policy::SamplingParams {
        rollout_policy::SamplingParams {
            temperature: self.temperature as f32,
            top_p: self.top_p as f32,
            top_k: self.top_k,
            min_p: self.min_p as f32,
        }
    }
}
