//! Where and how a policy runs.

use rollout_kernels::{Capabilities, Isa, Precision};

use crate::device::GpuOptions;
use crate::params::trained::Method;

/// The default size of the activation cache. It stands in for a training pass's own activations, and is as large.
pub const ACTIVATION_CACHE_BYTES: usize = 1536 << 20;

/// Gradient checkpointing: a forward pass saves only each block's input. It costs time, and changes no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checkpointing {
    /// For each pass that would not fit otherwise.
    Auto,
    On,
    Off,
}

/// From a setting that may be unset.
impl From<Option<bool>> for Checkpointing {
    fn from(setting: Option<bool>) -> Self {
        match setting {
            None => Self::Auto,
            Some(true) => Self::On,
            Some(false) => Self::Off,
        }
    }
}

#[derive(Clone)]
pub struct PolicyOptions {
    /// Without one, the policy runs on the CPU.
    pub gpu: Option<GpuOptions>,
    pub precision: Precision,
    /// 0 is one for each core.
    pub threads: usize,
    pub isa: Isa,
    pub method: Method,
    /// Quantises the frozen projections as they are loaded.
    pub in_4bit: bool,
    pub lora_dropout: f32,
    pub checkpointing: Checkpointing,
    /// The room for generation's activations, where they are cached for the training pass.
    pub activation_cache_bytes: usize,
    /// Decides the adapter's initial values.
    pub seed: u64,
}

impl PolicyOptions {
    /// On all cores of the CPU.
    pub fn new(method: Method, precision: Precision) -> Self {
        Self {
            gpu: None,
            precision,
            threads: 0,
            isa: Isa::best(),
            method,
            in_4bit: false,
            lora_dropout: 0.0,
            checkpointing: Checkpointing::Auto,
            activation_cache_bytes: ACTIVATION_CACHE_BYTES,
            seed: 0,
        }
    }

    /// Those of the back end that these options choose.
    pub fn capabilities(&self) -> Capabilities {
        match self.gpu {
            Some(_) => Capabilities::gpu(self.precision),
            None => Capabilities::cpu(self.isa, self.precision),
        }
    }
}
