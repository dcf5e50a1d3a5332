//! Which device a policy runs on, and with which kernels.

use std::collections::BTreeSet;
use std::sync::Arc;

use candle_core::Device;
use rollout_kernels::check::{AttentionVariant, Sizes, compare};
use rollout_kernels::gpu::{self, Driver, KernelChoice, KernelStatus, is_for_another_card, is_gpu_fault};
use rollout_kernels::ops::{DeltaHeads, Heads};
use rollout_kernels::{Isa, Kernels, Precision};

use crate::error::{Error, Result};
use crate::model::architecture::{Architecture, QkNorm};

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
    optional(gpu::open(index))
}

pub fn require_gpu(index: usize) -> Result<Arc<dyn Driver>> {
    required(index, gpu::open(index))
}

/// As [`any_gpu`], for an [`EncoderDevice`](crate::EncoderDevice).
pub fn any_gpu_stream(index: usize) -> Result<Option<Device>> {
    optional(gpu::open_stream(index))
}

pub fn require_gpu_stream(index: usize) -> Result<Device> {
    required(index, gpu::open_stream(index))
}

fn optional<T>(opened: rollout_kernels::Result<Option<T>>) -> Result<Option<T>> {
    opened.map_err(|error| {
        Error::Input(format!("cannot use the GPU: {error}. To do without it, set `device` to \"cpu\""))
    })
}

fn required<T>(index: usize, opened: rollout_kernels::Result<Option<T>>) -> Result<T> {
    let reason = match opened {
        Ok(Some(gpu)) => return Ok(gpu),
        Ok(None) if cfg!(feature = "cuda") => {
            "the driver shows no such GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES".into()
        }
        Ok(None) => "this build has no CUDA support. Build it with the `cuda` feature".into(),
        Err(error) => error.to_string(),
    };
    Err(Error::Input(format!(
        "cannot use the device cuda:{index}: {reason}. To do without it, set `device` to \"cpu\""
    )))
}

/// Gives the GPU's unused memory back when it is dropped, so it belongs after the fields that hold tensors.
pub(crate) struct MemoryRelease(pub Option<Arc<dyn Driver>>);

impl MemoryRelease {
    pub fn now(&self) -> Result<()> {
        Ok(self.0.as_ref().map_or(Ok(()), |driver| driver.release_memory())?)
    }
}

impl Drop for MemoryRelease {
    fn drop(&mut self) {
        // It fails only after a fault, which has been reported.
        let _ = self.now();
    }
}

/// Past one tile of attention, and ragged.
const CHECKED_PROMPT: usize = 77;

pub(crate) fn sizes_of(architecture: &Architecture, rank: usize) -> Sizes {
    let &Architecture { hidden, intermediate, vocab, .. } = architecture;
    let heads = architecture.attention_heads();
    let variant = AttentionVariant {
        rotated: architecture.ropes.iter().map(|rope| 2 * rope.frequencies.len()).find(|&width| width != heads.dim),
        norms_all_heads: architecture.qk_norm == Some(QkNorm::AllHeads),
        gated: architecture.gates_attention,
    };
    Sizes {
        hidden,
        intermediate,
        vocab,
        rank,
        heads,
        variant,
        delta_heads: architecture.delta_heads(),
        prompt: CHECKED_PROMPT,
    }
}

pub(crate) fn gpu_kernels(
    driver: &Arc<dyn Driver>,
    precision: Precision,
    sizes: Sizes,
) -> Result<(Kernels, Vec<KernelChoice>)> {
    Kernels::gpu(driver.clone(), precision, sizes).map_err(|error| {
        let gpu = driver.name();
        if is_gpu_fault(&error) {
            Error::GpuFault(format!(
                "a kernel faulted on {gpu}: {error}. Please report this, with the version of the GPU's driver"
            ))
        } else if is_for_another_card(&error) {
            Error::Input(format!(
                "cannot run on {gpu}: {error}. This build's kernels are for another card. Build with CUDA_COMPUTE_CAP=80"
            ))
        } else {
            error.into()
        }
    })
}

/// One warning for each faulty kernel, and one for each reason why others cannot serve.
pub(crate) fn warnings_about(choices: &[KernelChoice]) -> Vec<String> {
    let warning = |KernelChoice { operation, status }: &KernelChoice| match status {
        KernelStatus::Tuned(_) => None,
        KernelStatus::Unsupported(reason) => Some(format!("slow reference kernels are in use: {reason}")),
        KernelStatus::Faulty(fault) => Some(format!(
            "THE {operation} KERNEL IS FAULTY ON THIS GPU: {fault}. A slower way is taken instead. \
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

/// Compares every tuned kernel with its reference, for each width of a head that a GPU has kernels for.
pub fn check_kernels(
    gpu: Option<&Arc<dyn Driver>>,
    isa: Isa,
    precision: Precision,
    threads: usize,
) -> Result<Vec<KernelReport>> {
    let report = |head_dim: usize| {
        let heads = Heads { query: 8, key_value: 2, dim: head_dim };
        let sizes = Sizes {
            hidden: 9 * head_dim.min(128),
            intermediate: 264,
            vocab: 9001,
            rank: 16,
            heads,
            variant: AttentionVariant::all(head_dim / 4),
            // Every published Qwen3.5 has these widths, beside attention's of 256.
            delta_heads: (head_dim == 256).then_some(DeltaHeads {
                key: 1,
                value: 2,
                key_dim: 128,
                value_dim: 128,
                taps: 4,
            }),
            prompt: CHECKED_PROMPT,
        };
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
    [64, 128, 256].into_iter().map(report).collect()
}
