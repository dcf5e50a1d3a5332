//! The device, and what it means for one of several processes.

use serde::{Deserialize, Serialize};

use crate::config::units::optional_byte_size;

/// The device, and how work is batched on it.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct HardwareSettings {
    /// Where the model runs.
    pub device: Device,
    /// The share of the card's memory that the engine plans to fill. Less means smaller batches.
    pub gpu_memory_utilization: f64,
    /// On the CPU, the most bytes that each process plans to use. Less means more is computed twice. Unset: what is free.
    #[serde(with = "optional_byte_size")]
    pub max_memory: Option<u64>,
    /// Decodes by replaying a CUDA graph, which saves launching each kernel.
    pub cuda_graph: bool,
    /// Threads for the model, as many for plugins, and as many for their models. 0 is one for each core.
    pub threads: usize,
    /// The CPU kernels to use. They differ in speed, and each rounds differently.
    pub cpu_instructions: Instructions,
    /// Tokens in one training pass. Fewer save memory and take more passes. Unset: 768 on the CPU, and on a GPU
    /// what fits, up to 16,384.
    pub micro_batch_tokens: Option<usize>,
    /// Computes activations again in the backward pass, which saves memory and costs a forward pass. Unset: where a
    /// pass would not fit otherwise.
    pub gradient_checkpointing: Option<bool>,
    /// Completions sampled at once. Fewer save memory in the KV cache, and sample more slowly. 0 is 64 on the CPU,
    /// and on a GPU what fits, up to 512.
    pub max_concurrent_sequences: usize,
    #[serde(skip)]
    pub(crate) placement: Placement,
}

#[cfg(feature = "train")]
impl HardwareSettings {
    pub(crate) fn chosen_max_sequences(&self) -> Option<usize> {
        Some(self.max_concurrent_sequences).filter(|&count| count > 0)
    }

    /// Twice a chosen batch, so that it stays full while some episodes wait for their environment.
    pub(crate) fn max_live_episodes(&self) -> usize {
        /// Each has a thread, and an instance of a plugin or a session on a server.
        const MOST: usize = 1024;
        /// Episodes cost the host and the environment, so their number does not follow a GPU's memory.
        const DEFAULT: usize = 128;
        self.chosen_max_sequences().map_or(DEFAULT, |count| MOST.min(2 * count))
    }
}

impl Default for HardwareSettings {
    fn default() -> Self {
        Self {
            device: Device::Auto,
            gpu_memory_utilization: 0.9,
            max_memory: None,
            cuda_graph: true,
            threads: 0,
            cpu_instructions: Instructions::Auto,
            micro_batch_tokens: None,
            gradient_checkpointing: None,
            max_concurrent_sequences: 0,
            placement: Placement::default(),
        }
    }
}

/// The instruction set of the CPU kernels. `Auto` is the fastest that the processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Instructions {
    Auto,
    Amx,
    Avx512Bf16,
    Avx512,
    Avx2,
    Neon,
    Portable,
}

/// `Auto` is the first GPU if the build and the machine have one, and otherwise the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
#[non_exhaustive]
pub enum Device {
    Auto,
    Cpu,
    Cuda(u16),
}

impl TryFrom<String> for Device {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        match name.as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            _ => (name.strip_prefix("cuda:").and_then(|index| index.parse().ok()).map(Self::Cuda))
                .ok_or(r#"it must be "auto", "cpu", "cuda", or a GPU by its number, such as "cuda:1""#),
        }
    }
}

impl From<Device> for String {
    fn from(device: Device) -> Self {
        match device {
            Device::Auto => "auto".into(),
            Device::Cpu => "cpu".into(),
            Device::Cuda(index) => format!("cuda:{index}"),
        }
    }
}

/// A process's place in its job. No file sets it.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "train"), expect(dead_code))]
pub(crate) struct Placement {
    pub rank: usize,
    pub ranks: usize,
    /// Among the ranks on its machine.
    pub local_rank: usize,
    pub local_ranks: usize,
}

impl Default for Placement {
    fn default() -> Self {
        Self { rank: 0, ranks: 1, local_rank: 0, local_ranks: 1 }
    }
}

#[cfg(feature = "train")]
impl Placement {
    /// Ranks take the visible GPUs in turn, from `first` on. So one that is shown a single GPU takes that.
    pub(crate) fn gpu(self, first: usize, visible: usize) -> usize {
        if first < visible { first + self.local_rank % (visible - first) } else { first }
    }

    /// An equal share of the machine's cores, unless the launcher has bound the rank to fewer.
    pub(crate) fn cores(self, allowed: usize, on_machine: usize) -> usize {
        (on_machine / self.local_ranks).clamp(1, allowed)
    }
}

#[cfg(all(test, feature = "train"))]
mod tests {
    use super::*;

    #[test]
    fn ranks_take_the_visible_gpus_in_turn() {
        let taken = |first, visible| {
            [0, 1, 2, 3]
                .map(|local_rank| Placement { rank: 0, ranks: 8, local_rank, local_ranks: 4 }.gpu(first, visible))
        };
        assert_eq!([taken(0, 8), taken(0, 1), taken(2, 4), taken(5, 4)], [[0, 1, 2, 3], [0; 4], [2, 3, 2, 3], [5; 4]]);
    }

    #[test]
    fn ranks_share_their_machines_cores() {
        let placement = Placement { local_ranks: 4, ..Placement::default() };
        assert_eq!([(16, 16), (2, 16), (2, 2)].map(|(allowed, all)| placement.cores(allowed, all)), [4, 2, 1]);
    }
}
