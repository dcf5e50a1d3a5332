//! The driver for NVIDIA GPUs. All work goes to the one stream that candle uses.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use candle_core::cuda_backend::cudarc::driver::sys::{self, CUmemPool_attribute as PoolAttribute, CUresult};
use candle_core::cuda_backend::cudarc::driver::{
    CudaContext, CudaFunction, CudaGraph, CudaModule, CudaSlice, CudaStream, DevicePtr, DriverError, result,
};
use candle_core::cuda_backend::cudarc::{cublas, nvrtc};
use candle_core::cuda_backend::{CudaStorageSlice, WrapErr};
use candle_core::{CudaDevice, DType, Device, Storage, Tensor, bail};

use super::{Argument, Driver, Gemm, Graph, Memory, View};
use crate::Result;

const KERNELS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin"));

/// What cuBLAS asks for on Hopper. Given none, it would allocate inside a graph.
const WORKSPACE_BYTES: usize = 32 << 20;

struct Cuda {
    device: Device,
    stream: Arc<CudaStream>,
    module: Arc<CudaModule>,
    functions: Mutex<HashMap<String, CudaFunction>>,
    blas: cublas::CudaBlas,
    _workspace: CudaSlice<u8>,
    name: String,
    /// During a capture, the tensors that it has used.
    captured: Mutex<Option<Vec<Tensor>>>,
}

/// Opens a GPU, or gives nothing if the machine has none of that index.
pub fn open(index: usize) -> Result<Option<Arc<dyn Driver>>> {
    match CudaContext::device_count() {
        Ok(count) if index < count as usize => Ok(Some(Arc::new(Cuda::new(index)?))),
        Ok(_) | Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY)) => Ok(None),
        Err(error) => Err(error).w(),
    }
}

/// A fault of the driver counts as none: [`open`] reports it.
pub fn gpu_count() -> usize {
    CudaContext::device_count().map_or(0, |count| count as usize)
}

impl Cuda {
    fn new(index: usize) -> Result<Self> {
        let device = CudaDevice::new_with_stream(index)?;
        // SAFETY: there is one stream, which orders all work by itself.
        unsafe { device.disable_event_tracking() };
        let stream = device.cuda_stream();
        let context = stream.context();
        let name = context.name().w()?;
        let (major, minor) = context.compute_capability().w()?;
        if major < 8 {
            bail!("{name} has compute capability {major}.{minor}, and 8.0 or later is needed");
        }
        let module = context.load_module(nvrtc::Ptx::from_binary(KERNELS.to_vec())).w()?;
        let blas = cublas::CudaBlas::new(stream.clone()).w()?;
        let workspace = device.alloc_zeros(WORKSPACE_BYTES)?;
        let handle = *blas.handle();
        let address = workspace.device_ptr(&stream).0 as *mut c_void;
        let mut keep_freed_memory = u64::MAX;
        // SAFETY: the workspace lives as long as the handle, and the pool's attribute is a u64.
        unsafe {
            cublas::sys::cublasSetWorkspace_v2(handle, address, WORKSPACE_BYTES).result().w()?;
            let f32_sums = cublas::sys::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
            cublas::sys::cublasSetMathMode(handle, f32_sums).result().w()?;
            // Otherwise each wait for the device hands memory back, and the next pass maps it again.
            let threshold = PoolAttribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            result::mem_pool::set_attribute(pool(context)?, threshold, (&raw mut keep_freed_memory).cast()).w()?;
        }
        let device = Device::Cuda(device);
        let functions = Mutex::default();
        Ok(Self { device, stream, module, functions, blas, _workspace: workspace, name, captured: Mutex::default() })
    }

    fn captured(&self) -> MutexGuard<'_, Option<Vec<Tensor>>> {
        self.captured.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn address(&self, tensor: &Tensor) -> Result<u64> {
        if let Some(tensors) = &mut *self.captured() {
            tensors.push(tensor.clone());
        }
        let (storage, layout) = tensor.storage_and_layout();
        let (Storage::Cuda(storage), Some((start, _))) = (&*storage, layout.contiguous_offsets()) else {
            bail!("a kernel needs contiguous tensors on the GPU");
        };
        let base = match &storage.slice {
            CudaStorageSlice::BF16(slice) => slice.device_ptr(&self.stream).0,
            CudaStorageSlice::F32(slice) => slice.device_ptr(&self.stream).0,
            CudaStorageSlice::U32(slice) => slice.device_ptr(&self.stream).0,
            CudaStorageSlice::U8(slice) => slice.device_ptr(&self.stream).0,
            _ => bail!("no kernel takes {:?}", tensor.dtype()),
        };
        Ok(base + (start * tensor.dtype().size_in_bytes()) as u64)
    }
}

/// The pool that all tensors come from.
fn pool(context: &CudaContext) -> Result<sys::CUmemoryPool> {
    // SAFETY: the device is that of a live context.
    unsafe { result::device::get_mem_pool(context.cu_device()) }.w()
}

impl Driver for Cuda {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn device(&self) -> &Device {
        &self.device
    }

    fn allocate(&self, shape: &[usize], dtype: DType) -> Result<Tensor> {
        // SAFETY: any bits in the device's memory are a valid number.
        unsafe { Tensor::empty(shape, dtype, &self.device) }
    }

    unsafe fn launch(&self, kernel: &str, grid: [usize; 2], threads: usize, arguments: &[Argument]) -> Result<()> {
        self.stream.context().bind_to_thread().w()?;
        let mut functions = self.functions.lock().unwrap_or_else(PoisonError::into_inner);
        if !functions.contains_key(kernel) {
            functions.insert(kernel.to_owned(), self.module.load_function(kernel).w()?);
        }
        let bits = |argument: &Argument| argument.bits(|tensor| self.address(tensor));
        let mut values = arguments.iter().map(bits).collect::<Result<Vec<u64>>>()?;
        let mut pointers: Vec<*mut c_void> = values.iter_mut().map(|value| (&raw mut *value).cast()).collect();
        let function = functions[kernel].cu_function();
        let stream = self.stream.cu_stream();
        let grid = (grid[0] as u32, grid[1] as u32, 1);
        let block = (threads as u32, 1, 1);
        // SAFETY: the caller's promise.
        unsafe { result::launch_kernel(function, grid, block, 0, stream, &mut pointers) }.w()
    }

    unsafe fn gemm(&self, matmul: &Gemm) -> Result<()> {
        use cublas::sys::{cublasComputeType_t, cublasGemmAlgo_t, cublasOperation_t, cudaDataType};
        let &Gemm { result, left, right, rows, depth, columns, scale, accumulate } = matmul;
        self.stream.context().bind_to_thread().w()?;
        let start = |view: View| -> Result<*mut c_void> {
            Ok((self.address(view.tensor)? + (view.offset * view.tensor.dtype().size_in_bytes()) as u64) as _)
        };
        let turn =
            |view: View| if view.transposed { cublasOperation_t::CUBLAS_OP_T } else { cublasOperation_t::CUBLAS_OP_N };
        let bf16 = cudaDataType::CUDA_R_16BF;
        let kept = f32::from(accumulate);
        // cuBLAS is column-major, so it is asked for the transposed matmul: right times left.
        // SAFETY: the caller's promise.
        unsafe {
            cublas::result::gemm_ex(
                *self.blas.handle(),
                turn(right),
                turn(left),
                columns as i32,
                rows as i32,
                depth as i32,
                (&raw const scale).cast(),
                start(right)?,
                bf16,
                right.stride as i32,
                start(left)?,
                bf16,
                left.stride as i32,
                (&raw const kept).cast(),
                start(result)?,
                if result.tensor.dtype() == DType::F32 { cudaDataType::CUDA_R_32F } else { bf16 },
                result.stride as i32,
                cublasComputeType_t::CUBLAS_COMPUTE_32F,
                cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        }
        .w()
    }

    fn capture(&self, work: &mut dyn FnMut()) -> Result<Box<dyn Graph>> {
        self.stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).w()?;
        *self.captured() = Some(Vec::new());
        work();
        let graph = self.stream.end_capture(sys::CUgraphInstantiate_flags(0));
        let tensors = self.captured().take();
        let Some(graph) = graph.w()? else { bail!("nothing was captured") };
        Ok(Box::new(Captured { graph, _tensors: tensors }))
    }

    fn synchronize(&self) -> Result<()> {
        self.stream.synchronize().w()
    }

    fn memory(&self) -> Result<Memory> {
        let context = self.stream.context();
        let (unreserved, total) = context.mem_get_info().w()?;
        let bytes = |attribute| -> Result<usize> {
            let mut value = 0u64;
            // SAFETY: each of the attributes below is a u64.
            unsafe { result::mem_pool::get_attribute(pool(context)?, attribute, (&raw mut value).cast()) }.w()?;
            Ok(value as usize)
        };
        let used = bytes(PoolAttribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?;
        let reserved = bytes(PoolAttribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?;
        let peak = bytes(PoolAttribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH)?;
        Ok(Memory { total, free: unreserved + reserved.saturating_sub(used), used, peak })
    }
}

struct Captured {
    graph: CudaGraph,
    _tensors: Option<Vec<Tensor>>,
}

// SAFETY: a graph may be used by any thread, one at a time.
unsafe impl Send for Captured {}

impl Graph for Captured {
    fn launch(&self) -> Result<()> {
        self.graph.launch().w()
    }
}
