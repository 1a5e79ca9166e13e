//! Checks each page on its way to arrow-rs, which allocates whatever one declares.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Bytes;
use itertools::Itertools;
use parking_lot::Mutex;
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::ColumnDescPtr;

use crate::describe::footer;
use crate::describe::page_body::{take_deltas, take_levels};
use crate::describe::page_header::{PageHeader, PageKind};
use crate::registry::ids;
use crate::source::Watched;
use crate::{Backend, Place, Result};

/// A larger page of Brotli, whose format bounds nothing, is first decompressed where that may fail.
const LARGEST_BELIEVED: usize = 16 << 20;

pub(super) struct CheckedChunk {
    range: Range<u64>,
    column: ColumnDescPtr,
    codec: Option<&'static str>,
    is_encrypted: bool,
}

impl CheckedChunk {
    pub fn new(range: Range<u64>, metadata: &ColumnChunkMetaData) -> Self {
        let (codec, is_encrypted) = (footer::codec_id(metadata), footer::is_encrypted(metadata));
        Self { range, column: metadata.column_descr_ptr(), codec, is_encrypted }
    }
}

/// arrow-rs streams a header and then asks for its body or, with an offset index, asks for both at once.
pub(super) struct CheckedPages {
    source: Watched,
    backend: Backend,
    /// By their starts, each with the furthest end so far. In a damaged file they may overlap.
    chunks: Vec<(CheckedChunk, u64)>,
    streamed_from: Mutex<BTreeSet<u64>>,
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
        Self { source, backend, chunks, streamed_from: Mutex::default() }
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
        let length_streams = match footer::encoding_id(content.encoding) {
            Some(ids::DELTA_LENGTH_BYTE_ARRAY) => 1,
            Some(ids::DELTA_BYTE_ARRAY) => 2,
            _ => 0,
        };
        // A page's lengths are decoded at once, and one row may have all its entries.
        if length_streams > 0 || column.max_rep_level() > 0 {
            limits.check_available(entries.saturating_mul(footer::slot_bytes(column) + 4))?;
        }
        let is_doubtful =
            chunk.codec == Some(ids::BROTLI) && header.decompressed_size > LARGEST_BELIEVED;
        if length_streams == 0 && !is_doubtful {
            return Ok(());
        }
        let body = decompressed(&self.backend, chunk.codec, header, body)?.unwrap_or_default();
        let mut values = &body[..];
        if let PageKind::V1 { has_rle_levels } = content.kind {
            for (highest, is_rle) in
                [column.max_rep_level(), column.max_def_level()].into_iter().zip(has_rle_levels)
            {
                take_levels(&mut values, highest, is_rle, entries);
            }
        }
        match (0..length_streams)
            .all(|_| take_deltas(&mut values, entries as u64) <= entries as u64)
        {
            true => Ok(()),
            false => Err(Place::default().corrupt("the page has more lengths than values")),
        }
    }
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
