//! The tuned GPU version of each operation: the kernels of `cuda/`, and cuBLAS. Activations are bf16.

/// Launches a kernel. The caller vouches for its arguments' sizes.
macro_rules! launch {
    ($gpu:expr, $kernel:expr, $grid:expr, $threads:expr, [$($argument:expr),* $(,)?]) => {
        $gpu.driver.launch($kernel, $grid, $threads, &[$($crate::gpu::Argument::from($argument)),*])
    };
}

mod attention;
mod choice;
#[cfg(feature = "cuda")]
mod cuda;
mod decode_table;
mod delta_net;
mod driver;
mod elementwise;
mod errors;
mod fused_lora;
mod gradient_schedule;
mod graph;
mod guarded;
mod linear;
mod nf4_matmul;
mod optimiser;
mod paged_attention;
mod rowwise;
mod softmax;
mod stack;
mod tables;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};

use candle_core::{DType, Tensor, bail};

pub use choice::{KernelChoice, KernelStatus, has_tuned_attention};
#[cfg(feature = "cuda")]
pub use cuda::{gpu_count, open, open_stream};
pub(crate) use delta_net::{RunTable, StepTable};
pub use driver::{Argument, Driver, Gemm, Graph, Memory, View};
pub use errors::{is_for_another_card, is_gpu_fault, is_out_of_memory};
pub use fused_lora::{AdapterPart, FusedLora, Projected};
pub use graph::{DecodeGraph, DecodeInputs, between_captures};
pub use guarded::Guarded;
pub(crate) use {decode_table::DecodeTable, gradient_schedule::GradientSchedules, tables::TileTable};

use crate::{Result, ops};

pub(crate) struct Gpu {
    pub driver: Arc<dyn Driver>,
    buffers: Mutex<graph::Buffers>,
    scratch: Mutex<Option<stack::Scratch>>,
    /// Otherwise a 4-bit matrix is always dequantised first.
    has_nf4_matmul: AtomicBool,
}

impl ops::All for Gpu {}
impl ops::Downcast for Gpu {}

impl Gpu {
    /// A tensor for a kernel to fill.
    fn output(&self, shape: &[usize], dtype: DType) -> Result<Tensor> {
        self.buffers.lock().unwrap_or_else(PoisonError::into_inner).next(|| self.driver.allocate(shape, dtype))
    }

    fn activation(&self, rows: usize, width: usize) -> Result<Tensor> {
        self.output(&[rows, width], DType::BF16)
    }
}

/// Kernels trust their arguments, so each operation checks them with this first.
fn expect<'a>(tensors: impl IntoIterator<Item = &'a Tensor>, shape: &[usize], dtype: DType) -> Result<()> {
    for tensor in tensors {
        if tensor.dims() != shape || tensor.dtype() != dtype {
            bail!("a kernel needs {shape:?} of {dtype:?}, and got {:?} of {:?}", tensor.dims(), tensor.dtype());
        }
    }
    Ok(())
}

/// Enough whole warps for `items`, within the size of a block.
fn threads_for(items: usize) -> usize {
    items.next_multiple_of(32).clamp(64, 1024)
}

/// A build without CUDA finds no GPU.
#[cfg(not(feature = "cuda"))]
pub fn open(_index: usize) -> Result<Option<Arc<dyn Driver>>> {
    Ok(None)
}

#[cfg(not(feature = "cuda"))]
pub fn open_stream(_index: usize) -> Result<Option<candle_core::Device>> {
    Ok(None)
}

#[cfg(not(feature = "cuda"))]
pub fn gpu_count() -> usize {
    0
}
