//! Reads the tables that tell our kernels where their rows and keys lie.

use super::Launch;
use super::access::U32;
use crate::fault::Result;

pub const TILE_ROWS: u64 = 64;
pub const TILE_WORDS: u64 = 6;
const BLOCK_TOKENS: u64 = 32;
/// -1, as the kernels read it.
pub const NONE: u64 = u32::MAX as u64;

/// One past the largest index.
pub fn end_of(indices: &[u64]) -> u64 {
    indices.iter().max().map_or(0, |largest| largest + 1)
}

/// So many structs of `WORDS` ints each.
pub fn entries<const WORDS: usize>(launch: &Launch, address: u64, count: u64) -> Result<Vec<[u64; WORDS]>> {
    Ok(launch.words(address, count * WORDS as u64)?.as_chunks().0.to_vec())
}

/// What the tiles of a table say of the KV cache.
#[derive(Default)]
pub struct Paged {
    pub rows: u64,
    pub new_tokens: u64,
    /// The keys in sight, summed over the tiles.
    pub seen_tokens: u64,
    blocks: u64,
    pub table_words: u64,
}

impl Paged {
    pub fn of(launch: &Launch, table: u64, tiles: u64, window: u64) -> Result<Self> {
        let mut paged = Self { table_words: tiles * TILE_WORDS, ..Self::default() };
        for [row, count, position, origin, _, _] in entries(launch, table, tiles)? {
            let blocks = launch.words(table + U32 * origin, (position + count).div_ceil(BLOCK_TOKENS))?;
            paged.rows = paged.rows.max(row + count);
            paged.new_tokens += count;
            paged.seen_tokens += position.min(window.saturating_sub(1)) + count;
            paged.blocks = paged.blocks.max(end_of(&blocks));
            paged.table_words = paged.table_words.max(origin + blocks.len() as u64);
        }
        Ok(paged)
    }

    /// To the end of this layer's page in the last block.
    pub fn pool_tokens(&self, layer: u64, layers: u64) -> u64 {
        self.blocks.checked_sub(1).map_or(0, |last| (last * layers + layer + 1) * BLOCK_TOKENS)
    }
}

/// How many rows the tiles of a training pass's table reach.
pub struct Packed {
    pub rows: u64,
    pub past_rows: u64,
}

impl Packed {
    pub fn of(launch: &Launch, table: u64, tiles: u64) -> Result<Self> {
        let mut rows = 0;
        let mut past_rows = 0;
        for [row, count, _, origin, prefix_length, _] in entries(launch, table, tiles)? {
            if origin == NONE {
                past_rows = past_rows.max(row + count);
                continue;
            }
            rows = rows.max(row + count);
            for (position, row) in (0..).zip(launch.words(table + U32 * origin, prefix_length)?) {
                if row == NONE { past_rows = past_rows.max(position + 1) } else { rows = rows.max(row + 1) }
            }
        }
        Ok(Self { rows, past_rows })
    }
}

/// What the ranges of a decoding step read.
#[derive(Default)]
pub struct Decode {
    pub paged: Paged,
    pub readers: u64,
    pub results: u64,
    /// The keys of each range that is in use.
    pub work: Vec<u64>,
}

impl Decode {
    pub fn of(launch: &Launch, table: u64, ranges: u64, window: u64) -> Result<Self> {
        let mut decode = Self::default();
        let paged = &mut decode.paged;
        paged.table_words = 6 * ranges;
        for [first, end, earliest, blocks, readers, reader_count] in entries(launch, table, ranges)? {
            if reader_count == 0 {
                continue;
            }
            let block_count = end.div_ceil(BLOCK_TOKENS);
            let keys = end.saturating_sub(first.max((earliest + 1).saturating_sub(window)));
            paged.new_tokens += u64::from(end > earliest);
            paged.seen_tokens += keys;
            paged.blocks = paged.blocks.max(end_of(&launch.words(table + U32 * blocks, block_count)?));
            paged.table_words = paged.table_words.max(blocks + block_count);
            for [row, _, result] in entries(launch, table + U32 * readers, reader_count)? {
                paged.rows = paged.rows.max(row + 1);
                decode.results = decode.results.max(result + 1);
            }
            decode.readers += reader_count;
            decode.work.push(keys);
        }
        Ok(decode)
    }
}

/// The schedule of one kernel of attention's gradient.
pub struct Tasks {
    /// How many tiles each task meets.
    pub work: Vec<u64>,
    pub partials: u64,
    pub table_words: u64,
}

impl Tasks {
    pub fn of(launch: &Launch, schedule: u64, count: u64) -> Result<Self> {
        let tasks: Vec<[u64; 4]> = entries(launch, schedule, count)?;
        let partials = Vec::from_iter(tasks.iter().map(|&[.., partial]| partial).filter(|&partial| partial != NONE));
        Ok(Self {
            work: tasks.iter().map(|&[_, _, length, _]| length).collect(),
            partials: end_of(&partials),
            table_words: tasks.iter().map(|&[_, list, length, _]| list + length).max().unwrap_or(0),
        })
    }
}

/// The tiles whose partial sums are added up.
#[derive(Default)]
pub struct Splits {
    pub rows: u64,
    /// One past the last row, the last row of the past, and the last tile.
    pub end: u64,
    pub past_end: u64,
    pub tiles: u64,
    pub partials: u64,
}

impl Splits {
    pub fn of(launch: &Launch, table: u64, list: u64, count: u64) -> Result<Self> {
        let mut splits = Self::default();
        for [tile, first_partial, partials] in entries(launch, list, count)? {
            let [row, rows, _, origin, _, _] = entries(launch, table + U32 * tile * TILE_WORDS, 1)?[0];
            if origin == NONE {
                splits.past_end = splits.past_end.max(row + rows);
            } else {
                splits.rows += rows;
                splits.end = splits.end.max(row + rows);
            }
            splits.tiles = splits.tiles.max(tile + 1);
            splits.partials = splits.partials.max(first_partial + partials);
        }
        Ok(splits)
    }
}

/// The table of an addition by index.
pub struct Destinations {
    /// One past the last row of the target, and of those that are added.
    pub end: u64,
    pub sources: u64,
    pub table_words: u64,
}

impl Destinations {
    pub fn of(launch: &Launch, table: u64, count: u64) -> Result<Self> {
        let destinations: Vec<[u64; 3]> = entries(launch, table, count)?;
        let table_words = destinations.iter().map(|&[.., end]| end).max().unwrap_or(0);
        Ok(Self {
            end: destinations.iter().map(|&[row, ..]| row + 1).max().unwrap_or(0),
            sources: end_of(&launch.words(table + U32 * 3 * count, table_words.saturating_sub(3 * count))?),
            table_words,
        })
    }
}
