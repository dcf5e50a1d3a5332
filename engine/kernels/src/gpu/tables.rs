//! Tells the attention kernels which rows belong to which sequence. `Tile` in `attention.cuh` reads these.

use std::ops::Range;
use std::sync::OnceLock;

use candle_core::{Device, Tensor};

use crate::Result;
use crate::ops::{Packing, Paging, Segment, Span};

const TILE_ROWS: usize = 64;
pub(super) const TILE_WORDS: usize = 6;

/// A table on the device, and the number of tiles at its start.
pub(super) type Table<'a> = (&'a Tensor, usize);

fn tiles(rows: &Range<usize>, position: usize, rest: [usize; 3]) -> impl Iterator<Item = u32> + use<> {
    let start = rows.start;
    let end = rows.end;
    let tile = move |row: usize| [row, TILE_ROWS.min(end - row), position + row - start].into_iter().chain(rest);
    rows.clone().step_by(TILE_ROWS).flat_map(tile).map(|word| word as u32)
}

fn tile_count<'a>(sequences: impl Iterator<Item = &'a Range<usize>>) -> usize {
    sequences.map(|rows| rows.len().div_ceil(TILE_ROWS)).sum()
}

/// All layers of a pass read one upload.
fn uploaded<'a>(cell: &'a OnceLock<Tensor>, device: &Device, words: impl FnOnce() -> Vec<u32>) -> Result<&'a Tensor> {
    if let Some(table) = cell.get() {
        return Ok(table);
    }
    let table = Tensor::new(words(), device)?;
    Ok(cell.get_or_init(|| table))
}

/// The tiles of the rows, then those of the past, then each row's position, and then what the tiles point to.
pub(super) struct PackingTable<'a> {
    pub table: &'a Tensor,
    pub row_tiles: usize,
    /// With those of the past.
    pub key_tiles: usize,
}

pub(super) fn of_packing<'a>(packing: &'a Packing, device: &Device) -> Result<PackingTable<'a>> {
    let row_tiles = tile_count(packing.segments().iter().map(|segment| &segment.rows));
    let key_tiles = row_tiles + packing.past().div_ceil(TILE_ROWS);
    let table = uploaded(&packing.table, device, || packing_words(packing, key_tiles))?;
    Ok(PackingTable { table, row_tiles, key_tiles })
}

fn packing_words(packing: &Packing, tile_count: usize) -> Vec<u32> {
    /// -1, as the kernels read it.
    const IN_PAST: usize = u32::MAX as usize;
    let past = packing.past();
    let mut words = Vec::new();
    let mut lists = Vec::from_iter(packing.positions().iter().map(|&position| position as usize));
    let ends_of_past = tile_count * TILE_WORDS + lists.len();
    lists.extend(packing.reader_ends());
    for (Segment { rows, position }, path) in packing.segments().iter().zip(packing.paths()) {
        let origin = tile_count * TILE_WORDS + lists.len();
        words.extend(tiles(rows, *position, [origin, *position, ends_of_past + past]));
        lists.extend(path[..*position].iter().map(|key| key.checked_sub(past).unwrap_or(IN_PAST)));
    }
    words.extend(tiles(&(0..past), 0, [IN_PAST, 0, ends_of_past]));
    words.extend(lists.into_iter().map(|word| word as u32));
    words
}

pub(super) fn of_paging<'a>(paging: &'a Paging, device: &Device) -> Result<Table<'a>> {
    let count = tile_count(paging.spans.iter().map(|span| &span.rows));
    Ok((uploaded(&paging.table, device, || paging_words(&paging.spans, count))?, count))
}

/// The spans' tiles, then empty ones up to `tile_count`, then each span's blocks.
pub(super) fn paging_words(spans: &[Span], tile_count: usize) -> Vec<u32> {
    let mut words = Vec::new();
    let mut origin = tile_count * TILE_WORDS;
    for span in spans {
        words.extend(tiles(&span.rows, span.cached, [origin, 0, 0]));
        origin += span.blocks.len();
    }
    words.resize(tile_count * TILE_WORDS, 0);
    words.extend(spans.iter().flat_map(|span| &span.blocks));
    words
}
