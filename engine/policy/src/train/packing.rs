//! Lays sequences out as the rows of a training pass, with each shared prefix once.

use std::ops::Range;

use rollout_kernels::ops::Segment;

use crate::error::{Error, Result};
use crate::text::common_prefix;

/// A prompt and what followed it.
#[derive(Clone, Copy, Debug)]
pub struct Sequence<'a> {
    pub tokens: &'a [u32],
    /// Which tokens are trained. The first cannot be: nothing predicts it.
    pub mask: &'a [bool],
}

impl Sequence<'_> {
    pub(super) fn check_mask(&self) -> Result<()> {
        if self.mask.len() != self.tokens.len() || self.mask.first() == Some(&true) {
            return Err(Error::Input("a mask must be as long as its sequence, and leave out the first token".into()));
        }
        Ok(())
    }

    pub(super) fn trained_tokens(&self) -> usize {
        self.mask.iter().filter(|&&trained| trained).count()
    }

    /// The tokens that the model must read to predict every trained one.
    fn inputs(&self) -> &[u32] {
        &self.tokens[..self.mask.iter().rposition(|&trained| trained).unwrap_or(0)]
    }
}

/// Consecutive sequences, and the length of the prefix that they share.
struct PrefixGroup {
    members: Range<usize>,
    shared: usize,
}

/// The split into groups that saves the most rows. A greedy one would settle for a common system prompt.
fn prefix_groups(sequences: &[Sequence]) -> Vec<PrefixGroup> {
    let with_next: Vec<usize> =
        sequences.windows(2).map(|pair| common_prefix(pair[0].inputs(), pair[1].inputs())).collect();
    // For the first `end` sequences: the rows saved, and where the last group starts and what it shares.
    let mut best = vec![(0, 0, 0)];
    for end in 1..=sequences.len() {
        let mut choice = (best[end - 1].0, end - 1, 0);
        let mut shared = usize::MAX;
        for start in (0..end - 1).rev() {
            shared = shared.min(with_next[start]);
            let saved = best[start].0 + (end - start - 1) * shared;
            if saved > choice.0 {
                choice = (saved, start, shared);
            }
        }
        best.push(choice);
    }
    let mut groups = Vec::new();
    let mut end = sequences.len();
    while end > 0 {
        let (_, start, shared) = best[end];
        groups.push(PrefixGroup { members: start..end, shared });
        end = start;
    }
    groups.reverse();
    groups
}

/// Cuts sequences into passes of at most `max_tokens` rows. A longer sequence gets a pass of its own.
///
/// Those that share a prefix stay together where they fit, since each pass computes the prefix again.
pub fn micro_batches(sequences: &[Sequence], max_tokens: usize) -> Vec<Range<usize>> {
    let mut batches = Vec::<Range<usize>>::new();
    let mut rows = 0;
    for PrefixGroup { members, shared } in prefix_groups(sequences) {
        let own_rows = |member: usize| sequences[member].inputs().len() - shared;
        let group_rows = shared + members.clone().map(own_rows).sum::<usize>();
        for member in members.clone() {
            let first = member == members.start;
            let needed = if first { group_rows } else { own_rows(member) };
            match batches.last_mut() {
                Some(batch) if rows + needed <= max_tokens => {
                    batch.end += 1;
                    rows += own_rows(member) + if first { shared } else { 0 };
                }
                _ => {
                    batches.push(member..member + 1);
                    rows = shared + own_rows(member);
                }
            }
        }
    }
    batches
}

/// The rows of one pass.
#[derive(Default)]
pub(crate) struct Packed {
    pub ids: Vec<u32>,
    pub segments: Vec<Segment>,
    /// The trained tokens, in the order of their sequences.
    pub targets: Vec<u32>,
    /// The row that predicts each target.
    pub predictors: Vec<u32>,
}

impl Packed {
    pub fn new(sequences: &[Sequence]) -> Self {
        let mut packed = Self::default();
        for PrefixGroup { members, shared } in prefix_groups(sequences) {
            let prefix = packed.push(&sequences[members.start].inputs()[..shared], 0..0);
            for sequence in &sequences[members] {
                let own = packed.push(&sequence.inputs()[shared..], prefix.clone());
                let next_tokens = sequence.tokens.iter().zip(sequence.mask).skip(1);
                for (row, (&token, _)) in
                    prefix.clone().chain(own).zip(next_tokens).filter(|(_, (_, trained))| **trained)
                {
                    packed.predictors.push(row as u32);
                    packed.targets.push(token);
                }
            }
        }
        packed
    }

    fn push(&mut self, tokens: &[u32], prefix: Range<usize>) -> Range<usize> {
        let rows = self.ids.len()..self.ids.len() + tokens.len();
        if !rows.is_empty() {
            self.ids.extend(tokens);
            self.segments.push(Segment { rows: rows.clone(), prefix });
        }
        rows
    }
}
