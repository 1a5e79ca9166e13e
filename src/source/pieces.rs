//! Some ranges of a file, in memory.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

/// By their start. None overlaps another.
#[derive(Clone, Default)]
pub(crate) struct Pieces(BTreeMap<u64, Bytes>);

impl Pieces {
    /// Keeps what is not there yet.
    pub fn insert(&mut self, start: u64, bytes: Bytes) {
        for gap in self.missing(start..start + bytes.len() as u64) {
            self.0.insert(
                gap.start,
                bytes.slice((gap.start - start) as usize..(gap.end - start) as usize),
            );
        }
    }

    /// The parts of `range` that are there, with their starts.
    fn within(&self, range: Range<u64>) -> impl Iterator<Item = (u64, Bytes)> {
        let first =
            self.0.range(..=range.start).next_back().map_or(range.start, |(&start, _)| start);
        self.0.range(first..range.end.max(first)).filter_map(move |(&start, bytes)| {
            let (from, to) = (range.start.max(start), range.end.min(start + bytes.len() as u64));
            (from < to).then(|| (from, bytes.slice((from - start) as usize..(to - start) as usize)))
        })
    }

    pub fn missing(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let (mut at, mut gaps) = (range.start, Vec::new());
        for (start, bytes) in self.within(range.clone()) {
            gaps.push(std::mem::replace(&mut at, start + bytes.len() as u64)..start);
        }
        gaps.push(at..range.end);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }

    /// Copies only if the range spans several pieces.
    pub fn read(&self, range: Range<u64>) -> Option<Bytes> {
        let mut parts: Vec<Bytes> = self.within(range.clone()).map(|(_, bytes)| bytes).collect();
        self.missing(range)
            .is_empty()
            .then(|| if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() })
    }

    /// Drops the pieces that none of `wanted` touches.
    pub fn keep_overlapping<'a>(&mut self, wanted: impl Iterator<Item = &'a Range<u64>> + Clone) {
        self.0.retain(|&start, bytes| {
            wanted
                .clone()
                .any(|range| range.start < start + bytes.len() as u64 && start < range.end)
        });
    }

    pub fn bytes(&self) -> u64 {
        self.0.values().map(|bytes| bytes.len() as u64).sum()
    }
}
