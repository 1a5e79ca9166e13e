//! The pages of a column that hold the wanted rows.
//!
//! Those are decoded whole, one after another, and the wanted rows are then taken from them. The leaves
//! of one column must cover the same rows, so they are cut only where all of them start a page.

use std::ops::Range;

use itertools::{Itertools, izip};
use smallvec::SmallVec;

use super::Read;
use super::boundaries::{Boundaries, Search};
use super::cut::Segment;
use super::indexes::Chunk;
use super::rows::{Part, Rows};
use crate::Result;

/// Each with its part's index. A chunk's come together, and in order.
pub(super) type Segments = SmallVec<(usize, Segment), 1>;

#[derive(Default)]
pub(super) struct Coverage {
    /// In the pages.
    pub rows: usize,
    /// Among those.
    pub wanted: Rows,
    /// The most in the levels of each leaf.
    pub entries: SmallVec<usize, 1>,
    pub segments: Segments,
}

/// Of each column. Those of the CPU have none.
pub(super) fn cover(read: &Read, parts: &[Part]) -> Result<Vec<Coverage>> {
    let is_slow = read.has_many_chunks(parts) || !parts.iter().all(Part::is_whole);
    read.context.map(read.columns.iter().enumerate().collect(), is_slow, |(number, column)| {
        let mut coverage = Coverage {
            entries: smallvec::from_elem(0, column.leaves.len()),
            ..Coverage::default()
        };
        for (index, part) in parts.iter().enumerate().filter(|_| column.is_on_gpu()) {
            coverage.add(read, number, index, part)?;
        }
        Ok(coverage)
    })
}

impl Coverage {
    fn add(&mut self, read: &Read, number: usize, index: usize, part: &Part) -> Result<()> {
        let column = &read.columns[number];
        let chunks = column.stored.iter().map(|&leaf| Chunk { read, column, leaf, part });
        if part.is_whole() {
            let rows = self.rows..self.rows + part.len;
            for (position, chunk) in chunks.enumerate() {
                self.push(index, position, &chunk, chunk.range()?, 0, rows.clone())?;
            }
            self.rows = rows.end;
            self.wanted.push(rows);
            return Ok(());
        }
        let found;
        let boundaries = match &part.split {
            Some(split) => &split.boundaries[number],
            None => {
                found = Boundaries::find(read, column, part, Search::Quick)?;
                &found
            }
        };
        let kept: Rows = part.rows.ranges().iter().map(|rows| boundaries.around(rows)).collect();
        let kept_rows = kept.ranges().iter().map(|between| boundaries.rows(between)).collect_vec();

        for (position, chunk, own) in izip!(0.., chunks, &boundaries.0) {
            let (mut row, dictionary) = (self.rows, chunk.range()?.start..own[0].offset);
            if !dictionary.is_empty() {
                self.push(index, position, &chunk, dictionary, 0, row..row)?;
            }
            for (between, rows) in kept.ranges().iter().zip(&kept_rows) {
                let (start, end) = (own[between.start], own[between.end]);
                let bytes = start.offset..end.offset;
                self.push(index, position, &chunk, bytes, start.page, row..row + rows.len())?;
                row += rows.len();
            }
        }
        for rows in kept_rows {
            for wanted in part.rows.within(rows.clone()).ranges() {
                self.wanted.push(self.rows + wanted.start..self.rows + wanted.end);
            }
            self.rows += rows.len();
        }
        Ok(())
    }

    /// Adds pages of the leaf at this position in the column.
    fn push(
        &mut self,
        part: usize,
        position: usize,
        chunk: &Chunk,
        bytes: Range<u64>,
        first_page: usize,
        rows: Range<usize>,
    ) -> Result<()> {
        let (entries, fetched) = match rows.len() {
            0 => (0, None),
            rows => chunk.entries(&bytes, first_page, rows)?,
        };
        self.entries[position] = self.entries[position].saturating_add(entries);
        let leaf = chunk.column.leaves.start + position;
        let mut segment = Segment::new(chunk, leaf, bytes, first_page, rows);
        segment.fetched = fetched.or(segment.fetched);
        self.segments.push((part, segment));
        Ok(())
    }
}
