//! Bit-packed integers, and the view of any integers as such.

use arrow_array::ArrayRef;
use arrow_buffer::bit_iterator::BitIterator;

use super::host::{check_rows, from_words, integer_width, node_nulls};
use super::integers::{Arithmetic, compute};
use super::{data_buffer, require};
use crate::device::{DeviceBuffer, DevicePtr, Queue};
use crate::encodings::append::{Append, append, kind};
use crate::registry::ArrayEncoding;
use crate::{Decoder, DeviceArray, Encoded, Node, Reason, Result};

pub(super) struct BitPacked;

fn bits_and_offset(node: &Node) -> (usize, usize) {
    (node.parameters[0] as usize, node.parameters[1] as usize)
}

// SAFETY: `check` makes sure that the buffers hold all rows.
unsafe impl ArrayEncoding for BitPacked {
    fn check(&self, node: &Node) -> Result<(), String> {
        let end =
            node.len.saturating_add(node.parameters.get(1).map_or(0, |&offset| offset as usize));
        let (packed, (bits, _)) = (data_buffer(node, 2, end)?, bits_and_offset(node));
        let width = integer_width(&node.data_type).ok_or("the type is not stored as an integer")?;
        require(bits <= 8 * width, "the bit width is larger than the type's")?;
        require(
            end.saturating_mul(bits).div_ceil(8) <= packed.len(),
            "the packed buffer is too short",
        )
    }

    fn decode_on_host(&self, node: &Node, decoder: &mut Decoder) -> Result<ArrayRef> {
        check_rows(decoder, node.len)?;
        let (packed, (bits, offset)) = (node.buffers[0].to_host()?, bits_and_offset(node));
        let word = |row: usize| {
            BitIterator::new(&packed, offset * bits + row * bits, bits)
                .rfold(0, |word, bit| word << 1 | u64::from(bit))
        };
        Ok(from_words(&node.data_type, (0..node.len).map(word), node_nulls(node, offset)?))
    }

    fn serves(&self, _node: &Node) -> Result<(), Reason> {
        Ok(())
    }

    fn decode_on_gpu(&self, node: &Node, decoder: &mut Decoder) -> Result<DeviceArray> {
        let packed = Packed::of_node(decoder, node)?;
        compute(decoder, node, &packed, Arithmetic::FrameOfReference, 0)
    }
}

/// A validity bitmap on the GPU, and the first row's bit in it.
#[derive(Clone)]
pub(super) struct Validity(pub DeviceBuffer, pub usize);

impl Validity {
    pub fn of(array: &DeviceArray) -> Option<Self> {
        array
            .validity
            .clone()
            .filter(|_| array.null_count != Some(0))
            .map(|bits| Self(bits, array.offset))
    }

    pub fn of_node(decoder: &Decoder, node: &Node, offset: usize) -> Result<Option<Self>> {
        node.buffers.get(1).map(|bits| Ok(Self(decoder.upload(bits)?, offset))).transpose()
    }

    /// The bit address, or zero.
    pub fn address(validity: Option<&Self>) -> u64 {
        validity.map_or(0, |Self(bits, offset)| bits.address().bit(*offset))
    }

    /// Copies `rows` bits to the start of `target`, and counts the nulls.
    ///
    /// # Safety
    ///
    /// Both bitmaps have these rows, and they and the tally outlive the queue's work.
    pub unsafe fn copy(
        &self,
        queue: &mut Queue,
        target: &DeviceBuffer,
        rows: usize,
        tally: DevicePtr,
    ) -> Result<()> {
        let (target, source, from, count) =
            (target.address(), self.0.address(), self.1 as u64, rows as u64);
        // SAFETY: passed on to the caller.
        unsafe {
            append(
                queue,
                &[Append {
                    kind: kind::BITS,
                    target,
                    source,
                    from,
                    count,
                    tally,
                    ..Append::default()
                }],
            )
        }
    }
}

/// Integers on the GPU, as kernels read them: a plain array is bit-packed at its full width.
pub(super) struct Packed {
    buffer: DeviceBuffer,
    offset: usize,
    pub bits: usize,
    pub validity: Option<Validity>,
}

impl Packed {
    /// Reads a child of the built-in bit-packed encoding in place, and decodes any other.
    pub fn of(decoder: &mut Decoder, child: &Encoded) -> Result<Self> {
        match decoder.fusable::<BitPacked>(child)? {
            Some(node) => Self::of_node(decoder, node),
            None => Ok(Self::of_array(&decoder.decode(child)?)),
        }
    }

    fn of_node(decoder: &Decoder, node: &Node) -> Result<Self> {
        let (bits, offset) = bits_and_offset(node);
        Ok(Self {
            buffer: decoder.upload(&node.buffers[0])?,
            offset,
            bits,
            validity: Validity::of_node(decoder, node, offset)?,
        })
    }

    pub fn of_array(array: &DeviceArray) -> Self {
        let bits = 8 * integer_width(array.data_type()).expect("the parent checked the type");
        Self {
            buffer: array.buffers[0].clone(),
            offset: array.offset,
            bits,
            validity: Validity::of(array),
        }
    }

    /// The bit address of the first.
    pub fn origin(&self) -> u64 {
        self.buffer.address().bit(self.offset * self.bits)
    }
}
