//! Which recurrent state each row of a pass starts from, and where states are kept.

use std::ops::Range;
use std::sync::OnceLock;

use candle_core::{DType, Device, Tensor, bail};

use super::Paging;
use crate::Result;
use crate::gpu::RunTable;

/// Consecutive tokens of one sequence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub rows: Range<usize>,
    /// The slot of the state before its first row. A sequence starts from zeros.
    pub from: Option<u32>,
    /// The slot for the state after its last row, if anything reads that.
    pub to: Option<u32>,
}

/// Runs that cover all rows in order. They form trees in depth-first order: a run may start from the state that an
/// earlier one left. No two write one slot, and a slot that is read before it is written has no other reader.
pub struct Runs {
    pub(crate) runs: Vec<Run>,
    /// The same on a GPU, once a kernel has needed it.
    pub(crate) table: OnceLock<RunTable>,
}

impl Runs {
    pub fn new(runs: Vec<Run>) -> Self {
        Self { runs, table: OnceLock::new() }
    }

    /// Each sequence's state changes in place.
    pub fn of_paging(paging: &Paging) -> Self {
        let runs = paging.spans.iter().map(|span| Run {
            rows: span.rows.clone(),
            from: (span.cached > 0).then_some(span.state),
            to: Some(span.state),
        });
        Self::new(runs.collect())
    }

    /// Each tree's runs. No tree reads a state that another writes.
    pub(crate) fn trees(&self) -> Vec<&[Run]> {
        let mut trees = Vec::new();
        let mut first = 0;
        for (index, run) in self.runs.iter().enumerate().skip(1) {
            let tree = &self.runs[first..index];
            if run.from.is_none() || tree.iter().all(|earlier| earlier.to != run.from) {
                trees.push(tree);
                first = index;
            }
        }
        trees.push(&self.runs[first..]);
        trees
    }

    /// Kernels trust the runs, so they check them with this first.
    pub(crate) fn check(&self, rows: usize, slots: usize) -> Result<()> {
        let mut writer = vec![None; slots];
        let mut end = 0;
        let trees = self.trees();
        for (tree, runs) in trees.iter().enumerate() {
            for Run { rows, from, to } in *runs {
                let exist = from.iter().chain(to).all(|&slot| (slot as usize) < slots);
                if rows.start != end || rows.is_empty() || !exist {
                    bail!("the runs must cover the rows in order, and use only the {slots} slots that exist");
                }
                if to.is_some_and(|slot| writer[slot as usize].replace(tree).is_some()) {
                    bail!("two runs write one state");
                }
                end = rows.end;
            }
        }
        let is_of_another = |tree: usize, slot: u32| writer[slot as usize].is_some_and(|writer| writer != tree);
        let mut reads = trees
            .iter()
            .enumerate()
            .flat_map(|(tree, runs)| runs.iter().filter_map(move |run| Some((tree, run.from?))));
        if end != rows || reads.any(|(tree, slot)| is_of_another(tree, slot)) {
            bail!("the runs must cover the {rows} rows, as trees in depth-first order");
        }
        Ok(())
    }
}

/// One layer's states.
#[derive(Clone, Copy)]
pub struct States<'a> {
    /// `[slots, layers, state]` in f32.
    pub pool: &'a Tensor,
    pub layer: usize,
}

impl<'a> States<'a> {
    pub fn new_pool(slots: usize, layers: usize, state_len: usize, device: &Device) -> Result<Tensor> {
        // A GPU cannot allocate nothing.
        Tensor::zeros((slots.max(1), layers, state_len), DType::F32, device)
    }

    /// Of a pool with one layer.
    pub fn of(pool: &'a Tensor) -> Self {
        Self { pool, layer: 0 }
    }

    /// Checks the pool's shape, and gives its slots and layers.
    pub(crate) fn check(self, state_len: usize) -> Result<(usize, usize)> {
        let (slots, layers, len) = self.pool.dims3()?;
        if self.layer >= layers || len != state_len || self.pool.dtype() != DType::F32 {
            bail!("a pool of {:?} has no state of {state_len} floats for layer {}", self.pool.dims(), self.layer);
        }
        Ok((slots, layers))
    }

    /// A copy.
    pub fn get(self, slot: u32) -> Result<Tensor> {
        self.pool.get(slot as usize)?.get(self.layer)?.force_contiguous()
    }

    pub fn set(self, slot: u32, state: &Tensor) -> Result<()> {
        self.pool.get(slot as usize)?.slice_set(&state.unsqueeze(0)?.contiguous()?, 0, self.layer)
    }
}
