//! Where a column's pages start, in rows and in the file.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use parquet::basic::Type;
use parquet::file::page_index::offset_index::OffsetIndexMetaData;

use super::checked::{decompressed, decompressed_start};
use super::indexes::Chunk;
use super::plan::Column;
use super::rows::Part;
use super::walk::{Boundary, Walked, walk};
use super::{Read, TOO_FEW_ROWS};
use crate::Result;
use crate::describe::footer;
use crate::describe::page_body::{rows_begun, take_levels};
use crate::describe::page_header::{PageHeader, PageKind};
use crate::source::{Source, size};

/// Pages whose rows are counted before it is known whether more are needed.
const COUNTED_AT_ONCE: usize = 64;
/// Levels are a small part of most pages, so these starts are tried first. The last holds a block of Zstd.
const LEVELS_WITHIN: [usize; 2] = [16 << 10, 132 << 10];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Search {
    /// By the offset index, or by page headers.
    Quick,
    /// Within lists also by the pages' levels, since headers do not tell their rows.
    Thorough,
}

/// Of one column chunk. They include the first row's and the end, and their rows rise. What lies before
/// the first is the dictionary.
pub(super) struct Boundaries(pub Vec<Boundary>);

impl Boundaries {
    /// For each of a column's leaves, those that are worth knowing for the wanted rows.
    pub fn find(read: &Read, column: &Column, part: &Part, search: Search) -> Result<Vec<Self>> {
        let own = |&leaf| Chunk { read, column, leaf, part }.boundaries(search).map(Self);
        column.stored.iter().map(own).collect()
    }

    /// The indices of the nearest boundaries around some rows.
    pub fn around(&self, rows: &Range<usize>) -> Range<usize> {
        let last_before = self.0.partition_point(|boundary| boundary.row <= rows.start) - 1;
        last_before..self.0.partition_point(|boundary| boundary.row < rows.end)
    }

    /// The rows between neighbours, with the mean of their shares of all rows and of all stored bytes.
    pub fn shares(&self) -> impl Iterator<Item = (Range<usize>, f64)> {
        let (first, last) = (self.0[0], self.0[self.0.len() - 1]);
        self.0.iter().tuple_windows().map(move |(start, end)| {
            let of_rows = (end.row - start.row) as f64 / last.row as f64;
            let of_bytes =
                (end.offset - start.offset) as f64 / (last.offset - first.offset).max(1) as f64;
            (start.row..end.row, of_rows.midpoint(of_bytes))
        })
    }
}

impl Chunk<'_> {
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

    fn boundaries(&self, search: Search) -> Result<Vec<Boundary>> {
        let (range, stored) = (self.range()?, self.metadata().column_descr());
        let is_repeated = stored.max_rep_level() > 0;
        // To get to a row, the CPU would decode all these pages before it.
        let is_slow_to_skip =
            !self.column.is_on_gpu() && (is_repeated || stored.physical_type() == Type::INT96);
        let found = match self.offset_index()? {
            _ if is_slow_to_skip => None,
            Some(index) => Some(self.indexed_boundaries(&index)?),
            None if !self.can_walk(&range) => None,
            // Each header would be a request.
            None if search == Search::Quick && self.source().is_remote() => None,
            None if !is_repeated => Some(self.walk_headers(&range)?),
            None if search == Search::Thorough => self.count_rows(&range)?,
            None => None,
        };
        let start = Boundary { row: 0, offset: range.start, page: 0 };
        let mut boundaries = found.unwrap_or_else(|| vec![start, self.end(&range)]);
        boundaries.dedup_by_key(|boundary| boundary.row);
        Ok(boundaries)
    }

    pub fn can_walk(&self, range: &Range<u64>) -> bool {
        self.source().holds(range.clone()) && !footer::is_encrypted(self.metadata())
    }

    /// The data pages of the whole chunk.
    pub fn pages(&self, range: &Range<u64>) -> impl Iterator<Item = Result<Walked>> {
        let all = walk(self.source(), range.clone(), 0, || self.place());
        all.filter_ok(|page| page.header.entries() > 0)
    }

    fn walk_headers(&self, range: &Range<u64>) -> Result<Vec<Boundary>> {
        let mut boundaries = Vec::new();
        for page in self.pages(range) {
            let Walked { start, end, .. } = page?;
            boundaries.push(start);
            if end.row >= self.part.rows.end() {
                boundaries.extend((end.row < self.part.len).then_some(end));
                boundaries.push(self.end(range));
                return Ok(boundaries);
            }
        }
        Err(self.place().corrupt(TOO_FEW_ROWS))
    }

    /// None if the host cannot read the levels, which is then for decoding to report.
    fn count_rows(&self, range: &Range<u64>) -> Result<Option<Vec<Boundary>>> {
        let (mut pages, mut row) = (self.pages(range).peekable(), 0);
        let mut boundaries = Vec::<Boundary>::new();
        while boundaries.last().is_none_or(|last| last.row < self.part.rows.end())
            && pages.peek().is_some()
        {
            let some = pages.by_ref().take(COUNTED_AT_ONCE).try_collect()?;
            let count =
                |Walked { start, header, .. }| Ok((start, self.rows_begun(start, &header)?));
            for (start, counted) in self.read.context.map(some, true, count)? {
                let counted = counted.filter(|&(starts_row, _)| starts_row || row > 0);
                let Some((starts_row, rows)) = counted else { return Ok(None) };
                if starts_row && row < self.part.len {
                    boundaries.push(Boundary { row, ..start });
                }
                row += rows;
            }
        }
        Ok((row > 0).then(|| [boundaries, vec![self.end(range)]].concat()))
    }

    fn rows_begun(&self, at: Boundary, header: &PageHeader) -> Result<Option<(bool, usize)>> {
        let (context, place) = (&self.read.context, || self.place().at_page(at.page));
        let (highest, entries) = (self.metadata().column_descr().max_rep_level(), header.entries());
        let read = |len: usize| {
            let start = at.offset + header.len as u64;
            self.source().read(start..start + len as u64).map_err(|error| place().io(error))
        };
        Ok(match header.content.map(|content| content.kind) {
            Some(PageKind::V2 { repetition_bytes, .. }) => {
                rows_begun(&read(repetition_bytes)?, highest, entries)
            }
            Some(PageKind::V1 { has_rle_levels: [true, _] }) => {
                let (backend, id) = (&context.backend, footer::codec_id(self.metadata()));
                let count = |mut body: &[u8]| {
                    take_levels(&mut body, highest, true, entries)
                        .map(|runs| rows_begun(runs, highest, entries))
                };
                for len in LEVELS_WITHIN.into_iter().filter(|&len| len < header.stored_size / 2) {
                    let start = decompressed_start(backend, id, header, read(len)?, len);
                    if let Some(counted) = count(&start) {
                        return Ok(counted);
                    }
                }
                let body = decompressed(backend, id, header, read(header.stored_size)?);
                count(&body.map_err(|error| error.at(place()))?.unwrap_or_default()).flatten()
            }
            _ => None,
        })
    }

    /// The entries of the levels in pages that hold `rows` rows. Buffers are sized by them, so the footer
    /// is believed only where it claims little for the pages' size. Remote pages that had to be fetched
    /// for their headers come with the count.
    pub fn entries(
        &self,
        bytes: &Range<u64>,
        first_page: usize,
        rows: usize,
    ) -> Result<(usize, Option<Arc<Source>>)> {
        const BELIEVED_BYTES: usize = 16 << 20;
        const BELIEVED_GROWTH: usize = 256;
        let stored = self.metadata().column_descr();
        let is_repeated = stored.max_rep_level() > 0;
        let declared = if is_repeated { footer::entries(self.metadata()) } else { rows };
        let believed = BELIEVED_BYTES.max(size(bytes).saturating_mul(BELIEVED_GROWTH));
        let is_believed = declared.saturating_mul(footer::slot_bytes(stored)) <= believed
            && (!is_repeated || rows == self.part.len);
        if is_believed || !self.can_walk(bytes) {
            return Ok((declared, None));
        }
        let source = self.source().ask_for([bytes.clone()].into_iter()).wait()?;
        let mut pages = walk(&source, bytes.clone(), first_page, || self.place());
        match pages.fold_ok(0, |_, page| page.end.row)? {
            found if found < rows => Err(self.place().corrupt(TOO_FEW_ROWS)),
            found => Ok((found.min(declared), Some(source.clone()))),
        }
    }
}
