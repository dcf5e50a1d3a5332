//! One step of decoding as a graph: its hundreds of launches are captured once, and replayed on new inputs.

use std::mem::replace;
use std::sync::{Mutex, PoisonError};

use candle_core::{DType, Tensor, bail};

use super::paged_attention::check_spans;
use super::{DecodeTable, Gpu, Graph, StepTable};
use crate::check::Comparison;
use crate::ops::{Activation, Heads, KvCache, Linear, Paging, PromptId, Sampled, Span, SwiGlu};
use crate::{Error, Kernels, Precision, Result, random};

/// Does `work` while no other thread captures a graph. A thread with a stream of its own needs this all the same:
/// opening a device, loading a module or closing cuBLAS may wait for the whole context, which spoils a capture.
pub fn between_captures<T>(work: impl FnOnce() -> T) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    work()
}

/// All that differs between two steps of decoding. Each tensor has a row for each sequence.
pub struct DecodeInputs {
    pub ids: Tensor,
    /// One for each of the model's rotary embeddings.
    pub angles: Vec<Tensor>,
    pub draws: Tensor,
    pub paging: Paging,
}

/// Where the kernels' outputs come from. A graph needs fixed addresses, so it is given those of a trial run.
#[derive(Default)]
pub(super) enum Buffers {
    #[default]
    Fresh,
    Keeping(Vec<Tensor>),
    Repeating(std::vec::IntoIter<Tensor>),
}

impl Buffers {
    pub fn next(&mut self, allocate: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
        match self {
            Self::Fresh => allocate(),
            Self::Keeping(kept) => allocate().inspect(|tensor| kept.push(tensor.clone())),
            Self::Repeating(kept) => kept.next().map_or_else(|| bail!("the capture differs from its trial run"), Ok),
        }
    }
}

impl Gpu {
    /// Returns what `work` did, and the state that it left the buffers in.
    fn with_buffers<T>(&self, buffers: Buffers, work: impl FnOnce() -> T) -> (T, Buffers) {
        let swap = |new| replace(&mut *self.buffers.lock().unwrap_or_else(PoisonError::into_inner), new);
        swap(buffers);
        (work(), swap(Buffers::Fresh))
    }

    /// Runs `work` once and captures it. Each launch of the graph writes anew the tensors that it returned.
    fn record<T, E: From<Error>>(
        &self,
        work: impl Fn() -> std::result::Result<T, E>,
    ) -> std::result::Result<(Box<dyn Graph>, T), E> {
        let (outputs, Buffers::Keeping(buffers)) = self.with_buffers(Buffers::Keeping(Vec::new()), &work) else {
            return Err(Error::msg("two graphs are being recorded at once").into());
        };
        let outputs = outputs?;
        let mut captured = Ok(());
        let capture = || between_captures(|| self.driver.capture(&mut || captured = work().map(drop)));
        // Clones, so that nothing is freed during the capture, even if it fails halfway.
        let (graph, _) = self.with_buffers(Buffers::Repeating(buffers.clone().into_iter()), capture);
        // This error first: cuBLAS reports a spoiled capture as it does a kernel's fault.
        let graph = graph?;
        captured?;
        Ok((graph, outputs))
    }

    /// Compares the replay of a matmul and a kernel, on a new input, with their single launches.
    pub(super) fn check_replay(&self) -> Result<Comparison> {
        let draw = |key| {
            Tensor::from_vec(random::symmetric(key, 64 * 64, 1.0), (64, 64), self.driver.device())?
                .to_dtype(DType::BF16)
        };
        let x = draw(1)?;
        let weight = self.prepare(&draw(2)?)?;
        let work = || SwiGlu::forward(self, &Linear::forward(self, &x, &weight, None)?.output, Activation::Silu);
        let (graph, replayed) = self.record(work)?;
        x.slice_set(&draw(3)?, 0, 0)?;
        graph.launch()?;
        Comparison::of("graph", Precision::Bf16, &[replayed], &[work()?])
    }
}

/// A captured step, with the tensors that it reads and writes.
pub struct DecodeGraph {
    graph: Box<dyn Graph>,
    inputs: DecodeInputs,
    table: DecodeTable,
    step_table: StepTable,
    heads: Heads,
    sampled: Sampled,
    pool_blocks: usize,
}

impl DecodeGraph {
    /// A graph serves a range of batch sizes, since reading the weights costs the same for all of them.
    pub fn rows_for(sequences: usize) -> usize {
        if sequences <= 64 { sequences.next_power_of_two().max(16) } else { sequences.next_multiple_of(64) }
    }

    /// Captures `step` for batches about as large as `like`, with up to `most_blocks` blocks for each sequence.
    /// It gives nothing where the kernels cannot be captured.
    pub fn record<E: From<Error>>(
        kernels: &Kernels,
        cache: &KvCache,
        like: &DecodeInputs,
        most_blocks: usize,
        step: impl Fn(&DecodeInputs) -> std::result::Result<Sampled, E>,
    ) -> std::result::Result<Option<Self>, E> {
        let Some(gpu) = kernels.gpu.as_ref().filter(|_| kernels.can_capture_graphs) else { return Ok(None) };
        let rows = Self::rows_for(like.paging.spans.len());
        let device = &kernels.device;
        let heads = cache.heads;
        // They are empty, so the trial run leaves the cache and the states alone.
        let table = DecodeTable::empty(&*gpu.driver, rows, most_blocks, heads)?;
        let step_table = StepTable::idle(rows, device)?;
        let idle =
            |row| Span { rows: row..row + 1, cached: 0, blocks: Vec::new(), state: 0, prompt: PromptId::default() };
        let spans = (0..rows).map(idle).collect();
        let zeros = |like: &Tensor| Tensor::zeros((rows, like.dim(1)?), DType::F32, device);
        let inputs = DecodeInputs {
            ids: Tensor::zeros(rows, DType::U32, device)?,
            angles: like.angles.iter().map(zeros).collect::<Result<_>>()?,
            draws: Tensor::zeros(rows, DType::F32, device)?,
            paging: Paging {
                decode_table: table.clone().into(),
                step_table: step_table.clone().into(),
                ..Paging::new(spans)
            },
        };
        let (graph, sampled) = gpu.record(|| step(&inputs))?;
        Ok(Some(Self { graph, inputs, table, step_table, heads, sampled, pool_blocks: cache.pool.dim(0)? }))
    }

    /// Up to 64, idle rows cost little. Beyond that there is some slack, so that a batch that hovers at a border
    /// between two sizes keeps its graph.
    pub fn suits(&self, inputs: &DecodeInputs) -> bool {
        let rows = inputs.paging.spans.len();
        let recorded = self.inputs.paging.spans.len();
        rows <= recorded && recorded <= Self::rows_for(rows + rows / 8).max(64)
    }

    /// Queues one step. Nothing here waits for the device.
    pub fn replay(&self, inputs: &DecodeInputs) -> Result<Sampled> {
        let fixed = &self.inputs;
        let spans = &inputs.paging.spans;
        check_spans(spans, self.pool_blocks)?;
        self.table.refill(spans, self.heads)?;
        self.step_table.refill(spans)?;
        fixed.ids.slice_set(&inputs.ids, 0, 0)?;
        for (fixed, angles) in fixed.angles.iter().zip(&inputs.angles) {
            fixed.slice_set(angles, 0, 0)?;
        }
        fixed.draws.slice_set(&inputs.draws, 0, 0)?;
        self.graph.launch()?;
        let copy = |all: &Tensor| all.narrow(0, 0, spans.len())?.force_contiguous();
        Ok(Sampled { tokens: copy(&self.sampled.tokens)?, statistics: copy(&self.sampled.statistics)? })
    }
}
