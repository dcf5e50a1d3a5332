//! Cuts the keys of a decoding step into ranges, each with the rows that read it. `decode_attention.cuh` reads this.

use std::cmp::Reverse;
use std::ops::Range;

use candle_core::{DType, Tensor};

use super::Driver;
use super::tables::{TILE_ROWS, upload};
use crate::Result;
use crate::ops::{BLOCK_TOKENS, Heads, Span};

const RANGE_WORDS: usize = 6;
const READER_WORDS: usize = 3;

/// Twice the blocks that an H100 runs at one time.
const WANTED_BLOCKS: usize = 768;

/// Below these lengths, merging one more result costs as much as a split or a shared read saves.
const SHORTEST_SPLIT: usize = 128;
const SHORTEST_SHARED: usize = 64;
/// A split costs a result for each reader.
const SHORTEST_SPLIT_BY_READER: usize = 32;

/// The ranges, then where each row's results start, then the ranges' readers, and then each row's blocks.
/// All layers of a step use one, with its buffers.
#[derive(Clone)]
pub(crate) struct DecodeTable {
    pub(super) words: Tensor,
    /// Each reader's result, and the log of its softmax's denominator.
    pub(super) partials: Tensor,
    pub(super) lse: Tensor,
    pub(super) size: TableSize,
}

#[derive(Clone, Copy)]
pub(super) struct TableSize {
    rows: usize,
    pub ranges: usize,
    readers: usize,
}

impl TableSize {
    /// No step of so many rows needs more.
    fn limit(rows: usize, heads: Heads) -> Self {
        let splits = WANTED_BLOCKS.div_ceil(heads.key_value);
        Self { rows, ranges: 2 * rows + splits, readers: 4 * (rows + splits) }
    }

    fn of(rows: usize, ranges: &[KeyRange]) -> Self {
        Self { rows, ranges: ranges.len(), readers: ranges.iter().map(|range| range.rows.len()).sum() }
    }

    fn first_reader(self) -> usize {
        self.ranges * RANGE_WORDS + self.rows + 1
    }

    fn first_block(self) -> usize {
        self.first_reader() + self.readers * READER_WORDS
    }
}

impl DecodeTable {
    /// Each span has one row.
    pub(super) fn new(driver: &dyn Driver, spans: &[Span], heads: Heads) -> Result<Self> {
        let ranges = plan(spans, heads);
        let size = TableSize::of(spans.len(), &ranges);
        Self::with_buffers(driver, upload(words(spans, &ranges, size), driver.device())?, size, heads)
    }

    /// For a graph: with no range yet, and with room for any step of up to so many rows and blocks for each.
    pub(super) fn empty(driver: &dyn Driver, rows: usize, max_blocks: usize, heads: Heads) -> Result<Self> {
        let size = TableSize::limit(rows, heads);
        let words = Tensor::zeros(size.first_block() + rows * max_blocks, DType::U32, driver.device())?;
        Self::with_buffers(driver, words, size, heads)
    }

    /// Gives a graph's table the next step.
    pub(super) fn refill(&self, spans: &[Span], heads: Heads) -> Result<()> {
        self.words.slice_set(&upload(words(spans, &plan(spans, heads), self.size), self.words.device())?, 0, 0)
    }

    pub(super) fn starts(&self) -> Result<Tensor> {
        self.words.narrow(0, self.size.ranges * RANGE_WORDS, self.size.rows + 1)
    }

    fn with_buffers(driver: &dyn Driver, words: Tensor, size: TableSize, heads: Heads) -> Result<Self> {
        let partials = driver.allocate(&[size.readers, heads.query_width()], DType::F32)?;
        let lse = driver.allocate(&[size.readers, heads.query], DType::F32)?;
        Ok(Self { words, partials, lse, size })
    }
}

/// Positions at which all of these rows have the same keys.
struct KeyRange {
    positions: Range<usize>,
    rows: Vec<usize>,
}

/// The blocks that a span only reads. It shares no others.
fn full_blocks(span: &Span) -> &[u32] {
    &span.blocks[..span.cached / BLOCK_TOKENS]
}

/// Covers each row's keys once, with the longest ranges first.
fn plan(spans: &[Span], heads: Heads) -> Vec<KeyRange> {
    let limit = TableSize::limit(spans.len(), heads);
    let mut rows = Vec::from_iter(0..spans.len());
    rows.sort_by_key(|&row| full_blocks(&spans[row]));
    // Coarser until it fits, which one range for each row does.
    let mut coarseness = 1;
    loop {
        let max_readers = TILE_ROWS / heads.group();
        let mut walk = PrefixWalk { spans, shortest: SHORTEST_SHARED * coarseness, max_readers, ranges: Vec::new() };
        walk.add(&rows, 0);
        let keys: usize = walk.ranges.iter().map(|range| range.positions.len()).sum();
        let longest = (keys * heads.key_value).div_ceil(WANTED_BLOCKS).max(SHORTEST_SPLIT) * coarseness;
        let mut ranges = Vec::from_iter(walk.ranges.iter().flat_map(|range| range.split(longest)));
        let size = TableSize::of(spans.len(), &ranges);
        if size.ranges <= limit.ranges && size.readers <= limit.readers {
            ranges.sort_by_key(|range| Reverse(range.positions.len()));
            return ranges;
        }
        coarseness *= 2;
    }
}

/// Finds what rows share, at any depth: a system prompt, then a group's prompt, then an episode's earlier turns.
struct PrefixWalk<'a> {
    spans: &'a [Span],
    shortest: usize,
    max_readers: usize,
    ranges: Vec<KeyRange>,
}

impl PrefixWalk<'_> {
    /// Adds the rows' keys from position `first` on. The rows are in the order of their blocks.
    fn add(&mut self, rows: &[usize], mut first: usize) {
        let spans = self.spans;
        let blocks = |row: usize| full_blocks(&spans[row]);
        let (low, high) = match *rows {
            [] => return,
            [row] => return self.ranges.push(KeyRange { positions: first..spans[row].cached + 1, rows: vec![row] }),
            [low, .., high] => (blocks(low), blocks(high)),
        };
        let common = low.iter().zip(high).take_while(|(a, b)| a == b).count();
        // The rest of one prompt is equal too, as far as all have cached it.
        let prompt = spans[rows[0]].prompt;
        let of_prompt = |&row: &usize| if spans[row].prompt == prompt { prompt.len.min(spans[row].cached) } else { 0 };
        let shared = first..rows.iter().map(of_prompt).min().unwrap_or(0).max(common * BLOCK_TOKENS);
        if shared.len() >= self.shortest {
            let range = |rows: &[usize]| KeyRange { positions: shared.clone(), rows: rows.to_vec() };
            self.ranges.extend(rows.chunks(self.max_readers).map(range));
            first = shared.end;
        }
        let next = |row: usize| blocks(row).get(common);
        for branch in rows.chunk_by(|&a, &b| next(a).is_some() && next(a) == next(b)) {
            self.add(branch, first);
        }
    }
}

impl KeyRange {
    /// Into nearly equal parts, which fill the kernel's stages.
    fn split(&self, longest: usize) -> impl Iterator<Item = Self> {
        let Range { start, end } = self.positions;
        let longest = longest.max(SHORTEST_SPLIT_BY_READER * self.rows.len());
        let length = (end - start).div_ceil((end - start).div_ceil(longest)).next_multiple_of(BLOCK_TOKENS);
        let part = move |first: usize| Self { positions: first..end.min(first + length), rows: self.rows.clone() };
        (start..end).step_by(length).map(part)
    }
}

/// The table's content. What `size` has beyond the spans and the ranges stays empty.
fn words(spans: &[Span], ranges: &[KeyRange], size: TableSize) -> Vec<usize> {
    let mut words = vec![0; size.first_block()];
    let mut block_lists = Vec::new();
    for span in spans {
        block_lists.push(words.len());
        words.extend(span.blocks.iter().map(|&block| block as usize));
    }

    let mut starts = vec![0; size.rows + 1];
    ranges.iter().flat_map(|range| &range.rows).for_each(|&row| starts[row + 1] += 1);
    (0..size.rows).for_each(|row| starts[row + 1] += starts[row]);
    words[size.ranges * RANGE_WORDS..][..starts.len()].copy_from_slice(&starts);

    let mut next_result = starts;
    let mut reader = size.first_reader();
    for (index, KeyRange { positions, rows }) in ranges.iter().enumerate() {
        let earliest = rows.iter().map(|&row| spans[row].cached).min().unwrap_or(0);
        let range = [positions.start, positions.end, earliest, block_lists[rows[0]], reader, rows.len()];
        words[index * RANGE_WORDS..][..RANGE_WORDS].copy_from_slice(&range);
        for &row in rows {
            words[reader..][..READER_WORDS].copy_from_slice(&[row, spans[row].cached, next_result[row]]);
            next_result[row] += 1;
            reader += READER_WORDS;
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::PromptId;
    use crate::random;

    /// Each sequence goes on from a random part of an earlier one, or takes its whole prompt. A token stands for its
    /// keys, and this also gives each sequence's.
    fn random_spans(seed: u64) -> (Vec<Span>, Vec<Vec<u32>>) {
        let draw = |row: usize, purpose: u64, below: usize| random::key(&[seed, row as u64, purpose]) as usize % below;
        let mut spans: Vec<Span> = Vec::new();
        let mut sequences: Vec<Vec<u32>> = Vec::new();
        for row in 0..1 + draw(0, 0, 200) {
            let mut tokens = Vec::new();
            let mut blocks = Vec::new();
            let mut prompt = None;
            if row > 0 {
                let donor = row - 1 - draw(row, 1, row.min(3));
                let Span { cached, prompt: theirs, .. } = spans[donor];
                prompt = (draw(row, 2, 2) == 0).then_some(theirs);
                let shared = prompt.map_or_else(|| cached - draw(row, 3, cached.min(300) + 1), |prompt| prompt.len);
                tokens.extend(&sequences[donor][..shared]);
                blocks.extend(&spans[donor].blocks[..shared.min(cached) / BLOCK_TOKENS]);
            }
            let own = |index: usize| (row * 100_000 + index) as u32;
            let length = tokens.len() + draw(row, 4, 400) + usize::from(prompt.is_none());
            tokens.extend((tokens.len()..length).map(own));
            blocks.truncate((length - 1) / BLOCK_TOKENS);
            blocks.extend((blocks.len()..length.div_ceil(BLOCK_TOKENS)).map(own));
            let prompt = prompt.unwrap_or_else(|| PromptId::of(&tokens[..length - draw(row, 5, length.min(100))]));
            spans.push(Span { rows: row..row + 1, cached: length - 1, blocks, state: 0, prompt });
            sequences.push(tokens);
        }
        (spans, sequences)
    }

    #[test]
    fn each_row_reads_each_of_its_keys_once() {
        let mut read_from_a_copy = 0;
        for seed in 0..60 {
            let (spans, sequences) = random_spans(seed);
            let heads = Heads { query: 16, key_value: [1, 2, 4, 16][seed as usize % 4], dim: 8 };
            let mut read = vec![Vec::new(); spans.len()];
            for KeyRange { positions, rows } in plan(&spans, heads) {
                assert!(rows.len() * heads.group() <= TILE_ROWS);
                let last_block = |row: usize| spans[row].blocks[(positions.end - 1) / BLOCK_TOKENS];
                for &row in &rows {
                    assert_eq!(sequences[row][positions.clone()], sequences[rows[0]][positions.clone()]);
                    assert!(rows.len() == 1 || positions.end <= spans[row].cached);
                    read[row].extend(positions.clone());
                    read_from_a_copy += usize::from(last_block(row) != last_block(rows[0]));
                }
            }
            for (span, mut read) in spans.iter().zip(read) {
                read.sort_unstable();
                assert!(read.into_iter().eq(0..=span.cached), "seed {seed}");
            }
        }
        assert!(read_from_a_copy > 100, "{read_from_a_copy}");
    }
}
