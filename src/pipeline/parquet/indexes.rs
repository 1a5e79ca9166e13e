//! A column chunk, and the indexes that a file may have for it beside its footer.

use std::ops::Range;
use std::sync::Arc;

use parquet::bloom_filter::Sbbf;
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, ColumnIndexBuilder, OffsetIndexBuilder, ParquetMetaData,
};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::index_reader::{decode_column_index, decode_offset_index};
use parquet::file::page_index::offset_index::OffsetIndexMetaData;
use parquet::file::reader::ChunkReader;

use super::Read;
use super::plan::Column;
use super::rows::Part;
use super::walk::Walked;
use crate::describe::footer;
use crate::describe::page_header::PageStatistics;
use crate::error::without_panic;
use crate::source::{Source, Watched, size};
use crate::{Place, Result};

pub(super) type PageIndex = (ColumnIndexMetaData, OffsetIndexMetaData);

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
        self.part.source(self.read)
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
        let source = self.read.source(self.part.row_group);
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

    /// The file's own, or one that is made of its page headers.
    pub fn page_index(&self) -> Result<Option<PageIndex>> {
        match self.column_index()? {
            Some(pages) => Ok(self.offset_index()?.map(|offsets| (pages, offsets))),
            None if self.has_useful_headers() => self.index_of_headers(),
            None => Ok(None),
        }
    }

    /// Few readers use the statistics in headers, and some writers got them wrong. Since this version,
    /// Arrow C++ makes its page index of the same, which it leaves out by default.
    fn has_useful_headers(&self) -> bool {
        const FIRST_TRUSTED: u32 = 13;
        const SMALLEST_ROW_GROUP: i64 = 1 << 20;
        let writer = self.footer().file_metadata().created_by().unwrap_or("");
        let version = writer.strip_prefix("parquet-cpp-arrow version ");
        version.and_then(|version| version.split('.').next()?.parse().ok()) >= Some(FIRST_TRUSTED)
            && self.footer().row_group(self.number()).total_byte_size() >= SMALLEST_ROW_GROUP
            && self.metadata().column_descr().max_rep_level() == 0
            && !self.source().is_remote()
    }

    fn index_of_headers(&self) -> Result<Option<PageIndex>> {
        let (range, mut offsets) = (self.range()?, OffsetIndexBuilder::new());
        let (mut pages, mut rows) = (ColumnIndexBuilder::new(self.metadata().column_type()), 0);
        if !self.can_walk(&range) {
            return Ok(None);
        }
        for page in self.pages(&range) {
            let Walked { start, end, header, bytes } = page?;
            let Ok(PageStatistics { nulls: Some(nulls), least, greatest }) =
                PageStatistics::parse(&bytes)
            else {
                return Ok(None);
            };
            let is_all_null = nulls as usize == header.entries();
            let Some((least, greatest)) =
                least.zip(greatest).or(is_all_null.then(Default::default))
            else {
                return Ok(None);
            };
            pages.append(is_all_null, least, greatest, nulls.into(), None);
            offsets.append_offset_and_size(start.offset as i64, header.page_len() as i32);
            offsets.append_row_count(header.entries() as i64);
            rows = end.row;
        }
        let pages = without_panic(|| pages.build()).ok().filter(|_| rows == self.part.len);
        Ok(pages.map(|pages| (pages, offsets.build())))
    }

    fn column_index(&self) -> Result<Option<ColumnIndexMetaData>> {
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
