//! Page headers. Field numbers are those of parquet.thrift.

use parquet::schema::types::ColumnDescriptor;

use super::compression::{IMPOSSIBLE_SIZE, can_expand};
use super::footer::most_plain_values;
pub(crate) use super::thrift::HeaderError;
use super::thrift::{Reader, kind};
use crate::registry::Fault;
use crate::{Limits, Place};

type Result<T> = std::result::Result<T, HeaderError>;

const PLAIN: i32 = 0;
const RLE: i32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PageHeader {
    /// The header's own size.
    pub len: usize,
    pub stored_size: usize,
    pub decompressed_size: usize,
    pub crc: Option<u32>,
    /// Absent for an index page, which readers skip.
    pub content: Option<Content>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Content {
    pub kind: PageKind,
    /// Entries of a dictionary, or values of a data page, nulls included.
    pub count: usize,
    pub encoding: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PageKind {
    Dictionary,
    /// The levels are compressed with the values.
    V1 {
        /// For the repetition levels, and for the definition levels.
        has_rle_levels: [bool; 2],
    },
    /// The levels come first, and are never compressed.
    V2 {
        nulls: usize,
        repetition_bytes: usize,
        definition_bytes: usize,
        is_compressed: bool,
    },
}

/// The integer and boolean fields of a struct, by id.
#[derive(Clone, Copy, Default)]
struct Scalars([Option<i32>; 8]);

impl Scalars {
    fn read_field(&mut self, reader: &mut Reader, id: i32, kind: u8) -> Result<()> {
        match (self.0.get_mut(id as usize), kind) {
            (Some(field), kind::I32) => *field = Some(reader.i32()?),
            (Some(field), kind::TRUE | kind::FALSE) => *field = Some((kind == kind::TRUE).into()),
            _ => reader.skip_field(kind)?,
        }
        Ok(())
    }

    fn required(&self, id: usize) -> Result<i32> {
        self.0[id].ok_or(HeaderError::Invalid("lacks a required field"))
    }

    fn size(&self, id: usize) -> Result<usize> {
        usize::try_from(self.required(id)?).map_err(|_| HeaderError::Invalid("has a negative size"))
    }
}

impl PageHeader {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader { rest: bytes };
        let [mut page, mut v1, mut dictionary, mut v2] = [Scalars::default(); 4];
        reader.fields(|reader, id, kind| {
            let inner = match (id, kind) {
                (5, kind::STRUCT) => &mut v1,
                (7, kind::STRUCT) => &mut dictionary,
                (8, kind::STRUCT) => &mut v2,
                _ => return page.read_field(reader, id, kind),
            };
            reader.fields(|reader, id, kind| inner.read_field(reader, id, kind))
        })?;
        let (decompressed_size, stored_size) = (page.size(2)?, page.size(3)?);
        let content = |kind, fields: Scalars, encoding| {
            Ok(Some(Content { kind, count: fields.size(1)?, encoding: fields.required(encoding)? }))
        };
        let content = match page.required(1)? {
            0 => content(
                PageKind::V1 { has_rle_levels: [v1.required(4)? == RLE, v1.required(3)? == RLE] },
                v1,
                2,
            )?,
            1 => None,
            2 => content(PageKind::Dictionary, dictionary, 2)?,
            3 => {
                let (nulls, definition_bytes, repetition_bytes) =
                    (v2.size(2)?, v2.size(5)?, v2.size(6)?);
                if definition_bytes + repetition_bytes > stored_size.min(decompressed_size) {
                    return Err(HeaderError::Invalid("has levels that are longer than the page"));
                }
                if nulls > v2.size(1)? {
                    return Err(HeaderError::Invalid("has more nulls than values"));
                }
                let is_compressed = v2.0[7] != Some(0);
                content(
                    PageKind::V2 { nulls, repetition_bytes, definition_bytes, is_compressed },
                    v2,
                    4,
                )?
            }
            _ => return Err(HeaderError::Invalid("has an unknown page type")),
        };
        let (len, crc) = (bytes.len() - reader.rest.len(), page.0[4].map(|crc| crc as u32));
        Ok(Self { len, stored_size, decompressed_size, crc, content })
    }

    /// Parses a header that has `available` bytes left of its chunk for itself and its page.
    pub fn parse_within(bytes: &[u8], available: u64) -> Result<Self> {
        let header = Self::parse(bytes)?;
        if header.page_len() as u64 > available {
            return Err(HeaderError::Invalid("has a size that reaches past its column chunk"));
        }
        Ok(header)
    }

    /// The bytes at the body's start that are never compressed, and the codec of the rest.
    pub fn compression<'c>(&self, codec: Option<&'c str>) -> (usize, Option<&'c str>) {
        match self.content.map(|content| content.kind) {
            Some(PageKind::V2 { repetition_bytes, definition_bytes, is_compressed, .. }) => {
                (repetition_bytes + definition_bytes, codec.filter(|_| is_compressed))
            }
            _ => (0, codec),
        }
    }

    /// Refuses sizes and counts that the page cannot have, or may not. The error names no place.
    pub fn check(
        &self,
        column: &ColumnDescriptor,
        codec: Option<&str>,
        limits: Limits,
    ) -> crate::Result<()> {
        let size = match self.compression(codec).1 {
            None => self.stored_size,
            Some(codec) if can_expand(codec, self.stored_size, self.decompressed_size) => {
                self.decompressed_size
            }
            Some(_) => return Err(Place::default().corrupt(IMPOSSIBLE_SIZE)),
        };
        let is_all_plain = |content: &Content| {
            content.kind == PageKind::Dictionary
                || (content.encoding == PLAIN && column.max_def_level() == 0)
        };
        if self
            .content
            .filter(is_all_plain)
            .is_some_and(|content| content.count > most_plain_values(column, size))
        {
            return Err(Place::default().corrupt(Fault::TooFewValues));
        }
        limits.check_page(size).map(drop)
    }

    /// From this header to the next.
    pub fn page_len(&self) -> usize {
        self.len + self.stored_size
    }

    /// The entries of its levels, which without lists are its rows.
    pub fn entries(&self) -> usize {
        self.content
            .filter(|content| content.kind != PageKind::Dictionary)
            .map_or(0, |content| content.count)
    }
}

/// What a data page's header says of its values.
#[derive(Default)]
pub(crate) struct PageStatistics {
    pub nulls: Option<i32>,
    pub least: Option<Vec<u8>>,
    pub greatest: Option<Vec<u8>>,
}

impl PageStatistics {
    pub fn parse(header: &[u8]) -> Result<Self> {
        let mut found = Self::default();
        let mut read = |reader: &mut Reader, id, kind| match (id, kind) {
            (3, kind::I64) => reader.i32().map(|nulls| found.nulls = Some(nulls)),
            (5, kind::BINARY) => reader.binary().map(|value| found.greatest = Some(value)),
            (6, kind::BINARY) => reader.binary().map(|value| found.least = Some(value)),
            _ => reader.skip_field(kind),
        };
        // In both versions, they have the same number in the data page's header as that has in this one.
        Reader { rest: header }.fields(|reader, outer, kind| match (outer, kind) {
            (5 | 8, kind::STRUCT) => reader.fields(|reader, id, kind| match kind {
                kind::STRUCT if id == outer => reader.fields(&mut read),
                _ => reader.skip_field(kind),
            }),
            _ => reader.skip_field(kind),
        })?;
        Ok(found)
    }
}
