//! The pages of a column that hold the wanted rows.
//!
//! Those are decoded whole, one after another, and the wanted rows are then taken from them. Each leaf
//! is cut where its own pages start.

use std::ops::Range;

use itertools::{Itertools, izip};
use smallvec::SmallVec;

use super::Read;
use super::boundaries::{Boundaries, Search};
use super::cut::Segment;
use super::indexes::Chunk;
use super::rows::{Part, Rows};
use crate::Result;

/// Those of one leaf, with their sizes in all.
#[derive(Default)]
pub(super) struct Segments {
    /// In order, each with its part's index.
    pub list: SmallVec<(usize, Segment), 1>,
    pub stored: usize,
    pub decompressed: usize,
}

/// What the pages of one leaf hold.
#[derive(Clone, Default)]
pub(super) struct Covered {
    pub rows: usize,
    /// Among those.
    pub wanted: Rows,
    /// The most in their levels.
    pub entries: usize,
}

pub(super) struct Coverage {
    pub leaves: SmallVec<Covered, 1>,
    /// Whether the leaves' pages hold different rows.
    pub is_staggered: bool,
    pub segments: SmallVec<Segments, 1>,
}

/// Of each column. Those of the CPU have none.
pub(super) fn cover(read: &Read, parts: &[Part]) -> Result<Vec<Coverage>> {
    let is_slow = read.has_many_chunks(parts) || !parts.iter().all(Part::is_whole);
    read.context.map(read.columns.iter().enumerate().collect(), is_slow, |(number, column)| {
        let leaves = smallvec::from_elem(Covered::default(), column.leaves.len());
        let empty =
            |_| Segments { list: SmallVec::with_capacity(parts.len()), ..Default::default() };
        let segments = column.leaves.clone().map(empty).collect();
        let mut coverage = Coverage { leaves, segments, is_staggered: false };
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
            for (position, chunk) in chunks.enumerate() {
                self.push(index, position, &chunk, chunk.range()?, 0, 0..part.len)?;
            }
            return Ok(());
        }
        let found;
        let leaves = match &part.split {
            Some(split) => &split.boundaries[number],
            None => {
                found = Boundaries::find(read, column, part, Search::Quick)?;
                &found
            }
        };
        let mut held = vec![Rows::default(); leaves.len()];
        for (position, chunk, boundaries) in izip!(0.., chunks, leaves) {
            let dictionary = chunk.range()?.start..boundaries.0[0].offset;
            if !dictionary.is_empty() {
                self.push(index, position, &chunk, dictionary, 0, 0..0)?;
            }
            let kept: Rows =
                part.rows.ranges().iter().map(|rows| boundaries.around(rows)).collect();
            for between in kept.ranges() {
                let (start, end) = (boundaries.0[between.start], boundaries.0[between.end]);
                let bytes = start.offset..end.offset;
                self.push(index, position, &chunk, bytes, start.page, start.row..end.row)?;
                held[position].push(start.row..end.row);
            }
        }
        self.is_staggered |= !held.iter().all_equal();
        Ok(())
    }

    /// Adds the pages with these of a part's rows, for the leaf at this position in the column.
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
        let (covered, leaf) = (&mut self.leaves[position], chunk.column.leaves.start + position);
        let first = covered.rows;
        covered.rows += rows.len();
        covered.entries = covered.entries.saturating_add(entries);
        for wanted in chunk.part.rows.within(rows).ranges() {
            covered.wanted.push(first + wanted.start..first + wanted.end);
        }
        let mut segment = Segment::new(chunk, leaf, bytes, first_page, first..covered.rows);
        segment.fetched = fetched.or(segment.fetched);
        let Segments { list, stored, decompressed } = &mut self.segments[position];
        *stored = stored.saturating_add(segment.len());
        *decompressed = decompressed.saturating_add(segment.decompressed);
        list.push((part, segment));
        Ok(())
    }
}
