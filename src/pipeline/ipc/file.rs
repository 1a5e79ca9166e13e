//! Finds the schema and the messages of an IPC file or stream.

use std::collections::HashMap;
use std::io::Read;
use std::ops::Range;

use arrow_ipc::convert::try_fb_to_schema;
use arrow_ipc::reader::read_footer_length;
use arrow_schema::SchemaRef;
use bytes::Bytes;
use rayon::prelude::*;

use crate::describe::ipc::{Message, check_type};
use crate::describe::types::depth_and_leaves;
use crate::error::without_panic;
use crate::source::{Source, size};
use crate::{Backend, Error, Limits, Place, Result};

const MAGIC: &[u8] = b"ARROW1";
const CONTINUATION: i32 = -1;

pub(crate) struct IpcFile {
    pub schema: SchemaRef,
    /// Dictionary batches and record batches, in the order in which they apply.
    pub(super) messages: Vec<Message>,
    pub custom_metadata: HashMap<String, String>,
}

impl IpcFile {
    pub fn open(source: &Source, backend: &Backend) -> Result<Self> {
        backend.process().check()?;
        let file = match read(source, 0..source.len().min(6))? == MAGIC {
            true => open_file(source, backend),
            false => open_stream(source, backend.limits()),
        };
        file.map_err(|error| error.at(source.place()))
    }

    /// The messages of a stream from `offset` on.
    pub fn continued(
        schema: SchemaRef,
        source: &Source,
        mut offset: u64,
        limits: Limits,
    ) -> Result<Self> {
        let mut messages = Vec::new();
        // The end marker is optional.
        while offset < source.len()
            && let Some(message) = message_at(source, offset, limits)?
        {
            offset = message.body.end;
            messages.push(message);
        }
        Ok(Self { schema, messages, custom_metadata: HashMap::new() })
    }

    /// The rows of each record batch. Planning refuses a message that has none to tell.
    pub fn batch_lengths(&self) -> impl Iterator<Item = usize> {
        self.messages
            .iter()
            .filter(|message| !message.is_dictionary())
            .map(|message| message.batch().map_or(0, |batch| batch.length() as usize))
    }

    /// The file without the record batches before this one.
    pub fn without_first(&self, batches: usize) -> Self {
        let mut numbers = 0..;
        let kept = self
            .messages
            .iter()
            .filter(|message| message.is_dictionary() || numbers.next() >= Some(batches));
        Self {
            schema: self.schema.clone(),
            messages: kept.cloned().collect(),
            custom_metadata: HashMap::new(),
        }
    }
}

fn within(source: &Source, range: Range<u64>) -> Result<Range<u64>> {
    let is_within = range.start <= range.end && range.end <= source.len();
    is_within
        .then_some(range)
        .ok_or_else(|| source.place().corrupt("the Arrow IPC data is cut short"))
}

fn read(source: &Source, range: Range<u64>) -> Result<Bytes> {
    source.read(within(source, range)?).map_err(|error| source.place().io(error))
}

fn read_metadata(source: &Source, range: Range<u64>, limits: Limits) -> Result<Bytes> {
    limits.check_footer(size(&within(source, range.clone())?))?;
    read(source, range)
}

/// The message at `offset`, unless the stream ends there. Old writers leave the marker out.
fn message_at(source: &Source, mut offset: u64, limits: Limits) -> Result<Option<Message>> {
    let mut word = || {
        offset += 4;
        read(source, offset - 4..offset).map(|bytes| bytemuck::pod_read_unaligned::<i32>(&bytes))
    };
    let len = match word()? {
        CONTINUATION => word()?,
        len => len,
    };
    if len == 0 {
        return Ok(None);
    }
    let body_start = offset + u64::from(len as u32);
    let message = Message::parse(
        read_metadata(source, offset..body_start, limits)?,
        body_start,
        source.len(),
    );
    message.map(Some).map_err(|problem| source.place().corrupt(problem))
}

fn schema(source: &Source, stored: Option<arrow_ipc::Schema>, limits: Limits) -> Result<SchemaRef> {
    let stored = stored.ok_or_else(|| source.place().corrupt("there is no Arrow schema"))?;
    if !stored.endianness().equals_to_target_endianness() {
        return Err(source.place().unsupported("the data is big-endian"));
    }
    let schema =
        without_panic(|| try_fb_to_schema(stored)).map_err(|error| source.place().arrow(error))?;
    let (depth, leaves) = depth_and_leaves(schema.fields());
    limits.check_schema(depth, leaves)?;
    let valid = schema.fields().iter().try_for_each(|field| check_type(field.data_type()));
    valid.map(|()| schema.into()).map_err(|problem| source.place().corrupt(problem))
}

fn open_stream(source: &Source, limits: Limits) -> Result<IpcFile> {
    let first = message_at(source, 0, limits)?;
    let schema = schema(
        source,
        first.as_ref().and_then(|message| message.root().header_as_schema()),
        limits,
    )?;
    IpcFile::continued(schema, source, first.map_or(0, |message| message.body.end), limits)
}

/// Appends a stream's next message to `bytes`, unless the stream ends there.
pub(crate) fn read_stream_message(
    reader: &mut impl Read,
    bytes: &mut Vec<u8>,
    limits: Limits,
) -> Result<Option<Message>> {
    let place = Place::default;
    // Memory grows with what arrives, not with what is declared.
    let mut append = |bytes: &mut Vec<u8>, len: u64| match reader.take(len).read_to_end(bytes) {
        Ok(read) if read as u64 == len => Ok(bytes.len() - read),
        Ok(_) => Err(place().corrupt("the Arrow IPC data is cut short")),
        Err(error) => Err(place().io(error)),
    };
    let (start, mut len) = (bytes.len(), CONTINUATION);
    for _ in 0..2 {
        if len == CONTINUATION {
            len = match append(bytes, 4) {
                Err(Error::Corrupt { .. }) if bytes.len() == start => 0,
                at => bytemuck::pod_read_unaligned(&bytes[at?..]),
            };
        }
    }
    if len == 0 {
        return Ok(None);
    }
    let at = append(bytes, limits.check_footer(len as u32 as usize)? as u64)?;
    let message = Message::parse(Bytes::copy_from_slice(&bytes[at..]), 0, u64::MAX)
        .map_err(|problem| place().corrupt(problem))?;
    append(bytes, message.body.end).map(|_| Some(message))
}

fn open_file(source: &Source, backend: &Backend) -> Result<IpcFile> {
    let footer_end = source.len().saturating_sub(10);
    let tail = bytemuck::pod_read_unaligned(&read(source, footer_end..footer_end + 10)?);
    let len = read_footer_length(tail).map_err(|error| source.place().arrow(error))?;
    let limits = backend.limits();
    let bytes = read_metadata(source, footer_end.wrapping_sub(len as u64)..footer_end, limits)?;
    let footer = arrow_ipc::root_as_footer(&bytes)
        .map_err(|_| source.place().corrupt("the footer is invalid"))?;
    let dictionaries = footer.dictionaries().into_iter().flatten().map(|block| (*block, true));
    let batches = footer
        .recordBatches()
        .ok_or_else(|| source.place().corrupt("the footer lists no batches"))?;
    let blocks: Vec<_> = dictionaries.chain(batches.iter().map(|block| (*block, false))).collect();
    let message = |(block, is_dictionary): &(arrow_ipc::Block, bool)| {
        let offset = u64::try_from(block.offset()).unwrap_or(source.len());
        let body = (offset + block.metaDataLength() as u32 as u64, block.bodyLength() as u64);
        let agrees = |message: &Message| {
            message.is_dictionary() == *is_dictionary
                && message.body.start == body.0
                && (message.body.end - body.0..=source.len() - body.0).contains(&body.1)
        };
        message_at(source, offset, limits)?
            .filter(agrees)
            .ok_or_else(|| source.place().corrupt("a message is not as the footer says"))
    };
    let messages: Vec<_> =
        backend.threads().install(|| blocks.par_iter().with_min_len(16).map(message).collect());
    Ok(IpcFile {
        schema: schema(source, footer.schema(), limits)?,
        messages: messages.into_iter().collect::<Result<_>>()?,
        custom_metadata: footer
            .custom_metadata()
            .into_iter()
            .flatten()
            .filter_map(|pair| Some((pair.key()?.to_owned(), pair.value()?.to_owned())))
            .collect(),
    })
}
