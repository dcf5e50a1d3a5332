//! Generation's activations, kept so that the first training pass on its tokens need not compute them again.
//!
//! The CPU gives a row the same bits in any batch, so the tape changes no result. It holds until the weights change.

use std::collections::HashMap;
use std::sync::Arc;

use candle_core::Tensor;
use rollout_kernels::Kernels;
use rollout_kernels::ops::{AttentionOutput, Segment};

use crate::decoder::Saved;
use crate::error::Result;
use crate::memory::TapeSize;

/// A pass of generation, and a row of it.
type Place = [u32; 2];

/// How much of each token a tape holds. Each adds a part that spares less work for its size than those before.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Detail {
    Least,
    GateUp,
    Logits,
}

impl Detail {
    pub const FULLEST_FIRST: [Self; 3] = [Self::Logits, Self::GateUp, Self::Least];
}

/// What one pass of generation computed.
pub(crate) struct Recording {
    pub layers: Vec<Saved<AttentionOutput>>,
    pub final_input: Tensor,
    /// Only a decoding step has them.
    pub logits: Option<Tensor>,
}

#[derive(Default)]
pub(crate) struct Tape {
    passes: Vec<Recording>,
    /// A tree of the sequences: where each token lies, by where the token before it does.
    places: HashMap<(Option<Place>, u32), Place>,
}

impl Tape {
    fn add<'a>(&mut self, recording: Recording, spans: impl Iterator<Item = (&'a [u32], usize)>) {
        let pass = self.passes.len() as u32;
        let mut first_row = 0;
        for (tokens, rows) in spans {
            let (cached, new) = tokens.split_at(tokens.len() - rows);
            if let Some(mut last) = cached.iter().try_fold(None, |last, &token| self.after(last, token).map(Some)) {
                for (row, &token) in (first_row..).zip(new) {
                    last = Some(*self.places.entry((last, token)).or_insert([pass, row]));
                }
            }
            first_row += rows as u32;
        }
        self.passes.push(recording);
    }

    fn after(&self, last: Option<Place>, token: u32) -> Option<Place> {
        self.places.get(&(last, token)).copied()
    }

    /// The rows of a training pass, if all of them are here.
    pub fn find(self: Arc<Self>, ids: &[u32], segments: &[Segment]) -> Option<Replay> {
        let mut places: Vec<Place> = Vec::with_capacity(ids.len());
        for Segment { rows, prefix } in segments {
            let mut last = prefix.clone().last().map(|row| places[row]);
            for &token in &ids[rows.clone()] {
                last = Some(self.after(last, token)?);
                places.extend(last);
            }
        }
        Some(Replay { tape: self, places })
    }
}

/// Some rows of a tape.
pub(crate) struct Replay {
    tape: Arc<Tape>,
    places: Vec<Place>,
}

impl Replay {
    pub fn final_input(&self, kernels: &Kernels) -> Result<Tensor> {
        let sources: Vec<_> = self.tape.passes.iter().map(|pass| &pass.final_input).collect();
        Ok(kernels.elementwise.gather(&sources, &self.places)?)
    }

    /// Those of some of its rows, if each was decoded.
    pub fn logits(&self, kernels: &Kernels, rows: &[u32]) -> Result<Option<Tensor>> {
        let places = || rows.iter().map(|&row| self.places[row as usize]);
        let sources: Option<Vec<_>> =
            places().map(|[pass, _]| self.tape.passes[pass as usize].logits.as_ref()).collect();
        let places: Vec<_> = (0..).zip(places()).map(|(source, [_, row])| [source, row]).collect();
        Ok(sources.map(|sources| kernels.elementwise.gather(&sources, &places)).transpose()?)
    }

    pub fn layer(&self, kernels: &Kernels, layer: usize) -> Result<Saved<AttentionOutput>> {
        let layers = || self.tape.passes.iter().map(|pass| &pass.layers[layer]);
        let gather = |part: fn(&Saved<AttentionOutput>) -> &Tensor| {
            kernels.elementwise.gather(&layers().map(part).collect::<Vec<_>>(), &self.places)
        };
        let optional = |part: &dyn Fn(&Saved<AttentionOutput>) -> Option<&Tensor>| {
            let sources: Option<Vec<_>> = layers().map(part).collect();
            sources.map(|sources| kernels.elementwise.gather(&sources, &self.places)).transpose()
        };
        let low_rank = |fused: usize| optional(&|saved| saved.low_ranks[fused].as_ref());
        Ok(Saved {
            attention_input: gather(|saved| &saved.attention_input)?,
            qkv: optional(&|saved| saved.qkv.as_ref())?,
            turned: gather(|saved| &saved.turned)?,
            attended: AttentionOutput {
                output: gather(|saved| &saved.attended.output)?,
                lse: gather(|saved| &saved.attended.lse)?,
            },
            mlp_input: gather(|saved| &saved.mlp_input)?,
            gate_up: optional(&|saved| saved.gate_up.as_ref())?,
            low_ranks: [low_rank(0)?, low_rank(1)?, low_rank(2)?, low_rank(3)?],
        })
    }
}

/// Decides what goes on a tape. One that will not fit is better not begun.
pub(crate) struct Recorder {
    pub tape: Option<Arc<Tape>>,
    pub size: TapeSize,
    detail: Detail,
    /// What was generated between the last beginning and its end.
    pub rows: usize,
    has_begun: bool,
}

impl Recorder {
    pub fn new(size: TapeSize) -> Self {
        Self { tape: None, size, detail: Detail::Least, rows: 0, has_begun: false }
    }

    pub fn begin(&mut self, expected_rows: usize) {
        let fits = |detail: &Detail| expected_rows <= self.size.most_rows(*detail);
        let detail = Detail::FULLEST_FIRST.into_iter().find(fits);
        self.tape = detail.map(|_| Arc::default());
        self.detail = detail.unwrap_or(Detail::Least);
        self.rows = 0;
        self.has_begun = true;
    }

    /// Counts a pass, and says how much of it goes on the tape.
    pub fn admits(&mut self, pass_rows: usize) -> Option<Detail> {
        self.rows += if self.has_begun { pass_rows } else { 0 };
        self.tape.take_if(|_| self.rows > self.size.most_rows(self.detail));
        self.tape.as_ref().map(|_| self.detail)
    }

    /// For each span of the pass: its sequence so far, and how many tokens at the end of that were its rows.
    pub fn add<'a>(&mut self, mut recording: Recording, spans: impl Iterator<Item = (&'a [u32], usize)>) {
        recording.logits.take_if(|_| self.detail < Detail::Logits);
        if let Some(tape) = self.tape.as_mut().and_then(Arc::get_mut) {
            tape.add(recording, spans);
        }
    }

    pub fn end(&mut self) {
        self.tape = None;
        self.has_begun = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tape_gives_up_detail_to_fit_and_is_dropped_when_it_overflows() {
        let mut recorder = Recorder::new(TapeSize { room: 100, rows: [5, 10, 20] });
        let [least, gate_up, logits] = [Detail::Least, Detail::GateUp, Detail::Logits].map(Some);
        for (expected, passes, kept) in [
            (5, [3, 2], [logits, logits]),
            (5, [3, 3], [logits, None]),
            (6, [6, 4], [gate_up, gate_up]),
            (6, [6, 5], [gate_up, None]),
            (11, [11, 9], [least, least]),
            (21, [1, 1], [None, None]),
        ] {
            recorder.begin(expected);
            assert_eq!(passes.map(|rows| recorder.admits(rows)), kept);
            recorder.end();
            // An evaluation, which does not count.
            assert!(recorder.admits(1).is_none() && recorder.rows == passes.iter().sum::<usize>());
        }
    }
}
