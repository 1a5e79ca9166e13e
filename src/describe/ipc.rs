//! Arrow IPC messages, and where a record batch keeps each array's buffers.

use std::ops::Range;

use arrow_ipc::{CompressionType, MessageHeader, MetadataVersion};
use arrow_schema::{DataType, FieldRef};
use bytes::Bytes;
use smallvec::SmallVec;

use super::types::{children, offset_width, value_width};
use crate::Reason;
use crate::registry::ids;

/// A message whose metadata has been verified.
#[derive(Clone)]
pub(crate) struct Message {
    metadata: Bytes,
    pub body: Range<u64>,
}

impl Message {
    pub fn parse(metadata: Bytes, body_start: u64, file_len: u64) -> Result<Self, String> {
        let message = arrow_ipc::root_as_message(&metadata).map_err(|error| {
            format!(
                "a message is invalid: {}",
                error.to_string().lines().next().unwrap_or_default()
            )
        })?;
        let end =
            u64::try_from(message.bodyLength()).ok().and_then(|len| body_start.checked_add(len));
        let end =
            end.filter(|&end| end <= file_len).ok_or("a message reaches past the file's end")?;
        Ok(Self { metadata, body: body_start..end })
    }

    pub fn root(&self) -> arrow_ipc::Message<'_> {
        // SAFETY: `parse` verified these bytes.
        unsafe { arrow_ipc::root_as_message_unchecked(&self.metadata) }
    }

    pub fn is_dictionary(&self) -> bool {
        self.root().header_type() == MessageHeader::DictionaryBatch
    }

    /// The rows of a record batch or of a dictionary batch.
    pub fn batch(&self) -> Result<arrow_ipc::RecordBatch<'_>, &'static str> {
        let root = self.root();
        let batch =
            root.header_as_record_batch().or_else(|| root.header_as_dictionary_batch()?.data());
        batch
            .filter(|batch| batch.length() >= 0)
            .ok_or("a message is not the batch that it should be")
    }

    /// The registry id of the batch's codec, unless it is uncompressed.
    pub fn codec(&self) -> Result<Option<&'static str>, &'static str> {
        match self.batch()?.compression().map(|compression| compression.codec()) {
            None => Ok(None),
            Some(CompressionType::LZ4_FRAME) => Ok(Some(ids::LZ4_FRAME)),
            Some(CompressionType::ZSTD) => Ok(Some(ids::ZSTD)),
            Some(_) => Err("the batch has an unknown codec"),
        }
    }

    /// Each of `arrays` as this batch stores it.
    pub fn arrays(&self, arrays: &[Array]) -> Result<Vec<StoredArray>, &'static str> {
        let batch = self.batch()?;
        let mut nodes = batch.nodes().into_iter().flatten();
        let mut buffers = batch.buffers().into_iter().flatten();
        let mut data_buffers = batch.variadicBufferCounts().into_iter().flatten();
        let size =
            |number: i64| usize::try_from(number).map_err(|_| "the batch has a negative size");
        let mut next_buffer = || {
            let buffer = buffers.next().ok_or("the batch has too few buffers")?;
            let start = self.body.start + size(buffer.offset())? as u64;
            let end = start.saturating_add(size(buffer.length())? as u64);
            if end <= self.body.end {
                Ok(start..end)
            } else {
                Err("a buffer reaches past its batch")
            }
        };
        let stored = arrays.iter().map(|array| {
            let node = nodes.next().ok_or("the batch has too few arrays")?;
            let is_old_union = matches!(array.field.data_type(), DataType::Union(..))
                && self.root().version() < MetadataVersion::V5;
            let validity =
                (array.has_validity || is_old_union).then(&mut next_buffer).transpose()?;
            let more = match array.kind {
                Ok(Kind::Views) => {
                    size(data_buffers.next().ok_or("the batch lacks a count of data buffers")?)?
                }
                _ => 0,
            };
            let (len, nulls) = (size(node.length())?, size(node.null_count())?);
            if nulls > len {
                return Err("an array has more nulls than rows");
            }
            Ok(StoredArray {
                len,
                nulls,
                validity: validity.filter(|_| nulls > 0),
                buffers: (0..more.saturating_add(array.buffers))
                    .map(|_| next_buffer())
                    .collect::<Result<_, _>>()?,
            })
        });
        let stored = stored.collect::<Result<_, _>>()?;
        match (nodes.next(), buffers.next(), data_buffers.next()) {
            (None, None, None) => Ok(stored),
            _ => Err("the batch has more than its schema"),
        }
    }
}

/// One array of one batch.
pub(crate) struct StoredArray {
    pub len: usize,
    pub nulls: usize,
    /// Absent if there are no nulls.
    pub validity: Option<Range<u64>>,
    pub buffers: SmallVec<Range<u64>, 2>,
}

/// How kernels append an array.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Values of this width, where zero means bits.
    Values(usize),
    /// The first child of a run-end array, of this width.
    RunEnds(usize),
    /// Offsets of this width, and bytes.
    Bytes(usize),
    Views,
    /// Offsets of this width, and a child.
    List(usize),
    /// No buffer but validity, and this many rows of each child per row.
    Repeat(usize),
    /// Run ends and values, as children.
    Runs,
}

/// One array of a schema. A batch stores them in pre-order.
pub(crate) struct Array {
    /// With keys in place of dictionaries.
    pub field: FieldRef,
    pub kind: Result<Kind, Reason>,
    /// How many arrays back its parent is; zero for a column.
    pub parent: usize,
    /// How many arrays on each of its children is.
    pub children: Vec<usize>,
    has_validity: bool,
    buffers: usize,
}

impl Array {
    /// Appends a field's array and all below it.
    pub fn flatten(field: &FieldRef, parent: Option<usize>, arrays: &mut Vec<Self>) {
        let (data_type, index) = (field.data_type(), arrays.len());
        let is_run_ends = parent
            .is_some_and(|parent| arrays[parent].kind == Ok(Kind::Runs) && parent + 1 == index);
        let kind = match (data_type, value_width(data_type), offset_width(data_type)) {
            (_, Some(width), _) if is_run_ends => Ok(Kind::RunEnds(width)),
            (_, Some(width), _) => Ok(Kind::Values(width)),
            (nested, _, Some(width)) if nested.is_nested() => Ok(Kind::List(width)),
            (_, _, Some(width)) => Ok(Kind::Bytes(width)),
            (DataType::Utf8View | DataType::BinaryView, ..) => Ok(Kind::Views),
            (DataType::Null | DataType::Struct(_), ..) => Ok(Kind::Repeat(1)),
            (DataType::FixedSizeList(_, size @ 0..), ..) => Ok(Kind::Repeat(*size as usize)),
            (DataType::RunEndEncoded(..), ..) => Ok(Kind::Runs),
            (other, ..) => Err(Reason::Type(other.clone())),
        };
        let layout = arrow_data::layout(data_type);
        let (has_validity, buffers) = (layout.can_contain_null_mask, layout.buffers.len());
        let distance = parent.map_or(0, |parent| index - parent);
        arrays.push(Self {
            field: field.clone(),
            kind,
            parent: distance,
            children: Vec::new(),
            has_validity,
            buffers,
        });
        for child in children(data_type) {
            let distance = arrays.len() - index;
            arrays[index].children.push(distance);
            Self::flatten(&child, Some(index), arrays);
        }
    }

    pub fn is_text(&self) -> bool {
        matches!(self.field.data_type(), DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View)
    }
}

/// Checks what arrow-rs assumes of a type, and does not check when it reads a schema.
pub(crate) fn check_type(data_type: &DataType) -> Result<(), &'static str> {
    let is_valid = match data_type {
        DataType::Dictionary(keys, values) => {
            return check_type(values).and(if keys.is_integer() {
                Ok(())
            } else {
                Err("dictionary keys are not integers")
            });
        }
        DataType::FixedSizeBinary(size) | DataType::FixedSizeList(_, size) => *size >= 0,
        DataType::RunEndEncoded(ends, _) => {
            ends.data_type().is_run_ends_type() && !ends.is_nullable()
        }
        DataType::Map(entries, _) => {
            matches!(entries.data_type(), DataType::Struct(pair) if pair.len() == 2 && !pair[0].is_nullable())
                && !entries.is_nullable()
        }
        _ => true,
    };
    if !is_valid {
        return Err("the schema has an invalid type");
    }
    children(data_type).iter().try_for_each(|child| check_type(child.data_type()))
}
