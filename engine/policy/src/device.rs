//! Which device a policy runs on, and with which kernels.

use std::collections::BTreeSet;
use std::sync::Arc;

use rollout_kernels::check::{Sizes, compare};
use rollout_kernels::gpu::{self, Driver, KernelChoice, KernelStatus};
use rollout_kernels::ops::Heads;
use rollout_kernels::{Isa, Kernels, Precision};

use crate::error::{Error, Result};
use crate::model::architecture::Architecture;

#[derive(Clone)]
pub struct GpuOptions {
    pub driver: Arc<dyn Driver>,
    /// The share of the card's memory that the cache and the passes may fill it to.
    pub memory_share: f64,
    /// Whether decoding replays a graph.
    pub graph: bool,
}

/// That GPU, if this build can use one and the machine has it.
pub fn any_gpu(index: usize) -> Result<Option<Arc<dyn Driver>>> {
    gpu::open(index)
        .map_err(|error| Error::Input(format!("cannot use the GPU: {error}. Mend that, or set `device` to \"cpu\"")))
}

pub fn require_gpu(index: usize) -> Result<Arc<dyn Driver>> {
    let reason = match gpu::open(index) {
        Ok(Some(driver)) => return Ok(driver),
        Ok(None) if cfg!(feature = "cuda") => {
            "the driver shows no such GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES".into()
        }
        Ok(None) => "this build has no CUDA support. Build it with the `cuda` feature".into(),
        Err(error) => format!("{error}. Mend that"),
    };
    Err(Error::Input(format!("cannot use the device cuda:{index}: {reason}, or set `device` to \"cpu\"")))
}

/// Past one tile of attention, and ragged.
const CHECKED_PROMPT: usize = 77;

pub(crate) fn sizes_of(architecture: &Architecture, rank: usize) -> Sizes {
    let &Architecture { hidden, intermediate, vocab, .. } = architecture;
    let heads = architecture.attention_heads();
    Sizes { hidden, intermediate, vocab, rank, heads, prompt: CHECKED_PROMPT }
}

pub(crate) fn gpu_kernels(
    driver: &Arc<dyn Driver>,
    precision: Precision,
    sizes: Sizes,
) -> Result<(Kernels, Vec<KernelChoice>)> {
    Kernels::gpu(driver.clone(), precision, sizes).map_err(|error| match error.into() {
        Error::Kernel(error) => Error::Input(format!(
            "cannot run on {}: {error}. Build on this machine or with its CUDA_COMPUTE_CAP, and with a toolkit that is no \
             newer than its driver",
            driver.name()
        )),
        other => other,
    })
}

/// One warning for each faulty kernel, and one for each reason why others cannot serve.
pub(crate) fn warnings_about(choices: &[KernelChoice]) -> Vec<String> {
    let warning = |KernelChoice { operation, status }: &KernelChoice| match status {
        KernelStatus::Tuned(_) => None,
        KernelStatus::Unsupported(reason) => Some(format!("slow reference kernels are in use: {reason}")),
        KernelStatus::Faulty(fault) => Some(format!(
            "THE {operation} KERNEL IS FAULTY ON THIS GPU: {fault}. Its slow reference is used instead. \
             Please report this, with the name of the GPU and the version of its driver"
        )),
    };
    choices.iter().filter_map(warning).collect::<BTreeSet<_>>().into_iter().collect()
}

/// How the kernels fared for heads of one width.
pub struct KernelReport {
    pub device: String,
    pub head_dim: usize,
    pub choices: Vec<KernelChoice>,
}

/// Compares every tuned kernel with its reference, for the two usual widths of a head.
pub fn check_kernels(
    gpu: Option<&Arc<dyn Driver>>,
    isa: Isa,
    precision: Precision,
    threads: usize,
) -> Result<Vec<KernelReport>> {
    let report = |head_dim: usize| {
        let heads = Heads { query: 8, key_value: 2, dim: head_dim };
        let sizes =
            Sizes { hidden: 9 * head_dim, intermediate: 264, vocab: 9001, rank: 16, heads, prompt: CHECKED_PROMPT };
        let (kernels, choices) = match gpu {
            Some(driver) => gpu_kernels(driver, precision, sizes)?,
            None => {
                let kernels = Kernels::cpu(isa, precision, threads)?;
                let comparisons = compare(&kernels, sizes)?.into_iter();
                (
                    kernels,
                    comparisons
                        .map(|comparison| KernelChoice {
                            operation: comparison.operation,
                            status: Ok(comparison).into(),
                        })
                        .collect(),
                )
            }
        };
        Ok(KernelReport { device: kernels.description, head_dim, choices })
    };
    [64, 128].into_iter().map(report).collect()
}
