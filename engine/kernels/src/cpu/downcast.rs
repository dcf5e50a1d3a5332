//! Activations that wait for a backward pass. A downcast row is u32 words, which pair its two halves in bf16.

use candle_core::{DType, Tensor, WithDType};

use super::Cpu;
use super::matmul::gemm::prefetch;
use super::simd::{LANES, Lanes, with_lanes};
use super::storage::{Shared, read, row};
use crate::ops::Downcast;
use crate::{Precision, Result};

#[inline(always)]
fn pair_halves<V: Lanes>(row: &[f32], to: *mut u32) {
    let (first, second) = row.split_at(row.len() / 2);
    for at in (0..first.len()).step_by(LANES) {
        // SAFETY: `downcast` has checked that `to` has room for half the row.
        unsafe { V::read(&first[at..]).round_pairs(V::read(&second[at..])).store(to.add(at).cast(), first.len() - at) }
    }
}

#[inline(always)]
fn round<V: Lanes>(row: &[f32], to: *mut f32) {
    for at in (0..row.len()).step_by(LANES) {
        // SAFETY: `round_trip` has checked that `to` has room for the row.
        unsafe { V::splat(0.0).round_pairs(V::read(&row[at..])).store(to.add(at), row.len() - at) }
    }
}

/// Gathered rows lie far apart in main memory, so the processor cannot guess the `next`.
#[inline(always)]
fn copy_and_fetch<V: Lanes>(row: &[f32], to: *mut f32, next: &[f32]) {
    for at in (0..row.len()).step_by(LANES) {
        prefetch(next.as_ptr().wrapping_add(at));
        // SAFETY: `gather_rows` has checked that `to` has room for the row.
        unsafe { V::read(&row[at..]).store(to.add(at), row.len() - at) }
    }
}

#[inline(always)]
fn widen_and_fetch<V: Lanes>(pairs: &[u32], to: *mut f32, next: &[u32]) {
    for at in (0..pairs.len()).step_by(LANES) {
        prefetch(next.as_ptr().wrapping_add(at).cast::<f32>());
        // SAFETY: so many words are left, and `gather_rows` has checked that `to` has room for both halves.
        unsafe {
            let left = pairs.len() - at;
            let (first, second) = V::load(pairs.as_ptr().add(at).cast(), left).widen_pairs();
            first.store(to.add(at), left);
            second.store(to.add(pairs.len() + at), left);
        }
    }
}

impl Cpu {
    fn halves(&self, x: &Tensor) -> Result<bool> {
        Ok(self.precision == Precision::Bf16 && x.dim(1)?.is_multiple_of(2))
    }

    /// # Safety
    /// `copy(row, to, next row)` must write `width` elements.
    unsafe fn gather_rows<T: WithDType>(
        &self,
        sources: &[&Tensor],
        places: &[[u32; 2]],
        width: usize,
        copy: impl Fn(&[T], *mut f32, &[T]) + Sync,
    ) -> Result<Tensor> {
        let stored = sources[0].dim(1)?;
        let sources = sources.iter().map(|source| read::<T>(source)).collect::<Result<Vec<_>>>()?;
        let source = |index: usize| row(&sources[places[index][0] as usize], stored, places[index][1] as usize);
        let write = |output: &Shared, index: usize| {
            copy(source(index), output.pointer(index * width, width), source((index + 1) % places.len()));
        };
        // SAFETY: the caller's promise.
        unsafe { self.new_rows(places.len(), width, write) }
    }
}

impl Downcast for Cpu {
    fn downcast(&self, x: &Tensor) -> Result<Tensor> {
        if !self.halves(x)? {
            return Ok(x.clone());
        }
        let (rows, width) = x.dims2()?;
        let x: &[f32] = &read(x)?;
        let write = |output: &Shared<u32>, index: usize| {
            with_lanes!(self.isa, pair_halves(row(x, width, index), output.pointer(index * width / 2, width / 2)));
        };
        // SAFETY: `write` writes its row and no other.
        unsafe { self.new_rows(rows, width / 2, write) }
    }

    fn round_trip(&self, x: &Tensor) -> Result<Tensor> {
        if !self.halves(x)? {
            return Ok(x.clone());
        }
        let (rows, width) = x.dims2()?;
        let x: &[f32] = &read(x)?;
        let write = |output: &Shared, index: usize| {
            with_lanes!(self.isa, round(row(x, width, index), output.pointer(index * width, width)));
        };
        // SAFETY: `write` writes its row and no other.
        unsafe { self.new_rows(rows, width, write) }
    }

    fn gather(&self, sources: &[&Tensor], places: &[[u32; 2]]) -> Result<Tensor> {
        let stored = sources[0].dim(1)?;
        let isa = self.isa;
        // SAFETY: a word gives two elements, and an f32 one.
        unsafe {
            if sources[0].dtype() == DType::U32 {
                self.gather_rows(sources, places, 2 * stored, |row, to, next| {
                    with_lanes!(isa, widen_and_fetch(row, to, next))
                })
            } else {
                self.gather_rows(sources, places, stored, |row, to, next| {
                    with_lanes!(isa, copy_and_fetch(row, to, next))
                })
            }
        }
    }
}
