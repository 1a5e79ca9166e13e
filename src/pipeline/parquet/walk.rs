//! Steps through a column chunk by its page headers, without reading what lies between.

use std::ops::Range;

use bytes::Bytes;

use crate::describe::page_header::PageHeader;
use crate::source::Source;
use crate::{Place, Result};

/// Where a page starts, or the chunk ends.
#[derive(Clone, Copy)]
pub(super) struct Boundary {
    pub row: usize,
    pub offset: u64,
    pub page: usize,
}

pub(super) struct Walked {
    pub start: Boundary,
    pub end: Boundary,
    pub header: PageHeader,
    /// They start with the header.
    pub bytes: Bytes,
}

/// The pages in a range, up to the first error. Their rows count entries from the first, whose number is `page`.
pub(super) fn walk(
    source: &Source,
    range: Range<u64>,
    page: usize,
    place: impl Fn() -> Place,
) -> impl Iterator<Item = Result<Walked>> {
    let mut next = Some(Boundary { row: 0, offset: range.start, page });
    std::iter::from_fn(move || {
        let at = next.take().filter(|at| at.offset < range.end)?;
        let found = source.page_header(at.offset..range.end, || place().at_page(at.page));
        Some(found.map(|(header, bytes)| {
            let (row, offset) = (at.row + header.entries(), at.offset + header.page_len() as u64);
            let end = *next.insert(Boundary { row, offset, page: at.page + 1 });
            Walked { start: at, end, header, bytes }
        }))
    })
}
