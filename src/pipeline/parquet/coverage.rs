//! The pages of a column that hold the wanted rows.
//!
//! Those are decoded whole, one after another, and the wanted rows are then taken from them. The leaves
//! of one column must cover the same rows, so they are cut only where all of them start a page.

use std::ops::Range;

use itertools::Itertools;
use smallvec::SmallVec;

use super::Read;
use super::cut::Segment;
use super::indexes::{Boundary, Chunk};
use super::plan::Column;
use super::rows::{Part, Rows};
use crate::Result;

#[derive(Default)]
pub(super) struct Coverage {
    /// In the pages.
    pub rows: usize,
    /// Among those.
    pub wanted: Rows,
    /// Each with its part's index. A chunk's come together, and in order.
    pub segments: SmallVec<[(usize, Segment); 1]>,
}

/// Of each column. Those of the CPU have none.
pub(super) fn cover(read: &Read, parts: &[Part]) -> Result<Vec<Coverage>> {
    let has_reads = !parts.iter().all(Part::is_whole);
    read.context.map(read.columns.iter().collect(), has_reads, |column: &Column| {
        let mut coverage = Coverage::default();
        for (index, part) in parts.iter().enumerate().filter(|_| column.is_on_gpu()) {
            coverage.add(read, column, index, part)?;
        }
        Ok(coverage)
    })
}

fn find(boundaries: &[Boundary], row: usize) -> Option<Boundary> {
    boundaries.binary_search_by_key(&row, |boundary| boundary.row).ok().map(|at| boundaries[at])
}

impl Coverage {
    fn add(&mut self, read: &Read, column: &Column, index: usize, part: &Part) -> Result<()> {
        let chunks = column.stored.iter().map(|&leaf| Chunk { read, column, leaf, part });
        if part.is_whole() {
            let rows = self.rows..self.rows + part.len;
            for (chunk, leaf) in chunks.zip(column.leaves.clone()) {
                self.segments
                    .push((index, Segment::new(&chunk, leaf, chunk.range()?, 0, rows.clone())));
            }
            self.rows = rows.end;
            self.wanted.push(rows);
            return Ok(());
        }
        let all: Vec<Vec<Boundary>> =
            chunks.clone().map(|chunk| chunk.boundaries()).try_collect()?;
        let shared = all[0].iter().map(|boundary| boundary.row);
        let shared =
            shared.filter(|&row| all.iter().all(|own| find(own, row).is_some())).collect_vec();
        let around = |rows: &Range<usize>| {
            let last_before = shared.partition_point(|&row| row <= rows.start) - 1;
            shared[last_before]..shared[shared.partition_point(|&row| row < rows.end)]
        };
        let kept: Rows = part.rows.ranges().iter().map(around).collect();

        for ((chunk, leaf), boundaries) in chunks.zip(column.leaves.clone()).zip(&all) {
            let mut first_row = self.rows;
            let mut add = |bytes: Range<u64>, first_page, rows: usize| {
                let rows = first_row..first_row + rows;
                first_row = rows.end;
                self.segments.push((index, Segment::new(&chunk, leaf, bytes, first_page, rows)));
            };
            let dictionary = chunk.range()?.start..boundaries[0].offset;
            if !dictionary.is_empty() {
                add(dictionary, 0, 0);
            }
            for rows in kept.ranges() {
                let [start, end] =
                    [rows.start, rows.end].map(|row| find(boundaries, row).expect("all share it"));
                add(start.offset..end.offset, start.page, rows.len());
            }
        }
        for rows in kept.ranges() {
            for wanted in part.rows.within(rows.clone()).ranges() {
                self.wanted.push(self.rows + wanted.start..self.rows + wanted.end);
            }
            self.rows += rows.len();
        }
        Ok(())
    }
}
