//! A column chunk, and the indexes that a file may have for it beside its footer.

use std::ops::Range;
use std::sync::Arc;

use parquet::bloom_filter::Sbbf;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::index_reader::{decode_column_index, decode_offset_index};
use parquet::file::page_index::offset_index::OffsetIndexMetaData;
use parquet::file::reader::ChunkReader;

use super::Read;
use super::plan::Column;
use super::rows::Part;
use crate::describe::footer;
use crate::source::{Source, Watched, size};
use crate::{Place, Result};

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

    pub fn source(&self) -> &Arc<Source> {
        self.read.source(self.part.row_group)
    }

    pub fn footer(&self) -> &ParquetMetaData {
        &self.read.sequence.file(self.part.row_group).footer
    }

    fn number(&self) -> usize {
        self.read.sequence.row_groups[self.part.row_group].number
    }

    pub fn place(&self) -> Place {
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
        let source = self.source();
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
        let loaded = self.footer().page_index_for_row_group(self.number());
        match loaded.offset_index(self.leaf) {
            Some(index) => Ok(Some(index.clone())),
            None => self.parse(self.metadata().offset_index_range(), |source, range| {
                decode_offset_index(&source.get_bytes(range.start, size(&range))?)
            }),
        }
    }

    pub fn column_index(&self) -> Result<Option<ColumnIndexMetaData>> {
        let loaded = self.footer().page_index_for_row_group(self.number());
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
}
