//! Which rows a read wants.

use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use itertools::Itertools;
use parquet::arrow::arrow_reader::RowSelection;
use smallvec::SmallVec;

use super::Read;
use super::boundaries::Boundaries;
use crate::source::Source;

/// Rising ranges, which are not empty and do not touch.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Rows(SmallVec<Range<usize>, 1>);

impl Rows {
    /// A range that starts no earlier than the last.
    pub fn push(&mut self, range: Range<usize>) {
        match self.0.last_mut() {
            _ if range.is_empty() => {}
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => self.0.push(range),
        }
    }

    pub fn ranges(&self) -> &[Range<usize>] {
        &self.0
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(Range::len).sum()
    }

    pub fn end(&self) -> usize {
        self.0.last().map_or(0, |last| last.end)
    }

    fn overlapping(&self, bounds: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let first = self.0.partition_point(|range| range.end <= bounds.start);
        let ranges = self.0[first..].iter().take_while(move |range| range.start < bounds.end);
        ranges.map(move |range| range.start.max(bounds.start)..range.end.min(bounds.end))
    }

    pub fn any_within(&self, bounds: Range<usize>) -> bool {
        self.overlapping(bounds).next().is_some()
    }

    pub fn clipped(&self, bounds: Range<usize>) -> Self {
        self.overlapping(bounds).collect()
    }

    /// Those within `bounds`, counted from its start.
    pub fn within(&self, bounds: Range<usize>) -> Self {
        let start = bounds.start;
        self.overlapping(bounds).map(|range| range.start - start..range.end - start).collect()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        other.0.iter().flat_map(|bounds| self.overlapping(bounds.clone())).collect()
    }

    pub fn union(&self, other: &Self) -> Self {
        self.0.iter().merge_by(&other.0, |own, other| own.start <= other.start).cloned().collect()
    }

    /// Some of these rows, by their ranks among them.
    pub fn by_rank(&self, ranks: &Self) -> Self {
        let mut before = 0;
        let ranges = self.0.iter().flat_map(|range| {
            let (first, start) = (before, range.start);
            before += range.len();
            let taken = ranks.overlapping(first..before);
            taken.map(move |ranks| ranks.start - first + start..ranks.end - first + start)
        });
        ranges.collect()
    }

    pub fn to_mask(&self, rows: usize) -> BooleanBuffer {
        let mut mask = BooleanBufferBuilder::new(rows);
        for range in &self.0 {
            mask.advance(range.start - mask.len());
            mask.append_n(range.len(), true);
        }
        mask.advance(rows - mask.len());
        mask.finish()
    }
}

impl FromIterator<Range<usize>> for Rows {
    fn from_iter<I: IntoIterator<Item = Range<usize>>>(ranges: I) -> Self {
        let mut rows = Self::default();
        ranges.into_iter().for_each(|range| rows.push(range));
        rows
    }
}

impl From<&RowSelection> for Rows {
    fn from(selection: &RowSelection) -> Self {
        let mut end = 0usize;
        let ranges = selection.iter().filter_map(|run| {
            let start = end;
            end = end.saturating_add(run.row_count);
            (!run.skip).then_some(start..end)
        });
        ranges.collect()
    }
}

/// A row group of which some rows are wanted.
#[derive(Clone)]
pub(crate) struct Part {
    /// Its index in the read's sequence.
    pub(super) row_group: usize,
    /// All its rows.
    pub(super) len: usize,
    pub(super) rows: Rows,
    /// If the row group is cut into several passes.
    pub(super) split: Option<Split>,
    /// Has its wanted chunks, if they were remote and those passes share them.
    pub(super) fetched: Option<Arc<Source>>,
}

#[derive(Clone)]
pub(super) struct Split {
    /// Of each leaf of each column.
    pub boundaries: Arc<[Vec<Boundaries>]>,
    /// About how much of the row group's output this part has.
    pub share: f64,
}

impl Part {
    /// Unless there are no rows.
    pub fn new(row_group: usize, len: usize, rows: Range<usize>) -> Option<Self> {
        (!rows.is_empty()).then(|| Self {
            row_group,
            len,
            rows: Rows::from_iter([rows]),
            split: None,
            fetched: None,
        })
    }

    pub(super) fn is_whole(&self) -> bool {
        matches!(self.rows.ranges(), [only] if only.len() == self.len)
    }

    /// The same with other rows, unless there are none.
    pub(super) fn with_rows(&self, rows: Rows) -> Option<Self> {
        let (split, fetched) = (self.split.clone(), self.fetched.clone());
        (rows.end() > 0).then_some(Self { rows, split, fetched, ..*self })
    }

    /// Where its pages are.
    pub(super) fn source<'a>(&'a self, read: &'a Read) -> &'a Arc<Source> {
        self.fetched.as_ref().unwrap_or_else(|| read.source(self.row_group))
    }
}

pub(super) fn wanted_rows(parts: &[Part]) -> usize {
    parts.iter().map(|part| part.rows.count()).sum()
}

/// Keeps the rows with these ranks among all that the parts want.
pub(super) fn narrow(parts: &[Part], ranks: &Rows) -> Vec<Part> {
    let mut before = 0;
    let narrowed = parts.iter().filter_map(|part| {
        let first = before;
        before += part.rows.count();
        part.with_rows(part.rows.by_rank(&ranks.within(first..before)))
    });
    narrowed.collect()
}

/// The wanted rows for arrow-rs, unless they are all.
pub(super) fn selection(parts: &[Part]) -> Option<RowSelection> {
    if parts.iter().all(Part::is_whole) {
        return None;
    }
    let mut total = 0;
    let ranges = parts.iter().flat_map(|part| {
        let first = total;
        total += part.len;
        part.rows.ranges().iter().map(move |range| first + range.start..first + range.end)
    });
    let ranges = ranges.collect_vec();
    Some(RowSelection::from_consecutive_ranges(ranges.into_iter(), total))
}

/// What is left of an offset and a limit.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub offset: usize,
    pub limit: usize,
}

impl Window {
    pub const ALL: Self = Self { offset: 0, limit: usize::MAX };

    /// Which of the next `rows` rows are in it.
    pub(super) fn advance(&mut self, rows: usize) -> Range<usize> {
        let skipped = self.offset.min(rows);
        let taken = self.limit.min(rows - skipped);
        (self.offset, self.limit) = (self.offset - skipped, self.limit - taken);
        skipped..skipped + taken
    }

    pub(super) fn apply(&mut self, parts: &[Part]) -> Vec<Part> {
        narrow(parts, &Rows::from_iter(Some(self.advance(wanted_rows(parts)))))
    }
}
