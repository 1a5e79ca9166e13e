//! Finds a column chunk's pages, and reads the indexes that a file may have beside its footer.

use std::ops::Range;

use itertools::Itertools;
use parquet::bloom_filter::Sbbf;
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::index_reader::{decode_column_index, decode_offset_index};
use parquet::file::page_index::offset_index::OffsetIndexMetaData;
use parquet::file::reader::ChunkReader;

use super::Read;
use super::plan::Column;
use super::rows::Part;
use crate::describe::footer;
use crate::source::{Watched, size};
use crate::{Place, Result};

/// Where a data page starts, or the chunk ends.
#[derive(Clone, Copy)]
pub(super) struct Boundary {
    pub row: usize,
    pub offset: u64,
    pub page: usize,
}

pub(super) struct Chunk<'a> {
    pub read: &'a Read,
    pub column: &'a Column,
    /// Its number among the file's leaf columns.
    pub leaf: usize,
    pub part: &'a Part,
}

impl Chunk<'_> {
    pub fn metadata(&self) -> &ColumnChunkMetaData {
        self.read.chunk(self.leaf, self.part.row_group)
    }

    fn place(&self) -> Place {
        self.read.place(self.column, self.part.row_group)
    }

    pub fn range(&self) -> Result<Range<u64>> {
        self.read.chunk_range(self.column, self.leaf, self.part.row_group)
    }

    /// Runs arrow-rs on a range, unless that is missing or cannot be had.
    fn parse<T>(
        &self,
        range: Option<Range<u64>>,
        parse: impl FnOnce(&Watched, Range<u64>) -> Result<T, ParquetError>,
    ) -> Result<Option<T>> {
        let source = &self.read.context.source;
        let can_read = |range: &Range<u64>| {
            source.holds(range.clone()) && !footer::is_encrypted(self.metadata())
        };
        let parse = |range| {
            let watched = Watched::new(source);
            watched.run(|| parse(&watched, range), |_| self.place())
        };
        range.filter(|range| !range.is_empty()).filter(can_read).map(parse).transpose()
    }

    pub fn offset_index(&self) -> Result<Option<OffsetIndexMetaData>> {
        let loaded = self.read.metadata.metadata().page_index_for_row_group(self.part.row_group);
        match loaded.offset_index(self.leaf) {
            Some(index) => Ok(Some(index.clone())),
            None => self.parse(self.metadata().offset_index_range(), |source, range| {
                decode_offset_index(&source.get_bytes(range.start, size(&range))?)
            }),
        }
    }

    pub fn column_index(&self) -> Result<Option<ColumnIndexMetaData>> {
        let loaded = self.read.metadata.metadata().page_index_for_row_group(self.part.row_group);
        match loaded.column_index(self.leaf) {
            Some(index) => Ok(Some(index.clone())),
            None => self.parse(self.metadata().column_index_range(), |source, range| {
                let bytes = source.get_bytes(range.start, size(&range))?;
                decode_column_index(&bytes, self.metadata().column_type())
            }),
        }
    }

    pub fn bloom_filter(&self) -> Result<Option<Sbbf>> {
        let start = self.metadata().bloom_filter_offset().and_then(|at| u64::try_from(at).ok());
        let read = |source: &Watched, _| Sbbf::read_from_column_chunk(self.metadata(), source);
        Ok(self.parse(start.map(|start| start..start + 1), read)?.flatten())
    }

    fn end(&self, range: &Range<u64>) -> Boundary {
        Boundary { row: self.part.len, offset: range.end, page: 0 }
    }

    /// One for each page of an offset index, and the end.
    pub fn indexed_boundaries(&self, index: &OffsetIndexMetaData) -> Result<Vec<Boundary>> {
        let (range, pages) = (self.range()?, index.page_locations());
        let has_dictionary = pages.first().is_some_and(|page| page.offset as u64 > range.start);
        let starts =
            pages.iter().zip(usize::from(has_dictionary)..).map(|(location, page)| Boundary {
                row: location.first_row_index as usize,
                offset: location.offset as u64,
                page,
            });
        let boundaries = starts.chain([self.end(&range)]).collect_vec();
        let follows = |(page, next): (&Boundary, &Boundary)| {
            page.row <= next.row && page.offset < next.offset
        };
        if boundaries[0].row > 0
            || boundaries[0].offset < range.start
            || !boundaries.iter().tuple_windows().all(follows)
        {
            return Err(self.place().corrupt("the offset index does not fit the column chunk"));
        }
        Ok(boundaries)
    }

    /// The boundaries that are worth knowing for the wanted rows. They include the first row's and the
    /// end, and their rows rise. What lies before the first is the dictionary.
    pub fn boundaries(&self) -> Result<Vec<Boundary>> {
        let range = self.range()?;
        // Within lists, a header does not tell a page's rows, nor need the page start with one.
        let can_walk = self.metadata().column_descr().max_rep_level() == 0
            && self.read.context.source.holds(range.clone());
        let mut boundaries = match self.offset_index()? {
            Some(index) => self.indexed_boundaries(&index)?,
            None if can_walk => self.walk_headers(range)?,
            None => vec![Boundary { row: 0, offset: range.start, page: 0 }, self.end(&range)],
        };
        boundaries.dedup_by_key(|boundary| boundary.row);
        Ok(boundaries)
    }

    fn walk_headers(&self, range: Range<u64>) -> Result<Vec<Boundary>> {
        let (mut at, mut boundaries) =
            (Boundary { row: 0, offset: range.start, page: 0 }, Vec::new());
        while at.row < self.part.rows.end() {
            if at.offset == range.end {
                return Err(self.place().corrupt(super::TOO_FEW_ROWS));
            }
            let place = || self.place().at_page(at.page);
            let header = self.read.context.source.page_header(at.offset..range.end, place)?;
            boundaries.extend((header.entries() > 0).then_some(at));
            at.offset += header.page_len() as u64;
            (at.row, at.page) = (at.row + header.entries(), at.page + 1);
        }
        boundaries.extend((at.row < self.part.len).then_some(at));
        boundaries.push(self.end(&range));
        Ok(boundaries)
    }
}
