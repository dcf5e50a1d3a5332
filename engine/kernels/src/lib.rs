//! Tensor operations with their gradients. Internal to `rollout-engine`: nothing here is stable.
//!
//! Each file of [`ops`] holds one operation's trait and its reference in plain candle, which runs on any device.
//! `cpu` and [`gpu`] hold the tuned versions, and [`check`] compares those with the references. A model calls through
//! [`Kernels`] and does not know which version ran. What it may rely on, it reads from [`Capabilities`].
//!
//! Activations are contiguous `[rows, width]` tensors, one row for each token, never padded.
#![allow(unsafe_code)]

mod capabilities;
pub mod check;
mod cpu;
pub mod gpu;
pub mod nf4;
pub mod ops;
pub mod random;

use std::sync::Arc;

use candle_core::{DType, Device};

pub use capabilities::{Capabilities, MemoryKind};
pub use cpu::Isa;

pub type Error = candle_core::Error;
pub type Result<T> = std::result::Result<T, Error>;

/// How weights are stored and multiplied. Sums are f32 in both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    Bf16,
    F32,
}

impl Precision {
    pub fn dtype(self) -> DType {
        match self {
            Self::Bf16 => DType::BF16,
            Self::F32 => DType::F32,
        }
    }
}

/// One version of every operation, on one device.
#[derive(Clone)]
pub struct Kernels {
    pub linear: Arc<dyn ops::Linear>,
    pub elementwise: Arc<dyn ops::Elementwise>,
    pub norm: Arc<dyn ops::Norm>,
    pub rotary: Arc<dyn ops::Rotary>,
    pub swiglu: Arc<dyn ops::SwiGlu>,
    pub attention: Arc<dyn ops::Attention>,
    pub paged_attention: Arc<dyn ops::PagedAttention>,
    pub attention_gate: Arc<dyn ops::AttentionGate>,
    pub delta_net: Arc<dyn ops::DeltaNet>,
    pub log_softmax: Arc<dyn ops::LogSoftmax>,
    pub sampler: Arc<dyn ops::Sampler>,
    pub optimiser: Arc<dyn ops::Optimiser>,
    pub device: Device,
    pub precision: Precision,
    /// The type of activations and of the KV cache.
    pub activations: DType,
    pub description: String,
    pub capabilities: Capabilities,
    pool: Option<Arc<rayon::ThreadPool>>,
    gpu: Option<Arc<gpu::Gpu>>,
    /// Whether LoRA can be fused into the GPU's kernels.
    can_fuse_lora: bool,
    /// Whether a step can be captured as a graph.
    can_capture_graphs: bool,
}

impl Kernels {
    /// The tuned CPU kernels, on threads of their own. `threads` of 0 means one for each core.
    pub fn cpu(isa: Isa, precision: Precision, threads: usize) -> Result<Self> {
        let cpu = cpu::Cpu::new(isa, precision, threads)?;
        let pool = cpu.pool.clone();
        let description = format!("CPU, {} threads, {}", pool.current_num_threads(), isa.name());
        let kernels = Self::of(Arc::new(cpu), Device::Cpu, precision, DType::F32, description);
        Ok(Self { pool: Some(pool), capabilities: Capabilities::cpu(isa, precision), ..kernels })
    }

    /// The plain candle version of every operation.
    pub fn reference(device: &Device, precision: Precision) -> Self {
        Self::reference_with(device, precision, if device.is_cpu() { DType::F32 } else { precision.dtype() })
    }

    fn reference_with(device: &Device, precision: Precision, activations: DType) -> Self {
        let reference = ops::Reference { device: device.clone(), activations };
        Self::of(Arc::new(reference), device.clone(), precision, activations, "reference kernels".into())
    }

    fn of(
        version: Arc<impl ops::All>,
        device: Device,
        precision: Precision,
        activations: DType,
        description: String,
    ) -> Self {
        Self {
            linear: version.clone(),
            elementwise: version.clone(),
            norm: version.clone(),
            rotary: version.clone(),
            swiglu: version.clone(),
            attention: version.clone(),
            paged_attention: version.clone(),
            attention_gate: version.clone(),
            delta_net: version.clone(),
            log_softmax: version.clone(),
            sampler: version.clone(),
            optimiser: version,
            device,
            precision,
            activations,
            description,
            capabilities: Capabilities::least(activations),
            pool: None,
            gpu: None,
            can_fuse_lora: false,
            can_capture_graphs: false,
        }
    }

    /// The GPU, if these run on one.
    pub fn driver(&self) -> Option<&dyn gpu::Driver> {
        self.gpu.as_ref().map(|gpu| &*gpu.driver)
    }

    /// Waits for queued work, so that a phase's time and errors are its own.
    pub fn synchronize(&self) -> Result<()> {
        if let Some(driver) = self.driver() {
            driver.synchronize()?;
        }
        Ok(())
    }

    /// Runs a series of operations on the compute threads, which spares each of them a hand-over.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match &self.pool {
            Some(pool) => pool.install(work),
            None => work(),
        }
    }
}
