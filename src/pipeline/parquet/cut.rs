//! Cuts column chunks into pieces of whole pages, each a job for one thread.
//!
//! Small chunks share a piece. A large one is cut by reading its page headers ahead of its data,
//! so that all threads can load it at once.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::coverage::Segments;
use super::indexes::Chunk;
use super::plan::working_bytes;
use super::walk::{Walked, walk};
use super::{Read, order};
use crate::Result;
use crate::describe::footer;
use crate::device::SLOT_BYTES;
use crate::pipeline::context::SMALLEST_PIECE;
use crate::pipeline::total;
use crate::source::{Source, size};

/// To read more headers takes the calling thread longer than another takes to load a whole slot.
const MANY_PAGES: usize = 64;
/// Enough to keep many connections busy.
const FETCHED_AHEAD: usize = 128 << 20;
/// Each is a request of its own, whereas those of a piece share theirs.
const MOST_FETCHED: usize = 32;

/// Consecutive pages of one column chunk.
#[derive(Clone)]
pub(super) struct Segment {
    pub leaf: usize,
    pub row_group: usize,
    pub codec: Option<&'static str>,
    pub bytes: Range<u64>,
    /// Its rows in the column's output. Within lists headers do not tell those, so a segment that was
    /// cut keeps the rows of the whole.
    pub rows: Range<usize>,
    pub first_page: usize,
    /// The host decompresses it, so its stored bytes are not uploaded.
    pub on_host: bool,
    pub decompressed: usize,
    /// Has its bytes, if they were remote and have arrived.
    pub fetched: Option<Arc<Source>>,
}

impl Segment {
    pub fn new(
        chunk: &Chunk,
        leaf: usize,
        bytes: Range<u64>,
        first_page: usize,
        rows: Range<usize>,
    ) -> Self {
        let (metadata, registry) = (chunk.metadata(), chunk.read.context.backend.registry());
        let codec = footer::codec_id(metadata);
        let share = size(&bytes) as f64 / metadata.compressed_size().max(1) as f64;
        Self {
            leaf,
            row_group: chunk.part.row_group,
            codec,
            bytes,
            rows,
            first_page,
            on_host: codec.is_some_and(|codec| !registry.has_kernels_for(codec)),
            decompressed: (footer::decompressed_size(metadata) as f64 * share) as usize,
            fetched: chunk.part.fetched.clone(),
        }
    }

    pub fn source<'a>(&'a self, read: &'a Read) -> &'a Arc<Source> {
        self.fetched.as_ref().unwrap_or_else(|| read.source(self.row_group))
    }

    pub fn len(&self) -> usize {
        size(&self.bytes)
    }

    fn upload_bytes(&self) -> usize {
        if self.on_host { self.decompressed.max(self.len()) } else { self.len() }
    }

    fn working_bytes(&self) -> usize {
        working_bytes(self.len(), self.decompressed)
    }
}

/// Segments that are all decompressed on the host, or none.
pub(super) struct Piece(pub Vec<Segment>);

impl Piece {
    pub fn upload_bytes(&self) -> usize {
        total(self.0.iter().map(Segment::upload_bytes))
    }

    pub fn working_bytes(&self) -> usize {
        total(self.0.iter().map(Segment::working_bytes))
    }
}

pub(super) struct Cutter {
    uncut: Box<dyn Iterator<Item = Segment> + Send>,
    /// Taken from those ahead of their turn. Unless all are cut, there is one.
    ahead: VecDeque<Segment>,
    /// What is left of a segment that was cut.
    rest: Option<Segment>,
    /// A segment that did not fit in the last piece.
    held: Option<Segment>,
    piece_bytes: usize,
    /// Bounds pieces that compress very well.
    most_working: usize,
}

impl Cutter {
    pub fn new(read: &Read, leaves: Vec<Segments>, parts: usize) -> Self {
        let piece_bytes =
            read.context.piece_bytes(total(leaves.iter().map(|own| own.decompressed)));
        let mut uncut = Box::new(order::for_loading(read, leaves, parts));
        let ahead = uncut.next().into_iter().collect();
        Self { uncut, ahead, rest: None, held: None, piece_bytes, most_working: 0 }
    }

    pub fn is_done(&self) -> bool {
        self.ahead.is_empty() && self.rest.is_none() && self.held.is_none()
    }

    pub fn next_piece(&mut self, read: &Read, wave_share: usize) -> Result<Option<Piece>> {
        self.most_working = (wave_share / 2).max(SMALLEST_PIECE);
        let Some(first) = self.next_segment(read)? else { return Ok(None) };
        let (mut bytes, on_host) = (first.upload_bytes(), first.on_host);
        let mut working = first.working_bytes();
        let mut segments = vec![first];
        while bytes < self.piece_bytes
            && let Some(segment) = self.next_segment(read)?
        {
            bytes = bytes.saturating_add(segment.upload_bytes());
            working = working.saturating_add(segment.working_bytes());
            if !self.fits(read, bytes, working) || segment.on_host != on_host {
                self.held = Some(segment);
                break;
            }
            segments.push(segment);
        }
        Ok(Some(Piece(segments)))
    }

    fn fits(&self, read: &Read, bytes: usize, working_bytes: usize) -> bool {
        bytes <= read.context.largest_whole(self.piece_bytes) && working_bytes <= self.most_working
    }

    fn next_segment(&mut self, read: &Read) -> Result<Option<Segment>> {
        if self.held.is_some() {
            return Ok(self.held.take());
        }
        let Some(mut whole) = self.rest.take().or_else(|| self.ahead.pop_front()) else {
            return Ok(None);
        };
        self.look_ahead(1);
        // Cutting would wait for its bytes.
        let is_remote = whole.source(read).is_remote();
        if self.fits(read, if is_remote { 0 } else { whole.upload_bytes() }, whole.working_bytes())
        {
            return Ok(Some(whole));
        }
        if is_remote {
            self.fetch(read, &mut whole)?;
        }
        let (head, rest) = self.split(read, whole)?;
        self.rest = rest;
        Ok(Some(head))
    }

    fn look_ahead(&mut self, segments: usize) {
        let missing = segments.saturating_sub(self.ahead.len());
        self.ahead.extend(self.uncut.by_ref().take(missing));
    }

    /// Waits for a remote segment, since each of its headers would be a request, and for the next few.
    fn fetch(&mut self, read: &Read, first: &mut Segment) -> Result<()> {
        self.look_ahead(MOST_FETCHED);
        let mut bytes = first.len();
        let next = self.ahead.iter_mut().take_while(|segment| {
            bytes = bytes.saturating_add(segment.len());
            bytes <= FETCHED_AHEAD
        });
        let ask =
            |segment: &Segment| segment.source(read).ask_for([segment.bytes.clone()].into_iter());
        let coming = [first].into_iter().chain(next).map(|segment| (ask(segment), segment));
        for (coming, segment) in coming.collect_vec() {
            segment.fetched = Some(coming.wait()?);
        }
        Ok(())
    }

    /// Takes at least one page off the front, and as many as fit in a piece.
    fn split(&self, read: &Read, mut rest: Segment) -> Result<(Segment, Option<Segment>)> {
        let mut head = Segment {
            bytes: rest.bytes.start..rest.bytes.start,
            rows: rest.rows.start..rest.rows.start,
            decompressed: 0,
            ..rest.clone()
        };
        let is_repeated = read.leaves[rest.leaf].nesting.is_repeated();
        let whole = rest.clone();
        let place = || read.leaf_place(whole.leaf, whole.row_group);
        let mut pages = walk(whole.source(read), whole.bytes.clone(), whole.first_page, place);
        while head.upload_bytes() < self.piece_bytes
            && let Some(Walked { end, header, .. }) = pages.next().transpose()?
        {
            let has_many_pages = rest.first_page - head.first_page == MANY_PAGES;
            if has_many_pages
                && whole.upload_bytes() <= SLOT_BYTES
                && whole.working_bytes() <= self.most_working
            {
                return Ok((whole.clone(), None));
            }
            let (len, decompressed) =
                (head.len() + header.page_len(), head.decompressed + header.decompressed_size);
            if head.len() > 0 && !self.fits(read, len, working_bytes(len, decompressed)) {
                break;
            }
            (rest.bytes.start, rest.first_page) = (end.offset, end.page);
            // Loading refuses a page with more rows than are left.
            rest.rows.start += if is_repeated { 0 } else { header.entries().min(rest.rows.len()) };
            rest.decompressed = rest.decompressed.saturating_sub(header.decompressed_size);
            (head.bytes.end, head.rows.end) = (rest.bytes.start, rest.rows.start);
            head.decompressed += header.decompressed_size;
        }
        if rest.bytes.is_empty() || is_repeated {
            head.rows.end = rest.rows.end;
        }
        Ok((head, Some(rest).filter(|rest| !rest.bytes.is_empty())))
    }
}
