//! Decides, for each operation, between the tuned version and the reference.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use candle_core::{DType, bail};

use super::delta_net::{DELTA_HEADS_SERVED, serves_delta_heads};
use super::rowwise::{ROTATIONS_SERVED, serves_rotation};
use super::{Driver, Gpu};
use crate::check::{Comparison, FUSED_LORA, NF4_MATMUL, Operation, Sizes, operations_of};
use crate::ops::{DeltaHeads, Heads};
use crate::{Kernels, Precision, Result};

/// Which version of an operation is in use, and why.
#[derive(Clone, Debug)]
pub struct KernelChoice {
    pub operation: &'static str,
    pub status: KernelStatus,
}

#[derive(Clone, Debug)]
pub enum KernelStatus {
    /// It agreed with the reference on this device.
    Tuned(Comparison),
    /// The reference, since no tuned version serves this case.
    Unsupported(&'static str),
    /// The tuned version disagreed with the reference, or failed to run.
    Faulty(String),
}

impl From<Result<Comparison>> for KernelStatus {
    fn from(comparison: Result<Comparison>) -> Self {
        match comparison {
            Ok(comparison) if comparison.agrees() => Self::Tuned(comparison),
            Ok(Comparison { error, tolerance, .. }) => {
                Self::Faulty(format!("it is off by {error:.1e}, where {tolerance:.0e} is allowed"))
            }
            Err(error) => Self::Faulty(error.to_string()),
        }
    }
}

impl Kernels {
    /// The tuned kernels that suit a model of these sizes and agree with their references, and references for the rest.
    pub fn gpu(driver: Arc<dyn Driver>, precision: Precision, model: Sizes) -> Result<(Self, Vec<KernelChoice>)> {
        let device = driver.device().clone();
        let description = driver.name();
        let reference = Self::reference_with(&device, precision, precision.dtype());
        let gpu = Arc::new(Gpu {
            driver,
            buffers: Default::default(),
            scratch: Default::default(),
            has_nf4_matmul: false.into(),
        });
        let tuned = Self::of(gpu.clone(), device, precision, DType::BF16, String::new());
        let tuned = Self { gpu: Some(gpu.clone()), can_fuse_lora: true, ..tuned };

        let mut kernels = Self { gpu: Some(gpu.clone()), description, ..reference.clone() };
        let mut choices = Vec::new();
        let mut choose = |operation: &Operation| -> Result<bool> {
            let status = match refusal(operation.name, precision, model) {
                Some(reason) => KernelStatus::Unsupported(reason),
                None => check(&gpu, operation.name, || operation.compare(&tuned, &reference, quick(model)))?,
            };
            let is_tuned = matches!(status, KernelStatus::Tuned(_));
            if is_tuned {
                (operation.take)(&mut kernels, &tuned);
            }
            choices.push(KernelChoice { operation: operation.name, status });
            Ok(is_tuned)
        };
        let mut all_tuned = true;
        for operation in operations_of(model) {
            all_tuned &= choose(operation)?;
        }
        // The rest is built on those. The references also copy to and from the host, which a graph cannot.
        if all_tuned {
            // For its check, and afterwards if it has passed.
            gpu.has_nf4_matmul.store(true, Ordering::Relaxed);
            gpu.has_nf4_matmul.store(choose(&NF4_MATMUL)?, Ordering::Relaxed);
            choose(&FUSED_LORA)?;
            let status = check(&gpu, "graph", || Ok(gpu.check_replay()))?;
            kernels.can_capture_graphs = matches!(status, KernelStatus::Tuned(_));
            choices.push(KernelChoice { operation: "graph", status });
        }
        Ok((kernels, choices))
    }
}

/// The outer error of `compare` is the reference's, and the inner one the tuned version's.
fn check(gpu: &Gpu, operation: &str, compare: impl FnOnce() -> Result<Result<Comparison>>) -> Result<KernelStatus> {
    gpu.driver.set_blocking_launches(true);
    let outcome = compare();
    gpu.driver.set_blocking_launches(false);
    match outcome {
        Err(error) => bail!("in the reference of the {operation} operation, {error}"),
        // After a fault such as an illegal address every call fails, so the reference cannot take over.
        Ok(Err(error)) if gpu.driver.synchronize().is_err() => {
            bail!("in the check of the {operation} operation, {error}")
        }
        Ok(comparison) => Ok(comparison.into()),
    }
}

fn refusal(operation: &str, precision: Precision, model: Sizes) -> Option<&'static str> {
    let in_chunks = |width: usize| width.is_multiple_of(8);
    let (fits, reason) = match operation {
        _ if precision == Precision::F32 => (false, "the tuned kernels are for bfloat16"),
        "linear" | "norm" => (in_chunks(model.hidden), "hidden_size is no multiple of 8"),
        "swiglu" => (in_chunks(model.intermediate), "intermediate_size is no multiple of 8"),
        "rotary" if serves(model.heads) => (serves_rotation(model.heads, model.rotated()), ROTATIONS_SERVED),
        "rotary" | "attention" | "paged attention" | "attention gate" => (serves(model.heads), HEADS_SERVED),
        "DeltaNet" => (model.delta_heads.is_some_and(serves_delta_heads), DELTA_HEADS_SERVED),
        _ => return None,
    };
    (!fits).then_some(reason)
}

/// Otherwise its reference runs, which stores the scores.
pub fn has_tuned_attention(precision: Precision, model: Sizes) -> bool {
    refusal("attention", precision, model).is_none()
}

pub(super) const HEADS_SERVED: &str =
    "head_dim must be a multiple of 8 up to 256, with up to 16 query heads for each key head";

pub(super) fn serves(heads: Heads) -> bool {
    heads.dim.is_multiple_of(8) && heads.dim <= 256 && heads.group() <= 16
}

/// Small sizes that take the same paths through the kernels as the model's.
fn quick(model: Sizes) -> Sizes {
    let key_value = model.heads.key_value.min(2);
    let fewer = |heads: DeltaHeads| {
        let key = heads.key.min(2);
        DeltaHeads { key, value: key * heads.group(), ..heads }
    };
    Sizes {
        delta_heads: model.delta_heads.map(fewer),
        intermediate: 264,
        vocab: model.vocab.min(9001),
        rank: model.rank.min(48),
        heads: Heads { query: key_value * model.heads.group(), key_value, dim: model.heads.dim },
        ..model
    }
}
