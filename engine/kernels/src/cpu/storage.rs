//! Candle's CPU tensors as slices.

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::{Deref, Range};

use candle_core::{CpuStorage, InplaceOp1, Layout, Storage, Tensor, WithDType, bail};

use crate::Result;

struct Elements<Guard, T> {
    storage: Guard,
    range: Range<usize>,
    element: PhantomData<T>,
}

impl<Guard: Deref<Target = Storage>, T: WithDType> Deref for Elements<Guard, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        let Storage::Cpu(storage) = &*self.storage else { unreachable!("`read` checked the device") };
        &storage.as_slice().expect("`read` checked the type")[self.range.clone()]
    }
}

fn extent(layout: &Layout) -> Result<Range<usize>> {
    let Some((start, end)) = layout.contiguous_offsets() else { bail!("a kernel needs contiguous tensors") };
    Ok(start..end)
}

/// Borrows the elements of a contiguous CPU tensor.
pub fn read<T: WithDType>(tensor: &Tensor) -> Result<impl Deref<Target = [T]> + Sync> {
    if !tensor.device().is_cpu() || tensor.dtype() != T::DTYPE {
        bail!("expected {:?} on the CPU, got {:?} on {:?}", T::DTYPE, tensor.dtype(), tensor.device());
    }
    let (storage, layout) = tensor.storage_and_layout();
    Ok(Elements { storage, range: extent(layout)?, element: PhantomData })
}

struct Change<F>(Cell<Option<F>>);

impl<F: FnOnce(&mut CpuStorage, Range<usize>) -> Result<()>> InplaceOp1 for Change<F> {
    fn name(&self) -> &'static str {
        "change"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> Result<()> {
        let Some(change) = self.0.take() else { bail!("a change runs only once") };
        change(storage, extent(layout)?)
    }
}

/// Changes a contiguous f32 CPU tensor in place.
pub fn write(tensor: &Tensor, change: impl FnOnce(&mut [f32]) -> Result<()>) -> Result<()> {
    tensor.inplace_op1(&Change(Cell::new(Some(|storage: &mut CpuStorage, range: Range<usize>| match storage {
        CpuStorage::F32(elements) => change(&mut elements[range]),
        _ => bail!("expected f32"),
    }))))
}

/// [`write`] for a u8 tensor.
pub fn write_bytes(tensor: &Tensor, change: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
    tensor.inplace_op1(&Change(Cell::new(Some(|storage: &mut CpuStorage, range: Range<usize>| match storage {
        CpuStorage::U8(elements) => change(&mut elements[range]),
        _ => bail!("expected u8"),
    }))))
}

/// Row `index` of a matrix that is `width` wide.
pub fn row<T>(matrix: &[T], width: usize, index: usize) -> &[T] {
    &matrix[index * width..][..width]
}

/// A new buffer, which is not cleared first: that would be a pass over it on one thread.
///
/// # Safety
/// `fill` must write every element, and read none before that.
pub unsafe fn written<T>(len: usize, fill: impl FnOnce(&Shared<T>)) -> Vec<T> {
    let mut elements = Vec::with_capacity(len);
    fill(&Shared::uninitialised(&mut elements.spare_capacity_mut()[..len]));
    // SAFETY: the caller's promise.
    unsafe { elements.set_len(len) };
    elements
}

/// An output whose parts several threads write, where those parts interleave and so cannot be split as slices.
pub struct Shared<'a, T = f32> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: the elements are reached only through unsafe methods, whose callers keep to their own parts.
unsafe impl<T: Send + Sync> Sync for Shared<'_, T> {}

impl<'a, T> Shared<'a, T> {
    pub fn uninitialised(room: &'a mut [MaybeUninit<T>]) -> Self {
        Self { start: room.as_mut_ptr().cast(), len: room.len(), borrow: PhantomData }
    }

    /// The address of `len` elements from `offset` on, after a check that they exist.
    pub fn pointer(&self, offset: usize, len: usize) -> *mut T {
        assert!(offset + len <= self.len);
        self.start.wrapping_add(offset)
    }
}

impl<'a> Shared<'a> {
    pub fn new(elements: &'a mut [f32]) -> Self {
        Self { start: elements.as_mut_ptr(), len: elements.len(), borrow: PhantomData }
    }

    /// # Safety
    /// These elements must have been written, and no other thread may touch them while the slice lives.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn part(&self, offset: usize, len: usize) -> &mut [f32] {
        // SAFETY: in bounds by `pointer`, and exclusive by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(offset, len), len) }
    }

    /// Clears the elements, and lends them.
    ///
    /// # Safety
    /// No other thread may touch them while the slice lives.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn zeros(&self, offset: usize, len: usize) -> &mut [f32] {
        // SAFETY: in bounds by `pointer`, and exclusive by the caller's promise.
        unsafe {
            self.pointer(offset, len).write_bytes(0, len);
            self.part(offset, len)
        }
    }

    /// As [`Self::zeros`], with these values.
    ///
    /// # Safety
    /// No other thread may touch the elements while the slice lives.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn copy(&self, offset: usize, values: &[f32]) -> &mut [f32] {
        // SAFETY: in bounds by `pointer`, and exclusive by the caller's promise.
        unsafe {
            self.pointer(offset, values.len()).copy_from_nonoverlapping(values.as_ptr(), values.len());
            self.part(offset, values.len())
        }
    }

    /// # Safety
    /// These elements must have been written, and no thread may write them while the slice lives.
    pub unsafe fn view(&self, offset: usize, len: usize) -> &[f32] {
        // SAFETY: in bounds by `pointer`, and the rest by the caller's promise.
        unsafe { std::slice::from_raw_parts(self.pointer(offset, len), len) }
    }
}
