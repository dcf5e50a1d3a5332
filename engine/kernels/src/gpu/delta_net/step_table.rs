//! Tells a decoding step which state each row moves on. `delta_net/step.cuh` reads this.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use candle_core::{DType, Device, Tensor, bail};

use crate::Result;
use crate::gpu::tables::upload;
use crate::ops::Span;

const ROW_WORDS: usize = 2;
/// `StepRow::Kind`.
const IDLE: usize = 0;
const NEW: usize = 1;
const CONTINUED: usize = 2;

/// All layers of a step use one.
#[derive(Clone)]
pub(crate) struct StepTable {
    words: Tensor,
    /// Those of the pool that it is for. A graph's table learns them in the trial run, if the model has states.
    slots: Arc<OnceLock<usize>>,
}

impl StepTable {
    /// Each span has one row.
    pub(super) fn new(spans: &[Span], slots: usize, device: &Device) -> Result<Self> {
        Ok(Self { words: upload(words(spans, spans.len(), slots)?, device)?, slots: Arc::new(slots.into()) })
    }

    /// For a graph, with every row idle.
    pub(in crate::gpu) fn idle(rows: usize, device: &Device) -> Result<Self> {
        Ok(Self { words: Tensor::zeros(rows * ROW_WORDS, DType::U32, device)?, slots: Arc::default() })
    }

    /// Gives a graph's table the next step, if any kernel reads it.
    pub(in crate::gpu) fn refill(&self, spans: &[Span]) -> Result<()> {
        let Some(&slots) = self.slots.get() else { return Ok(()) };
        let rows = self.words.dim(0)? / ROW_WORDS;
        self.words.slice_set(&upload(words(spans, rows, slots)?, self.words.device())?, 0, 0)
    }

    pub(super) fn for_pool(&self, slots: usize) -> Result<&Tensor> {
        if *self.slots.get_or_init(|| slots) != slots {
            bail!("the layers of a step must use one pool of states");
        }
        Ok(&self.words)
    }
}

fn words(spans: &[Span], rows: usize, slots: usize) -> Result<Vec<usize>> {
    let mut taken = HashSet::new();
    if !spans.iter().all(|span| (span.state as usize) < slots && taken.insert(span.state)) {
        bail!("each sequence needs a state of its own, among the {slots} slots that exist");
    }
    let row = |span: &Span| [if span.cached == 0 { NEW } else { CONTINUED }, span.state as usize];
    let mut words = Vec::from_iter(spans.iter().flat_map(row));
    words.resize(rows * ROW_WORDS, IDLE);
    Ok(words)
}
