//! Gated DeltaNet: in chunks for training and for prompts, and in one kernel for a token of each sequence.

/// As `launch!`, for a kernel whose last parameters are `DELTA_HEADS`.
macro_rules! launch_with_heads {
    ($layer:expr, $kernel:expr, $grid:expr, $threads:expr, [$($argument:expr),* $(,)?]) => {{
        let $crate::ops::DeltaHeads { key, value, key_dim, value_dim, taps } = $layer.heads;
        launch!($layer.gpu, $kernel, $grid, $threads, [$($argument,)* key, value, key_dim, value_dim, taps])
    }};
}

mod backward;
mod chunked;
mod run_table;
mod step_table;

use candle_core::DType::{BF16, F32};
use candle_core::{Tensor, bail};

use self::chunked::Chunked;
pub(crate) use self::{run_table::RunTable, step_table::StepTable};
use super::tables::once;
use super::{Argument, Gpu, expect};
use crate::Result;
use crate::ops::{DeltaBackward, DeltaGradient, DeltaHeads, DeltaInput, DeltaNet, DeltaWeights, Paging, Runs, States};

/// As in `delta_net/layout.cuh`.
const CHUNK_TOKENS: usize = 32;
const TAIL: usize = 3;
/// The threads of a block that has a warp for each head, or for each part of one, and of any other.
const HEAD_THREADS: usize = 128;
const THREADS: usize = 256;

pub(super) const DELTA_HEADS_SERVED: &str = "linear attention needs heads that are a multiple of 8 wide, up to 128, \
    up to 16 value heads for each key head and 512 in all, and a convolution of up to 4 tokens";

pub(super) fn serves_delta_heads(heads: DeltaHeads) -> bool {
    let fits = |dim: usize| dim.is_multiple_of(8) && dim <= 128;
    fits(heads.key_dim) && fits(heads.value_dim) && heads.group() <= 16 && heads.value <= 512 && heads.taps <= TAIL + 1
}

/// The arguments of one call, checked against each other.
#[derive(Clone, Copy)]
struct Layer<'a> {
    gpu: &'a Gpu,
    heads: DeltaHeads,
    projected: &'a Tensor,
    weights: &'a DeltaWeights,
    rows: usize,
    pool: &'a Tensor,
    slots: usize,
    index: usize,
    layers: usize,
}

impl<'a> Layer<'a> {
    fn of(gpu: &'a Gpu, input: DeltaInput<'a>, states: States<'a>) -> Result<Self> {
        let DeltaInput { projected, weights, heads } = input;
        if !serves_delta_heads(heads) || !heads.value.is_multiple_of(heads.key) {
            bail!("{DELTA_HEADS_SERVED}");
        }
        let rows = input.rows()?;
        expect([projected], projected.dims(), BF16)?;
        for weight in [&weights.conv, &weights.a_log, &weights.dt_bias, &weights.norm.weight] {
            expect([weight], weight.dims(), F32)?;
        }
        let (slots, layers) = states.check(heads.state_len())?;
        Ok(Self { gpu, heads, projected, weights, rows, pool: states.pool, slots, index: states.layer, layers })
    }

    fn step(self, table: &StepTable) -> Result<Tensor> {
        let Self { gpu, heads, projected, rows, pool, index, layers, .. } = self;
        let DeltaWeights { conv, a_log, dt_bias, norm } = self.weights;
        let table = table.for_pool(self.slots)?;
        let output = gpu.activation(rows, heads.value_width())?;
        // SAFETY: the shapes were checked, and the table gives each row a slot of the pool that no other has.
        unsafe {
            launch_with_heads!(
                self,
                "delta_step",
                [rows, heads.key],
                THREADS,
                [&output, pool, projected, conv, a_log, dt_bias, &norm.weight, table, norm.epsilon, index, layers]
            )
        }?;
        Ok(output)
    }
}

impl DeltaNet for Gpu {
    fn forward(&self, input: DeltaInput, runs: &Runs, states: States) -> Result<Tensor> {
        Chunked::new(Layer::of(self, input, states)?, runs)?.forward()
    }

    fn forward_paged(&self, input: DeltaInput, paging: &Paging, states: States) -> Result<Tensor> {
        let layer = Layer::of(self, input, states)?;
        let spans = &paging.spans;
        if !spans.iter().map(|span| span.rows.clone()).eq((0..layer.rows).map(|row| row..row + 1)) {
            return Chunked::new(layer, paging.runs.get_or_init(|| Runs::of_paging(paging)))?.forward();
        }
        layer.step(once(&paging.step_table, || StepTable::new(spans, layer.slots, self.driver.device()))?)
    }

    fn backward(&self, input: DeltaInput, from: DeltaBackward) -> Result<DeltaGradient> {
        Chunked::new(Layer::of(self, input, from.states)?, from.runs)?.backward(from)
    }

    fn copy_state(&self, pool: &Tensor, from: u32, to: u32) -> Result<()> {
        let source = pool.get(from as usize)?;
        let target = pool.get(to as usize)?;
        let count = source.elem_count();
        expect([&source], &[source.dim(0)?, source.dim(1)?.next_multiple_of(4)], F32)?;
        let grid = [count.div_ceil(4 * THREADS), 1];
        // SAFETY: both are whole slots of a pool, in whole chunks of 16 bytes.
        unsafe { launch!(self, "copy_state", grid, THREADS, [&target, &source, Argument::Size(count)]) }
    }
}
