//! Sums, a matmul's bias, dropout, and adding rows by index.

use candle_core::DType::{BF16, F32};
use candle_core::Tensor;

use super::tables::upload;
use super::{Argument, Gpu, expect, threads_for};
use crate::Result;
use crate::ops::{DropoutMask, Elementwise, check_index_add};

const INDEX_ADD_THREADS: usize = 256;

impl Elementwise for Gpu {
    fn add(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let (rows, width) = a.dims2()?;
        expect([a, b], &[rows, width], BF16)?;
        let sum = self.activation(rows, width)?;
        // SAFETY: the shapes were checked above.
        unsafe { launch!(self, "add_rows", [rows, 1], threads_for(width / 8), [&sum, a, b, width]) }?;
        Ok(sum)
    }

    fn add_bias(&self, rows: &Tensor, bias: &Tensor) -> Result<()> {
        let (count, width) = rows.dims2()?;
        expect([rows], &[count, width], BF16)?;
        expect([bias], &[width], F32)?;
        // SAFETY: the shapes were checked above.
        unsafe { launch!(self, "add_bias", [count, 1], threads_for(width), [rows, bias, width]) }
    }

    fn dropout(&self, x: &Tensor, mask: DropoutMask) -> Result<Tensor> {
        let (rows, width) = x.dims2()?;
        expect([x], &[rows, width], BF16)?;
        let kept = self.activation(rows, width)?;
        let [key, threshold] = [mask.key, mask.threshold()].map(|word| Argument::Size(word as usize));
        // SAFETY: the shape was checked above.
        unsafe {
            launch!(self, "drop_out", [rows, 1], threads_for(width), [&kept, x, key, threshold, mask.gain(), width])
        }?;
        Ok(kept)
    }

    fn index_add(&self, target: &Tensor, ids: &[u32], rows: &Tensor) -> Result<()> {
        let first_column = check_index_add(target, ids, rows)?;
        let stride = target.dim(1)?;
        let width = stride - first_column;
        let (kernel, dtype) = if target.dtype() == F32 { ("index_add_f32", F32) } else { ("index_add_bf16", BF16) };
        expect([target], target.dims(), dtype)?;
        expect([rows], &[ids.len(), width], F32)?;
        let (destinations, words) = by_destination(ids);
        let table = upload(words, target.device())?;
        let grid = [destinations, width.div_ceil(INDEX_ADD_THREADS)];
        // SAFETY: the shapes and the ids were checked above.
        unsafe { launch!(self, kernel, grid, INDEX_ADD_THREADS, [target, rows, &table, stride, first_column, width]) }
    }
}

/// How many distinct ids there are, and the table: a `Destination` of `elementwise.cuh` for each, and then their lists.
fn by_destination(ids: &[u32]) -> (usize, Vec<usize>) {
    const DESTINATION_WORDS: usize = 3;
    let mut sources = Vec::from_iter(0..ids.len());
    sources.sort_by_key(|&row| ids[row]);
    let lists = Vec::from_iter(sources.chunk_by(|&a, &b| ids[a] == ids[b]));
    let mut words = Vec::new();
    let mut first = lists.len() * DESTINATION_WORDS;
    for list in &lists {
        words.extend([ids[list[0]] as usize, first, first + list.len()]);
        first += list.len();
    }
    words.extend(&sources);
    (lists.len(), words)
}
