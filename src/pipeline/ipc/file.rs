//! Finds the schema and the messages of an IPC file or stream.

use std::ops::Range;

use arrow_ipc::convert::try_fb_to_schema;
use arrow_ipc::reader::read_footer_length;
use arrow_schema::SchemaRef;
use bytes::Bytes;
use rayon::prelude::*;

use crate::describe::ipc::{Message, check_type};
use crate::error::without_panic;
use crate::source::Source;
use crate::{Backend, Result};

const MAGIC: &[u8] = b"ARROW1";
const CONTINUATION: i32 = -1;

pub(crate) struct IpcFile {
    pub schema: SchemaRef,
    /// Dictionary batches and record batches, in the order in which they apply.
    pub(super) messages: Vec<Message>,
}

impl IpcFile {
    pub fn open(source: &Source, backend: &Backend) -> Result<Self> {
        if read(source, 0..source.len().min(6))? == MAGIC {
            open_file(source, backend)
        } else {
            open_stream(source)
        }
    }
}

fn read(source: &Source, range: Range<u64>) -> Result<Bytes> {
    if range.start > range.end || range.end > source.len() {
        return Err(source.place().corrupt("the Arrow IPC data is cut short"));
    }
    source.read(range).map_err(|error| source.place().io(error))
}

/// The message at `offset`, unless the stream ends there. Old writers leave the marker out.
fn message_at(source: &Source, mut offset: u64) -> Result<Option<Message>> {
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
    let message = Message::parse(read(source, offset..body_start)?, body_start, source.len());
    message.map(Some).map_err(|problem| source.place().corrupt(problem))
}

fn schema(source: &Source, stored: Option<arrow_ipc::Schema>) -> Result<SchemaRef> {
    let stored = stored.ok_or_else(|| source.place().corrupt("there is no Arrow schema"))?;
    if !stored.endianness().equals_to_target_endianness() {
        return Err(source.place().unsupported("the data is big-endian"));
    }
    let schema =
        without_panic(|| try_fb_to_schema(stored)).map_err(|error| source.place().arrow(error))?;
    let valid = schema.fields().iter().try_for_each(|field| check_type(field.data_type()));
    valid.map(|()| schema.into()).map_err(|problem| source.place().corrupt(problem))
}

fn open_stream(source: &Source) -> Result<IpcFile> {
    let first = message_at(source, 0)?;
    let schema =
        schema(source, first.as_ref().and_then(|message| message.root().header_as_schema()))?;
    let (mut messages, mut offset) = (Vec::new(), first.map_or(0, |message| message.body.end));
    // The end marker is optional.
    while offset < source.len()
        && let Some(message) = message_at(source, offset)?
    {
        offset = message.body.end;
        messages.push(message);
    }
    Ok(IpcFile { schema, messages })
}

fn open_file(source: &Source, backend: &Backend) -> Result<IpcFile> {
    let footer_end = source.len().saturating_sub(10);
    let tail = bytemuck::pod_read_unaligned(&read(source, footer_end..footer_end + 10)?);
    let len = read_footer_length(tail).map_err(|error| source.place().arrow(error))?;
    let bytes = read(source, footer_end.wrapping_sub(len as u64)..footer_end)?;
    let footer = arrow_ipc::root_as_footer(&bytes)
        .map_err(|_| source.place().corrupt("the footer is invalid"))?;
    let dictionaries = footer.dictionaries().into_iter().flatten().map(|block| (*block, true));
    let blocks: Vec<_> = dictionaries
        .chain(footer.recordBatches().into_iter().flatten().map(|block| (*block, false)))
        .collect();
    let message = |(block, is_dictionary): &(arrow_ipc::Block, bool)| {
        let offset = u64::try_from(block.offset()).unwrap_or(source.len());
        let body = (offset + block.metaDataLength() as u32 as u64, block.bodyLength() as u64);
        let agrees = |message: &Message| {
            message.is_dictionary() == *is_dictionary
                && message.body.start == body.0
                && (message.body.end - body.0..=source.len() - body.0).contains(&body.1)
        };
        message_at(source, offset)?
            .filter(agrees)
            .ok_or_else(|| source.place().corrupt("a message is not as the footer says"))
    };
    let messages: Vec<_> =
        backend.threads().install(|| blocks.par_iter().with_min_len(16).map(message).collect());
    Ok(IpcFile {
        schema: schema(source, footer.schema())?,
        messages: messages.into_iter().collect::<Result<_>>()?,
    })
}
