//! A column's pages, decompressed within the limits. The crate would decompress a page of any size.

use std::fs::File;
use std::io;
use std::sync::Arc;

use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::fault::Fault;
use super::levels::Levels;
use crate::data::rows::compressed::Codec;
use crate::data::rows::limits::Expansion;

/// What the crate keeps for each entry of a dictionary.
const ENTRY_BYTES: usize = 32;
/// What it keeps for each value of a page, in the delta encodings.
const LENGTH_BYTES: usize = 8;

pub(super) struct Budget {
    /// The pages in memory.
    open: Expansion,
    /// All pages so far. It bounds the time spent on nulls, which leave no trace in a row.
    read: Expansion,
    /// All strings so far, as stored. It bounds the time spent on JSON that is mostly white space.
    pub strings: Expansion,
}

impl Budget {
    pub fn new(file_bytes: usize) -> Self {
        Self {
            open: Expansion::unpacked(file_bytes),
            read: Expansion::rows(file_bytes),
            strings: Expansion::rows(file_bytes),
        }
    }
}

pub(super) enum Unpacked {
    Dictionary(Page),
    Data {
        count: usize,
        repetition: Levels,
        definition: Levels,
        /// The values that are not null, as a page of a column that has no levels.
        values: Page,
    },
}

pub(super) struct Pages {
    packed: SerializedPageReader<File>,
    compression: Compression,
    max_repetition: u8,
    max_definition: u8,
    dictionary_bytes: usize,
    data_bytes: usize,
}

impl Pages {
    pub fn open(file: &Arc<File>, chunk: &ColumnChunkMetaData) -> Result<Self, Fault> {
        let as_stored = chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?;
        Ok(Self {
            packed: SerializedPageReader::new(Arc::clone(file), &as_stored, 0, None)?,
            compression: chunk.compression(),
            max_repetition: chunk.column_descr().max_rep_level() as u8,
            max_definition: chunk.column_descr().max_def_level() as u8,
            dictionary_bytes: 0,
            data_bytes: 0,
        })
    }

    pub fn next(&mut self, budget: &mut Budget) -> Result<Option<Unpacked>, Fault> {
        budget.open.release(std::mem::take(&mut self.data_bytes));
        let Some(page) = self.packed.get_next_page()? else {
            budget.open.release(std::mem::take(&mut self.dictionary_bytes));
            return Ok(None);
        };
        let count = page.num_values() as usize;
        budget.read.add(count * LENGTH_BYTES).map_err(Fault::InRow)?;
        let encoding = page.encoding();
        let (repetition, definition, values) = match page {
            Page::DictionaryPage { buf, num_values, encoding, is_sorted } => {
                budget.open.add(count * ENTRY_BYTES).map_err(Fault::InRow)?;
                let buf = decompress(&buf, self.compression, budget)?.into();
                let page = Page::DictionaryPage { buf, num_values, encoding, is_sorted };
                self.dictionary_bytes += count * ENTRY_BYTES + page.buffer().len();
                return Ok(Some(Unpacked::Dictionary(page)));
            }
            Page::DataPage { buf, rep_level_encoding, def_level_encoding, .. } => {
                let mut bytes = decompress(&buf, self.compression, budget)?;
                self.data_bytes = bytes.len();
                let repetition = take_levels(&mut bytes, self.max_repetition, rep_level_encoding)?;
                let definition = take_levels(&mut bytes, self.max_definition, def_level_encoding)?;
                (repetition, definition, bytes)
            }
            Page::DataPageV2 { buf, rep_levels_byte_len, def_levels_byte_len, is_compressed, .. } => {
                let (repetition, rest) = buf.split_at_checked(rep_levels_byte_len as usize).ok_or_else(cut_short)?;
                let (definition, rest) = rest.split_at_checked(def_levels_byte_len as usize).ok_or_else(cut_short)?;
                let compression = if is_compressed { self.compression } else { Compression::UNCOMPRESSED };
                let bytes = decompress(rest, compression, budget)?;
                self.data_bytes = bytes.len();
                (Levels::new(repetition, self.max_repetition), Levels::new(definition, self.max_definition), bytes)
            }
        };
        let present = definition.clone().take(count).filter(|level| *level == self.max_definition).count();
        let values = Page::DataPage {
            buf: values.into(),
            num_values: present as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        Ok(Some(Unpacked::Data { count, repetition, definition, values }))
    }
}

/// Removes the levels that start a page of version 1, where their length comes first.
fn take_levels(page: &mut Vec<u8>, max_level: u8, encoding: Encoding) -> Result<Levels, Fault> {
    if max_level == 0 {
        return Ok(Levels::default());
    }
    if encoding != Encoding::RLE {
        return Err(Fault::Unreadable(format!("levels in the encoding {encoding} are not supported")));
    }
    let end = 4 + u32::from_le_bytes(*page.first_chunk().ok_or_else(cut_short)?) as usize;
    let levels = Levels::new(page.get(4..end).ok_or_else(cut_short)?, max_level);
    page.drain(..end);
    Ok(levels)
}

fn cut_short() -> Fault {
    Fault::damaged("a page ends within its levels")
}

/// The size in a page's header is not trusted.
fn decompress(packed: &[u8], compression: Compression, budget: &mut Budget) -> Result<Vec<u8>, Fault> {
    let limit = budget.open.left();
    let bytes = match compression {
        _ if packed.is_empty() => Ok(Some(Vec::new())),
        Compression::UNCOMPRESSED => Ok(Some(packed.to_vec())),
        Compression::GZIP(_) => Codec::Gzip.decompress(packed, limit),
        Compression::ZSTD(_) => Codec::Zstd.decompress(packed, limit),
        Compression::SNAPPY if snap::raw::decompress_len(packed).is_ok_and(|size| size > limit) => Ok(None),
        Compression::SNAPPY => snap::raw::Decoder::new().decompress_vec(packed).map(Some).map_err(io::Error::from),
        Compression::BROTLI(_) => return Err(Fault::Unreadable("BROTLI is not supported".into())),
        other => return Err(Fault::Unreadable(format!("{other} is not supported"))),
    };
    let bytes = bytes.map_err(|error| Fault::damaged(&error.to_string()))?;
    let bytes = bytes.ok_or_else(|| Fault::InRow(budget.open.exceeded()))?;
    budget.open.add(bytes.len()).and_then(|()| budget.read.add(bytes.len())).map_err(Fault::InRow)?;
    Ok(bytes)
}
