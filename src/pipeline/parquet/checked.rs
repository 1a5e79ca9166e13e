//! Checks each page on its way to arrow-rs, which allocates whatever one declares.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use parking_lot::Mutex;
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::ColumnDescPtr;

use super::expansion::Expansions;
use crate::describe::footer;
use crate::describe::page_body::{take_deltas, take_levels};
use crate::describe::page_header::{Content, PageHeader, PageKind};
use crate::registry::ids;
use crate::source::Watched;
use crate::{Backend, Place, Result};

/// A larger page of Brotli, whose format bounds nothing, is first decompressed where that may fail.
const LARGEST_BELIEVED: usize = 16 << 20;
/// The levels and lengths of most strings take no more.
const LENGTH_BYTES: usize = 2;
const SHORTEST_START: usize = 1024;

#[derive(Clone)]
pub(super) struct CheckedChunk {
    leaf: usize,
    range: Range<u64>,
    column: ColumnDescPtr,
    codec: Option<&'static str>,
    is_encrypted: bool,
}

impl CheckedChunk {
    pub fn new(leaf: usize, range: Range<u64>, metadata: &ColumnChunkMetaData) -> Self {
        let (codec, is_encrypted) = (footer::codec_id(metadata), footer::is_encrypted(metadata));
        Self { leaf, range, column: metadata.column_descr_ptr(), codec, is_encrypted }
    }
}

/// arrow-rs streams a header and then asks for its body or, with an offset index, asks for both at once.
pub(super) struct CheckedPages {
    source: Watched,
    backend: Backend,
    /// By their starts, each with the furthest end so far. In a damaged file they may overlap.
    chunks: Vec<(CheckedChunk, u64)>,
    streamed_from: Mutex<BTreeSet<u64>>,
    pub expansions: Arc<Expansions>,
}

impl CheckedPages {
    pub fn new(source: &Watched, backend: &Backend, chunks: Vec<CheckedChunk>) -> Self {
        let sorted = chunks.into_iter().sorted_by_key(|chunk| chunk.range.start);
        let chunks = sorted
            .scan(0, |reach, chunk| {
                *reach = chunk.range.end.max(*reach);
                Some((chunk, *reach))
            })
            .collect();
        let (source, backend) = (source.clone(), backend.clone());
        Self {
            source,
            backend,
            chunks,
            streamed_from: Mutex::default(),
            expansions: Arc::default(),
        }
    }

    fn check(&self, start: u64, bytes: &Bytes) -> Result<(), ParquetError> {
        let (end, place) = (start + bytes.len() as u64, Place::default);
        let begun =
            &self.chunks[..self.chunks.partition_point(|(chunk, _)| chunk.range.start <= start)];
        let near = begun.iter().rev().take_while(|&&(_, reach)| end <= reach);
        let holding = near.map(|(chunk, _)| chunk).filter(|chunk| end <= chunk.range.end);
        if holding.clone().next().is_none() {
            return Err(self
                .source
                .fail(place().corrupt("a page lies outside its column chunk"))
                .into());
        }
        for chunk in holding.filter(|chunk| !chunk.is_encrypted) {
            let before =
                self.streamed_from.lock().range(chunk.range.start..start).next_back().copied();
            let (head, is_apart) = match before {
                Some(head) => (self.source.get_bytes(head, (start - head) as usize)?, true),
                None if bytes.is_empty() => continue,
                None => (bytes.clone(), false),
            };
            let checked = PageHeader::parse(&head).map_err(|error| place().corrupt(error));
            let checked = checked.and_then(|header| {
                let body = bytes.slice(if is_apart { 0 } else { header.len }..);
                self.check_page(chunk, &PageHeader { stored_size: body.len(), ..header }, body)
            });
            checked.map_err(|error| self.source.fail(error))?;
        }
        Ok(())
    }

    fn check_page(&self, chunk: &CheckedChunk, header: &PageHeader, body: Bytes) -> Result<()> {
        let (limits, column, entries) = (self.backend.limits(), &chunk.column, header.entries());
        header.check(column, chunk.codec, limits)?;
        let Some(content) = header.content else { return Ok(()) };
        let (backend, values) = (self.backend.clone(), OnceCell::new());
        let (chunk, header) = (chunk.clone(), *header);
        let page = Page { backend, chunk, header, content, body, values, lengths: OnceCell::new() };
        let has_lengths = page.length_streams() > 0;
        // A page's lengths are decoded at once, and one row may have all its entries.
        if has_lengths || column.max_rep_level() > 0 {
            limits.check_available(entries.saturating_mul(footer::slot_bytes(column) + 4))?;
        }
        if page.chunk.codec == Some(ids::BROTLI) && header.decompressed_size > LARGEST_BELIEVED {
            page.values()?;
        }
        if has_lengths {
            page.lengths()?;
        }
        let expansion = self.expansions.get(&page.chunk.leaf);
        expansion.map_or(Ok(()), |expansion| expansion.lock().add(page))
    }
}

/// A page as it is stored.
pub(super) struct Page {
    backend: Backend,
    chunk: CheckedChunk,
    header: PageHeader,
    pub content: Content,
    body: Bytes,
    values: OnceCell<Bytes>,
    lengths: OnceCell<Bytes>,
}

impl Page {
    pub fn encoding(&self) -> Option<&'static str> {
        footer::encoding_id(self.content.encoding)
    }

    /// The most that it takes once it is decompressed.
    pub fn size(&self) -> usize {
        self.header.decompressed_size.max(self.body.len())
    }

    /// Decompressed, and without levels.
    pub fn values(&self) -> Result<&Bytes> {
        if let Some(values) = self.values.get() {
            return Ok(values);
        }
        let body = decompressed(&self.backend, self.chunk.codec, &self.header, self.body.clone())?;
        Ok(self.values.get_or_init(|| self.without_levels(&body.unwrap_or_default())))
    }

    /// Nothing, if they are cut short.
    fn without_levels(&self, body: &Bytes) -> Bytes {
        let (column, mut values) = (&self.chunk.column, &body[..]);
        if let PageKind::V1 { has_rle_levels } = self.content.kind {
            for (highest, is_rle) in
                [column.max_rep_level(), column.max_def_level()].into_iter().zip(has_rle_levels)
            {
                if take_levels(&mut values, highest, is_rle, self.content.count).is_none() {
                    return Bytes::new();
                }
            }
        }
        body.slice_ref(values)
    }

    fn length_streams(&self) -> usize {
        match self.encoding() {
            Some(ids::DELTA_LENGTH_BYTE_ARRAY) => 1,
            Some(ids::DELTA_BYTE_ARRAY) => 2,
            _ => 0,
        }
    }

    /// The values, at least to the end of their streams of lengths, which must not outnumber them.
    pub fn lengths(&self) -> Result<&Bytes> {
        if let Some(lengths) = self.lengths.get() {
            return Ok(lengths);
        }
        let (Self { backend, chunk, header, body, .. }, entries) = (self, self.header.entries());
        let bytes_after = |mut values: &[u8]| {
            let fits = |_| take_deltas(&mut values, entries, drop) <= entries;
            (0..self.length_streams()).all(fits).then_some(values.len())
        };
        let usual_len = LENGTH_BYTES * entries + SHORTEST_START;
        let start = (usual_len < self.size() / 4)
            .then(|| decompressed_start(backend, chunk.codec, header, body.clone(), usual_len))
            .map(|start| self.without_levels(&start));
        let lengths = match start.filter(|start| bytes_after(start) > Some(0)) {
            Some(start) => start,
            None if bytes_after(self.values()?).is_some() => self.values()?.clone(),
            None => return Err(Place::default().corrupt("the page has more lengths than values")),
        };
        Ok(self.lengths.get_or_init(|| lengths))
    }
}

/// About `len` bytes from the start of what [`decompressed`] gives, or fewer. The body may be cut short.
pub(super) fn decompressed_start(
    backend: &Backend,
    codec: Option<&str>,
    header: &PageHeader,
    body: Bytes,
    len: usize,
) -> Bytes {
    let (levels, codec) = header.compression(codec);
    let body = body.slice(levels.min(body.len())..);
    let Some(id) = codec else { return body };
    backend.registry().codec(id).map_or_default(|codec| codec.decompress_start(&body, len).into())
}

/// A page's body without the levels of V2, unless its codec is not registered. The error names no place.
pub(super) fn decompressed(
    backend: &Backend,
    codec: Option<&str>,
    header: &PageHeader,
    body: Bytes,
) -> Result<Option<Bytes>> {
    let (levels, codec) = header.compression(codec);
    let body = body.slice(levels.min(body.len())..);
    let Some(id) = codec.filter(|_| header.decompressed_size > levels) else {
        return Ok(Some(body));
    };
    let size = backend.limits().check_page(header.decompressed_size)? - levels;
    let codec = backend.registry().codec(id);
    let bytes =
        codec.map(|codec| codec.on_host(id, &body, size..=size, backend.limits(), Place::default));
    Ok(bytes.transpose()?.map(Bytes::from))
}

impl Length for CheckedPages {
    fn len(&self) -> u64 {
        self.source.len()
    }
}

impl ChunkReader for CheckedPages {
    type T = <Watched as ChunkReader>::T;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.streamed_from.lock().insert(start);
        self.source.get_read(start)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let bytes = self.source.get_bytes(start, length)?;
        self.check(start, &bytes).map(|()| bytes)
    }
}
