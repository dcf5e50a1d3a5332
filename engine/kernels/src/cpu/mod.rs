//! The tuned CPU version of each operation. Activations are f32.
//!
//! Every output element is summed by one thread in one fixed order. So a row gets the same bits whatever
//! shares its batch, and however many threads there are.

mod attention;
mod attention_gate;
mod delta_net;
mod downcast;
mod elementwise;
mod linear;
mod matmul;
mod optimiser;
mod paged_attention;
mod rowwise;
mod simd;
mod softmax;
mod storage;
mod tasks;
mod tile;

use std::sync::{Arc, OnceLock};

use candle_core::{Device, Tensor, WithDType, bail};
use rayon::prelude::*;

pub(crate) use matmul::banded::BandedMatrix;
pub(crate) use matmul::dense::Dense;
pub(crate) use matmul::packed::PackedMatrix;
pub use simd::Isa;
pub(crate) use storage::read;
use storage::{Shared, written};

use crate::{Error, Precision, Result, ops};

/// Below this many elements, handing work to another thread costs more than it saves.
const TASK_ELEMENTS: usize = 4096;

pub(crate) struct Cpu {
    isa: Isa,
    has_amx: bool,
    precision: Precision,
    pub pool: Arc<rayon::ThreadPool>,
}

impl ops::All for Cpu {}

impl Cpu {
    pub fn new(isa: Isa, precision: Precision, threads: usize) -> Result<Self> {
        if !Isa::available().contains(&isa) {
            bail!("this processor has no {} instructions", isa.name());
        }
        let builder =
            rayon::ThreadPoolBuilder::new().num_threads(threads).thread_name(|index| format!("compute-{index}"));
        let pool = Arc::new(builder.build().map_err(Error::wrap)?);
        Ok(Self { isa: isa.vectors(), has_amx: isa == Isa::Amx, precision, pool })
    }

    fn dense(&self) -> Dense {
        Dense::new(self.isa, self.precision)
    }

    fn each<S: Default>(&self, tasks: usize, work: impl Fn(&mut S, usize) + Sync) {
        tasks::each(&self.pool, tasks, work);
    }

    /// Calls `fill(row index, row)` for each row of `output`, on all threads.
    fn each_row<T: Send>(&self, output: &mut [T], width: usize, fill: impl Fn(usize, &mut [T]) + Sync) {
        self.pool.install(|| {
            let rows = output.par_chunks_mut(width).with_min_len(TASK_ELEMENTS.div_ceil(width));
            rows.enumerate().for_each(|(index, row)| fill(index, row));
        });
    }

    /// A new `[rows, width]` tensor. `fill(row index, row)` gets each row as zeros.
    fn map_rows(&self, rows: usize, width: usize, fill: impl Fn(usize, &mut [f32]) + Sync) -> Result<Tensor> {
        // SAFETY: the row is this call's own, and `zeros` writes all of it.
        unsafe { self.new_rows::<f32>(rows, width, |output, index| fill(index, output.zeros(index * width, width))) }
    }

    /// The same, where each row starts as a copy of `source(row index)`.
    fn map_copies<'a>(
        &self,
        [rows, width]: [usize; 2],
        source: impl Fn(usize) -> &'a [f32] + Sync,
        change: impl Fn(usize, &mut [f32]) + Sync,
    ) -> Result<Tensor> {
        // SAFETY: the row is this call's own, and `copy` writes all of it.
        unsafe {
            self.new_rows::<f32>(rows, width, |output, index| {
                change(index, output.copy(index * width, &source(index)[..width]))
            })
        }
    }

    /// # Safety
    /// `write(output, row index)` must write that row, and touch no other.
    unsafe fn new_rows<T: WithDType>(
        &self,
        rows: usize,
        width: usize,
        write: impl Fn(&Shared<T>, usize) + Sync,
    ) -> Result<Tensor> {
        let task_rows = if rows * width < 4 * TASK_ELEMENTS { rows.max(1) } else { TASK_ELEMENTS.div_ceil(width) };
        let write_all = |output: &Shared<T>| {
            self.each(rows.div_ceil(task_rows), |(), task| {
                (task * task_rows..rows).take(task_rows).for_each(|index| write(output, index));
            });
        };
        // SAFETY: the caller's promise.
        Tensor::from_vec(unsafe { written(rows * width, write_all) }, (rows, width), &Device::Cpu)
    }

    /// `work(scratch, task)` for each task, in order.
    fn map<S: Default, T: Send + Sync>(&self, tasks: usize, work: impl Fn(&mut S, usize) -> T + Sync) -> Vec<T> {
        let results: Vec<_> = (0..tasks).map(|_| OnceLock::new()).collect();
        self.each(tasks, |scratch, task| _ = results[task].set(work(scratch, task)));
        results.into_iter().filter_map(OnceLock::into_inner).collect()
    }
}
