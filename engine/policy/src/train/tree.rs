//! Sequences as a prefix tree, with a row for each distinct token, and its cut into micro-batches.

use std::ops::Range;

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

    /// The tokens that the model must read to predict every trained one.
    fn inputs(&self) -> &[u32] {
        &self.tokens[..self.mask.iter().rposition(|&trained| trained).unwrap_or(0)]
    }
}

/// A trained token, and the row that predicts it. Sequences that are equal up to there share it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Target {
    pub row: usize,
    pub token: u32,
}

/// Its rows are in depth-first order, so all that follow from a row come right after it.
pub(super) struct PrefixTree {
    pub ids: Vec<u32>,
    /// Each row's place in its sequences, which is its depth.
    pub positions: Vec<u32>,
    /// In the order of their rows.
    pub targets: Vec<Target>,
    /// For each sequence, the indices of its targets.
    pub targets_of: Vec<Vec<usize>>,
}

/// The rows of one forward and backward pass.
pub(super) struct MicroBatch {
    pub rows: Range<usize>,
    pub targets: Range<usize>,
    /// The position of the next micro-batch's first row, or 0 after the last. It reads all positions before that.
    pub next_position: usize,
    /// Those of its rows that later micro-batches read, counted from its first. Their positions are consecutive.
    pub carried_rows: Vec<u32>,
    /// The positions of the later rows that come right after one of those.
    pub forks: Vec<usize>,
}

impl PrefixTree {
    pub fn new(sequences: &[Sequence]) -> Self {
        let mut order = Vec::from_iter(0..sequences.len());
        order.sort_by_key(|&index| sequences[index].inputs());
        let mut ids = Vec::new();
        let mut positions = Vec::new();
        let mut own_targets = vec![Vec::new(); sequences.len()];
        let mut previous: &[u32] = &[];
        let mut path: Vec<usize> = Vec::new();
        for index in order {
            let Sequence { tokens, mask } = sequences[index];
            let inputs = sequences[index].inputs();
            path.truncate(common_prefix(previous, inputs));
            for &token in &inputs[path.len()..] {
                positions.push(path.len() as u32);
                path.push(ids.len());
                ids.push(token);
            }
            let trained = (1..=inputs.len()).filter(|&position| mask[position]);
            own_targets[index]
                .extend(trained.map(|position| Target { row: path[position - 1], token: tokens[position] }));
            previous = inputs;
        }
        let mut targets = own_targets.concat();
        targets.sort_unstable();
        targets.dedup();
        let index_of = |target: &Target| targets.partition_point(|other| other < target);
        let targets_of = own_targets.iter().map(|own| own.iter().map(index_of).collect()).collect();
        Self { ids, positions, targets, targets_of }
    }

    /// Cuts the rows into runs of at most `max_rows`. No row is in two.
    pub fn micro_batches(&self, max_rows: usize) -> Vec<MicroBatch> {
        let first_target = |row: usize| self.targets.partition_point(|target| target.row < row);
        let mut batches = Vec::new();
        let mut start = 0;
        while start < self.ids.len() {
            let end = self.cut_after(start, max_rows);
            let next_position = self.position(end);
            let mut carried_rows = Vec::new();
            // The next row's ancestors are the last rows at each position before its own.
            for row in (start..end).rev() {
                if self.position(row) + carried_rows.len() + 1 == next_position {
                    carried_rows.push((row - start) as u32);
                }
            }
            carried_rows.reverse();
            let targets = first_target(start)..first_target(end);
            let forks = self.forks(end, self.position(start));
            batches.push(MicroBatch { rows: start..end, targets, next_position, carried_rows, forks });
            start = end;
        }
        batches
    }

    /// The positions of the rows from `first` on whose parents lie before it, until one is at `top` or above that.
    fn forks(&self, first: usize, top: usize) -> Vec<usize> {
        let mut forks = Vec::new();
        for position in (first..).map(|row| self.position(row)).take_while(|&position| position > top) {
            if forks.last().is_none_or(|&least| position < least) {
                forks.push(position);
            }
        }
        forks
    }

    /// Where the micro-batch from `start` ends.
    ///
    /// One that later rows read holds its activations until their backward passes are done. So a micro-batch takes whole
    /// subtrees where it can. Otherwise it is the top of one subtree, and ends with the first branch that it can.
    fn cut_after(&self, start: usize, max_rows: usize) -> usize {
        let limit = self.ids.len().min(start.saturating_add(max_rows.max(1)));
        let mut least = self.position(start);
        let mut after_whole_subtrees = None;
        for end in start + 1..=limit {
            if self.position(end) <= least {
                least = self.position(end);
                after_whole_subtrees = Some(end);
            }
        }
        let starts_a_branch = |&row: &usize| self.position(row) <= self.position(row - 1);
        // A much smaller pass would mostly wait for the weights.
        let earliest = start + 1 + (limit - start) / 4;
        after_whole_subtrees.or_else(|| (earliest..limit).find(starts_a_branch)).unwrap_or(limit)
    }

    /// It is 0 past the last row, where nothing is read any more.
    fn position(&self, row: usize) -> usize {
        self.positions.get(row).map_or(0, |&position| position as usize)
    }
}
