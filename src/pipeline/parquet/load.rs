//! Loads a piece: reads it, checks and describes its pages, and starts its upload.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;

use super::Read;
use super::cut::{Piece, Segment};
use crate::describe::footer::encoding_id;
use crate::describe::page_header::{Content, PageHeader, PageKind};
use crate::device::{DevicePtr, Upload};
use crate::pipeline::ranges::Ranges;
use crate::pipeline::total;
use crate::registry::{Encoding, Fault, Outline, Prepared, Shape, ids};
use crate::{Place, Reason, Result};

/// About what describes a page to kernels.
const PAGE_OVERHEAD: usize = 512;

/// Bytes in one of a piece's two uploads.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    inflated: bool,
    offset: usize,
    pub len: usize,
}

/// Which page this is.
#[derive(Clone, Copy)]
pub(super) struct PageId {
    pub leaf: usize,
    pub row_group: usize,
    pub number: usize,
}

impl PageId {
    pub fn place(self, read: &Read) -> Place {
        read.leaf_place(self.leaf, self.row_group).at_page(self.number)
    }
}

pub(super) struct LoadedPage {
    pub id: PageId,
    pub is_dictionary: bool,
    /// From its first row on, what is left of its segment's rows.
    pub stretch: Range<usize>,
    /// Of its levels, or of a dictionary.
    pub entries: usize,
    pub most_values: usize,
    /// Repetition and definition levels that are stored apart from the body.
    pub levels: Option<[Span; 2]>,
    pub body: Span,
    /// The codec whose kernels must still decompress the body.
    pub codec: Option<(&'static str, Outline)>,
    /// The body's size once it is decompressed.
    pub size: usize,
    /// The scratch memory that its encoding takes.
    pub index_bytes: usize,
}

impl LoadedPage {
    pub fn has_levels(&self) -> bool {
        !self.is_dictionary && self.entries > 0
    }
}

/// Something that the footer did not foretell.
pub(super) enum Surprise {
    DecodeOnCpu(Reason),
    DecompressedOnHost(Reason),
}

/// Pages that share their launches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Kind {
    pub encoding: &'static str,
    pub shape: Shape,
    /// They copy views, which the wave's second submission writes.
    pub is_late: bool,
}

/// Consecutive pages of one leaf and kind. The calling thread sets the pace, and so works by these.
#[derive(Clone)]
pub(super) struct Run {
    pub leaf: usize,
    pub kind: Kind,
    /// Among the piece's.
    pub pages: Range<usize>,
    /// In the levels of its data pages.
    pub entries: usize,
}

pub(super) struct Loaded {
    pub pages: Vec<LoadedPage>,
    pub runs: Vec<Run>,
    /// What it takes in a wave.
    pub working_bytes: usize,
    /// Each with its leaf.
    pub surprises: Vec<(usize, Surprise)>,
    /// The bytes as the file has them, and those that the host decompressed.
    pub uploads: [Option<Arc<Upload>>; 2],
}

impl Loaded {
    pub fn address(&self, span: Span) -> DevicePtr {
        let upload = self.uploads[usize::from(span.inflated)].as_ref().expect("spans are uploaded");
        upload.buffer().address().offset(span.offset)
    }
}

impl Piece {
    /// Segments that follow each other in a file.
    fn runs<'a>(&'a self, read: &'a Read) -> impl Iterator<Item = &'a [Segment]> {
        self.0.chunk_by(|segment, next| {
            segment.bytes.end == next.bytes.start
                && Arc::ptr_eq(segment.source(read), next.source(read))
        })
    }

    pub fn ranges(&self, read: &Read) -> Result<Ranges> {
        let ranges =
            Ranges::new(self.runs(read).map(|run| {
                (run[0].source(read), run[0].bytes.start..run[run.len() - 1].bytes.end)
            }));
        if self.0[0].on_host { Ok(ranges) } else { ranges.started(&read.context) }
    }
}

pub(super) fn load(read: &Read, piece: &Piece, mut ranges: Ranges) -> Result<Loaded> {
    let (gpu, on_host, runs) =
        (read.context.gpu(), piece.0[0].on_host, piece.runs(read).collect_vec());
    let place = |run: usize| read.leaf_place(runs[run][0].leaf, runs[run][0].row_group);
    let mut walker = Walker {
        read,
        pages: Vec::new(),
        runs: Vec::new(),
        scratch_bytes: 0,
        surprises: Vec::new(),
        walked: 0,
        inflated: Vec::new(),
        inflated_len: 0,
    };

    let walk = |run, bytes: &[u8]| walker.walk(runs[run], bytes);
    let stored = match on_host {
        true => ranges.inspect(place, walk).map(|_| None)?,
        false => Some(ranges.upload_inspected(&read.context, place, walk)?),
    };
    let uploaded = stored.as_ref().map_or(0, |upload| upload.buffer().len());
    let inflated =
        (!walker.inflated.is_empty()).then(|| gpu.upload(walker.inflated)).transpose()?;
    Ok(Loaded {
        working_bytes: total([walker.scratch_bytes, walker.inflated_len, uploaded].into_iter()),
        runs: walker.runs,
        pages: walker.pages,
        surprises: walker.surprises,
        uploads: [stored, inflated].map(|upload| upload.map(Arc::new)),
    })
}

struct Walker<'a> {
    read: &'a Read,
    pages: Vec<LoadedPage>,
    runs: Vec<Run>,
    scratch_bytes: usize,
    surprises: Vec<(usize, Surprise)>,
    /// Where the current segment starts in the upload of stored bytes.
    walked: usize,
    inflated: Vec<Bytes>,
    inflated_len: usize,
}

/// A page, and the bytes of the segment that holds it.
struct Found<'a> {
    id: PageId,
    header: PageHeader,
    segment: &'a Segment,
    bytes: &'a [u8],
    body: Range<usize>,
}

impl<'a> Walker<'a> {
    fn walk(&mut self, segments: &[Segment], mut bytes: &[u8]) -> Result<()> {
        for segment in segments {
            self.walk_segment(
                segment,
                bytes.split_off(..segment.len()).expect("the segments fill the run"),
            )?;
            self.walked += segment.len();
        }
        Ok(())
    }

    fn walk_segment(&mut self, segment: &Segment, bytes: &[u8]) -> Result<()> {
        let read = self.read;
        let mut id =
            PageId { leaf: segment.leaf, row_group: segment.row_group, number: segment.first_page };
        let (mut at, mut rows) = (0, segment.rows.clone());
        // Kernels count the rows of lists.
        let is_repeated = read.leaves[segment.leaf].nesting.is_repeated();
        let stored = read.chunk(read.leaves[segment.leaf].stored, segment.row_group).column_descr();
        let limits = read.context.backend.limits();
        while at < bytes.len() {
            let header = PageHeader::parse_within(&bytes[at..], (bytes.len() - at) as u64)
                .map_err(|error| id.place(read).corrupt(error))?;
            let page =
                Found { id, header, segment, bytes, body: at + header.len..at + header.page_len() };
            if header.crc.is_some_and(|crc| crc != crc32fast::hash(&bytes[page.body.clone()])) {
                return Err(id.place(read).corrupt("the page's checksum does not match"));
            }
            header
                .check(stored, segment.codec, limits)
                .map_err(|error| error.at(id.place(read)))?;
            let page_rows = if is_repeated { 0 } else { header.entries() };
            if page_rows > rows.len() {
                return Err(id.place(read).corrupt(Fault::TooManyRows));
            }
            if let Some(content) = header.content {
                match self.encoding(segment.leaf, content) {
                    Ok(encoding) => self.describe(&page, content, encoding, rows.clone())?,
                    Err(reason) => {
                        self.surprises.push((segment.leaf, Surprise::DecodeOnCpu(reason)));
                        return Ok(());
                    }
                }
            }
            (at, rows.start, id.number) = (page.body.end, rows.start + page_rows, id.number + 1);
        }
        if !rows.is_empty() && !is_repeated {
            return Err(read.leaf_place(id.leaf, id.row_group).corrupt(super::TOO_FEW_ROWS));
        }
        Ok(())
    }

    fn encoding(
        &self,
        leaf: usize,
        content: Content,
    ) -> Result<(&'static str, &'a dyn Encoding), Reason> {
        let leaf = &self.read.leaves[leaf];
        let is_stored = leaf.nesting.highest_levels().map(|highest| highest > 0);
        let unknown = || Reason::Encoding(format!("number {}", content.encoding));
        let id = match (content.kind, encoding_id(content.encoding).ok_or_else(unknown)?) {
            (PageKind::V1 { has_rle_levels }, _)
                if (0..2).any(|kind| is_stored[kind] && !has_rle_levels[kind]) =>
            {
                return Err(Reason::LevelEncoding);
            }
            (PageKind::Dictionary, ids::PLAIN | ids::DICTIONARY) => ids::PLAIN,
            (PageKind::Dictionary, other) => return Err(Reason::Encoding(other.to_owned())),
            (_, id) => id,
        };
        leaf.encoding(self.read.context.backend.registry(), id)
    }

    fn describe(
        &mut self,
        page: &Found,
        content: Content,
        (encoding, decoder): (&'static str, &dyn Encoding),
        stretch: Range<usize>,
    ) -> Result<()> {
        let (leaf, is_dictionary) =
            (&self.read.leaves[page.id.leaf], content.kind == PageKind::Dictionary);
        if is_dictionary && !leaf.has_values() {
            return Ok(());
        }
        let (level_bytes, codec) = page.header.compression(page.segment.codec);
        let body = page.body.start + level_bytes..page.body.end;
        let size = page.header.decompressed_size - level_bytes;
        let (mut levels, mut most_values) = (None, content.count);
        if let PageKind::V2 { nulls, definition_bytes, .. } = content.kind {
            let between = body.start - definition_bytes;
            levels = Some(
                [page.body.start..between, between..body.start].map(|range| self.keep(page, range)),
            );
            most_values -= nulls;
        }
        let (body, codec) = match codec {
            None => (self.keep(page, body), None),
            // Writers need not store a compressed stream for nothing.
            Some(_) if size == 0 => (self.keep(page, body.end..body.end), None),
            Some(codec) => self.decompress(page, codec, body, size)?,
        };
        let size = if codec.is_some() { size } else { body.len };

        let (id, entries) = (page.id, content.count);
        let layout = leaf.layout_for(decoder);
        let index_bytes = decoder.index_bytes(&layout, entries, size);
        let for_codec = codec.as_ref().map_or(0, |(_, outline)| size + outline.scratch_bytes);
        // The latter is for checkpoints and tiles.
        let for_output = if is_dictionary { layout.output_bytes(entries) } else { entries / 8 };
        self.scratch_bytes = total(
            [self.scratch_bytes, PAGE_OVERHEAD, for_codec, index_bytes, for_output].into_iter(),
        );

        let kind = Kind { encoding, shape: layout.shape(), is_late: leaf.shares_views(decoder) };
        if self.runs.last().is_none_or(|run| (run.leaf, run.kind) != (id.leaf, kind)) {
            let pages = self.pages.len()..self.pages.len();
            self.runs.push(Run { leaf: id.leaf, kind, pages, entries: 0 });
        }
        let run = self.runs.last_mut().expect("the page has one");
        run.pages.end += 1;
        run.entries += if is_dictionary { 0 } else { entries };
        self.pages.push(LoadedPage {
            id,
            is_dictionary,
            stretch,
            entries,
            index_bytes,
            most_values,
            levels,
            body,
            codec,
            size,
        });
        Ok(())
    }

    /// Returns the body, with its codec if that is left to kernels.
    fn decompress(
        &mut self,
        page: &Found,
        id: &'static str,
        body: Range<usize>,
        size: usize,
    ) -> Result<(Span, Option<(&'static str, Outline)>)> {
        let (read, input) = (self.read, &page.bytes[body.clone()]);
        let backend = &read.context.backend;
        let codec = backend.registry().codec(id).expect("the plan found the codec");
        Ok(match codec.prepare(id, input, size, backend.limits(), || page.id.place(read))? {
            Prepared::Verbatim => (self.keep(page, body.end - size..body.end), None),
            Prepared::ForKernels(outline) => (self.keep(page, body), Some((id, outline))),
            Prepared::Decompressed(bytes, reason) => {
                self.surprises.push((page.id.leaf, Surprise::DecompressedOnHost(reason)));
                (self.inflate(bytes.into()), None)
            }
        })
    }

    /// Where a range of the segment will be on the device.
    fn keep(&mut self, page: &Found, range: Range<usize>) -> Span {
        if page.segment.on_host {
            return self.inflate(Bytes::copy_from_slice(&page.bytes[range]));
        }
        Span { inflated: false, offset: self.walked + range.start, len: range.len() }
    }

    fn inflate(&mut self, bytes: Bytes) -> Span {
        let span = Span { inflated: true, offset: self.inflated_len, len: bytes.len() };
        self.inflated_len += bytes.len();
        self.inflated.push(bytes);
        span
    }
}
