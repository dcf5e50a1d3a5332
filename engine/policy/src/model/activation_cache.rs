//! Generation's activations, kept so that the first training pass on its tokens need not compute them again.
//!
//! It takes a back end that gives a row the same bits in any batch, so the cache changes no result. It holds until the
//! weights change.

use std::collections::HashMap;
use std::sync::Arc;

use candle_core::Tensor;
use rollout_kernels::Kernels;

use crate::error::Result;

/// A pass of generation, and a row of it.
pub(crate) type RowAddress = [u32; 2];

/// How much of each token the cache holds. Each adds a part that spares less work for its size than those before.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum CacheLevel {
    Minimal,
    /// Also the activations that their layers could compute again.
    AllActivations,
    WithLogits,
}

impl CacheLevel {
    pub const FULLEST_FIRST: [Self; 3] = [Self::WithLogits, Self::AllActivations, Self::Minimal];
}

#[derive(Clone, Copy)]
pub(crate) struct CacheCapacity {
    pub bytes: usize,
    /// What one token takes, by [`CacheLevel`].
    pub row_bytes: [usize; 3],
}

impl CacheCapacity {
    pub fn max_rows(self, level: CacheLevel) -> usize {
        self.bytes / self.row_bytes[level as usize]
    }

    /// The most that this many tokens take, or fewer. Only those that were decoded have logits.
    pub fn bytes_for(self, rows: usize, decoded_rows: usize) -> usize {
        let [_, activations, with_logits] = self.row_bytes;
        let logits = decoded_rows.saturating_mul(with_logits - activations);
        rows.saturating_mul(activations).saturating_add(logits).min(self.bytes)
    }
}

/// What one pass of generation computed.
pub(crate) struct CachedPass {
    /// By slot.
    pub activations: Vec<Option<Tensor>>,
    /// Only a decoding step has them.
    pub logits: Option<Tensor>,
}

/// One sequence's part in a pass.
pub(crate) struct Extension<'a> {
    /// The sequence so far.
    pub tokens: &'a [u32],
    /// How many tokens at its end were rows of the pass.
    pub rows: usize,
    /// Where the token before those lies, if that is known. It is moved on to the last token.
    pub last: &'a mut Option<RowAddress>,
}

#[derive(Default)]
struct Entries {
    passes: Vec<CachedPass>,
    /// A prefix tree of the sequences: where each token lies, by where the token before it does.
    tree: HashMap<(Option<RowAddress>, u32), RowAddress>,
}

impl Entries {
    fn add<'a>(&mut self, pass: CachedPass, extensions: impl Iterator<Item = Extension<'a>>) {
        let pass_index = self.passes.len() as u32;
        let mut first_row = 0;
        for Extension { tokens, rows, last } in extensions {
            let (earlier, new) = tokens.split_at(tokens.len() - rows);
            let look_up = || earlier.iter().try_fold(None, |last, &token| self.after(last, token).map(Some));
            if let Some(before) = last.map(Some).or_else(look_up) {
                *last = before;
                for (row, &token) in (first_row..).zip(new) {
                    *last = Some(*self.tree.entry((*last, token)).or_insert([pass_index, row]));
                }
            }
            first_row += rows as u32;
        }
        self.passes.push(pass);
    }

    fn after(&self, last: Option<RowAddress>, token: u32) -> Option<RowAddress> {
        self.tree.get(&(last, token)).copied()
    }
}

/// Rows to train on, as they lie in the cache.
pub(crate) struct CachedRows {
    entries: Arc<Entries>,
    /// The passes that hold any of them.
    passes: Vec<u32>,
    /// For each row, its pass among those, and its row there.
    places: Vec<[u32; 2]>,
}

impl CachedRows {
    fn new(entries: Arc<Entries>, addresses: &[RowAddress]) -> Self {
        let mut passes = Vec::from_iter(addresses.iter().map(|&[pass, _]| pass));
        passes.sort_unstable();
        passes.dedup();
        let place = |&[pass, row]: &RowAddress| [passes.partition_point(|&other| other < pass) as u32, row];
        Self { places: addresses.iter().map(place).collect(), entries, passes }
    }

    pub fn select(&self, rows: impl Iterator<Item = usize>) -> Self {
        let addresses = rows.map(|row| self.places[row]).map(|[pass, row]| [self.passes[pass as usize], row]);
        Self::new(self.entries.clone(), &Vec::from_iter(addresses))
    }

    /// The activation in that slot, if the cache holds it.
    pub fn activation(&self, kernels: &Kernels, slot: usize) -> Result<Option<Tensor>> {
        self.gather(kernels, |pass| pass.activations[slot].as_ref())
    }

    /// The cache has them only for rows that were decoded.
    pub fn logits(&self, kernels: &Kernels) -> Result<Option<Tensor>> {
        self.gather(kernels, |pass| pass.logits.as_ref())
    }

    fn gather(&self, kernels: &Kernels, part: impl Fn(&CachedPass) -> Option<&Tensor>) -> Result<Option<Tensor>> {
        let sources: Option<Vec<_>> =
            self.passes.iter().map(|&pass| part(&self.entries.passes[pass as usize])).collect();
        Ok(sources.map(|sources| kernels.elementwise.gather(&sources, &self.places)).transpose()?)
    }
}

/// Holds all that was generated since [`Self::begin`], or nothing: a part would serve no training pass.
pub(crate) struct ActivationCache {
    /// `None` while nothing is being cached.
    entries: Option<Arc<Entries>>,
    level: CacheLevel,
    pub capacity: CacheCapacity,
    /// What was generated between the last beginning and its end, cached or not.
    pub generated_rows: usize,
    has_begun: bool,
}

impl ActivationCache {
    pub fn new(capacity: CacheCapacity) -> Self {
        Self { entries: None, level: CacheLevel::Minimal, capacity, generated_rows: 0, has_begun: false }
    }

    /// Starts afresh, at the fullest level at which so many rows fit.
    pub fn begin(&mut self, expected_rows: usize) {
        let fits = |level: &CacheLevel| expected_rows <= self.capacity.max_rows(*level);
        let level = CacheLevel::FULLEST_FIRST.into_iter().find(fits);
        self.entries = level.map(|_| Arc::default());
        self.level = level.unwrap_or(CacheLevel::Minimal);
        self.generated_rows = 0;
        self.has_begun = true;
    }

    /// Counts a pass, and says how much of it to save.
    pub fn admit(&mut self, pass_rows: usize) -> Option<CacheLevel> {
        if self.has_begun {
            self.generated_rows += pass_rows;
        }
        if self.generated_rows > self.capacity.max_rows(self.level) {
            self.entries = None;
        }
        self.entries.as_ref().map(|_| self.level)
    }

    pub fn add<'a>(&mut self, mut pass: CachedPass, extensions: impl Iterator<Item = Extension<'a>>) {
        if self.level < CacheLevel::WithLogits {
            pass.logits = None;
        }
        if let Some(entries) = self.entries.as_mut().and_then(Arc::get_mut) {
            entries.add(pass, extensions);
        }
    }

    /// The rows of a prefix tree in depth-first order, if all of them are here.
    pub fn find(&self, ids: &[u32], positions: &[u32]) -> Option<CachedRows> {
        let entries = self.entries.clone()?;
        let mut addresses = Vec::with_capacity(ids.len());
        let mut path: Vec<RowAddress> = Vec::new();
        for (&token, &position) in ids.iter().zip(positions) {
            path.truncate(position as usize);
            let address = entries.after(path.last().copied(), token)?;
            path.push(address);
            addresses.push(address);
        }
        Some(CachedRows::new(entries, &addresses))
    }

    pub fn end(&mut self) {
        self.entries = None;
        self.has_begun = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_lowers_its_level_to_fit_and_is_dropped_when_it_overflows() {
        let mut cache = ActivationCache::new(CacheCapacity { bytes: 100, row_bytes: [5, 10, 20] });
        let [logits, all, minimal] = CacheLevel::FULLEST_FIRST.map(Some);
        for (expected, passes, kept) in [
            (5, [3, 2], [logits, logits]),
            (5, [3, 3], [logits, None]),
            (6, [6, 4], [all, all]),
            (6, [6, 5], [all, None]),
            (11, [11, 9], [minimal, minimal]),
            (21, [1, 1], [None, None]),
        ] {
            cache.begin(expected);
            assert_eq!(passes.map(|rows| cache.admit(rows)), kept);
            cache.end();
            // An evaluation, which does not count.
            assert!(cache.admit(1).is_none() && cache.generated_rows == passes.iter().sum::<usize>());
        }
    }
}
