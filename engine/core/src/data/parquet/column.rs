//! One leaf column of a row group, an entry at a time.

use std::fs::File;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};
use serde_json::Value;

use super::fault::Fault;
use super::levels::Levels;
use super::pages::{Budget, Pages, Unpacked};
use super::scalar;

/// A value, a null or an empty list, and its place in the row.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub repetition: u8,
    pub definition: u8,
}

pub(super) struct Column {
    descriptor: ColumnDescPtr,
    pages: Pages,
    left_in_page: usize,
    repetition: Levels,
    definition: Levels,
    peeked: Option<Entry>,
    /// Sees a column with no levels, so it decodes no more than the one value that is asked for.
    values: ColumnReader,
    to_values: Sender<Page>,
}

impl Column {
    pub fn open(file: &Arc<File>, chunk: &ColumnChunkMetaData) -> Result<Self, Fault> {
        let leaf = chunk.column_descr();
        let descriptor = Arc::new(ColumnDescriptor::new(leaf.self_type_ptr(), 0, 0, leaf.path().clone()));
        let (to_values, queue) = channel();
        Ok(Self {
            values: get_column_reader(Arc::clone(&descriptor), Box::new(Queue(queue))),
            to_values,
            descriptor,
            pages: Pages::open(file, chunk)?,
            left_in_page: 0,
            repetition: Levels::default(),
            definition: Levels::default(),
            peeked: None,
        })
    }

    /// `None` at the column's end.
    pub fn peek(&mut self, budget: &mut Budget) -> Result<Option<Entry>, Fault> {
        if self.peeked.is_some() {
            return Ok(self.peeked);
        }
        while self.left_in_page == 0 {
            let page = match self.pages.next(budget)? {
                None => return Ok(None),
                Some(Unpacked::Dictionary(page)) => page,
                Some(Unpacked::Data { count, repetition, definition, values }) => {
                    self.left_in_page = count;
                    self.repetition = repetition;
                    self.definition = definition;
                    values
                }
            };
            // The decoder takes a page with no values for the column's end.
            if page.num_values() > 0 {
                self.to_values.send(page).expect("`values` holds the receiver");
            }
        }
        self.left_in_page -= 1;
        let levels = self.repetition.next().zip(self.definition.next());
        let (repetition, definition) = levels.ok_or_else(|| Fault::damaged("a page has too few levels"))?;
        self.peeked = Some(Entry { repetition, definition });
        Ok(self.peeked)
    }

    /// Passes over the entry that was peeked, which holds no value.
    pub fn skip(&mut self) {
        self.peeked = None;
    }

    /// The value of the entry that was peeked.
    pub fn take(&mut self, budget: &mut Budget) -> Result<Value, Fault> {
        self.peeked = None;
        scalar::read(&mut self.values, &self.descriptor, &mut budget.strings)
    }
}

struct Queue(Receiver<Page>);

impl Iterator for Queue {
    type Item = Result<Page, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.try_recv().ok().map(Ok)
    }
}

/// Only a reader that skips rows, or has levels, looks ahead.
impl PageReader for Queue {
    fn get_next_page(&mut self) -> Result<Option<Page>, ParquetError> {
        self.next().transpose()
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>, ParquetError> {
        Err(ParquetError::NYI("looking ahead".into()))
    }

    fn skip_next_page(&mut self) -> Result<(), ParquetError> {
        self.get_next_page().map(drop)
    }
}
