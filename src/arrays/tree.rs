//! The description of an encoded array.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use crate::DeviceArray;
use crate::describe::types::plain_type;
use crate::device::DeviceBuffer;
use crate::registry::ids;

/// An encoded array: a tree of encodings over buffers and Arrow arrays, on the host or on the
/// device. Nothing is checked until it is decoded.
///
/// ```
/// use arrow_array::Int64Array;
/// use arrow_buffer::Buffer;
/// use arrow_schema::DataType;
/// use gpudecode::{Backend, Device, Encoded};
///
/// let packed = Encoded::bit_packed(DataType::Int64, 2, Buffer::from([0x21u8]), 4, 0, None);
/// let years = Encoded::frame_of_reference(packed, 2000);
/// let plain = Backend::new(Device::Auto)?.decode(&years)?.data;
/// assert_eq!(*plain.to_host()?, Int64Array::from(vec![2001, 2002]));
/// # Ok::<(), gpudecode::Error>(())
/// ```
#[derive(Clone, Debug)]
pub enum Encoded {
    /// An Arrow array, which may itself hold dictionaries and runs.
    Array(DeviceArray),
    /// One encoding over its buffers and children.
    Node(Arc<Node>),
}

/// One encoding in an [`Encoded`] tree. What its parts mean is up to that encoding.
#[derive(Clone, Debug)]
pub struct Node {
    /// The id of a registered [`ArrayEncoding`](crate::registry::ArrayEncoding).
    pub encoding: Cow<'static, str>,
    /// The type once decoded.
    pub data_type: DataType,
    /// The number of rows once decoded.
    pub len: usize,
    /// Numbers, such as a bit width.
    pub parameters: Vec<u64>,
    /// The id of a registered codec, if the encoding uses one.
    pub codec: Option<Cow<'static, str>>,
    /// Raw bytes.
    pub buffers: Vec<DeviceBuffer>,
    /// Other encoded arrays.
    pub children: Vec<Encoded>,
}

impl Node {
    /// A node without parameters, buffers or children.
    pub fn new(encoding: impl Into<Cow<'static, str>>, data_type: DataType, len: usize) -> Self {
        Self {
            encoding: encoding.into(),
            data_type,
            len,
            parameters: Vec::new(),
            codec: None,
            buffers: Vec::new(),
            children: Vec::new(),
        }
    }
}

impl From<Node> for Encoded {
    fn from(node: Node) -> Self {
        Self::Node(Arc::new(node))
    }
}

impl From<DeviceArray> for Encoded {
    fn from(array: DeviceArray) -> Self {
        Self::Array(array)
    }
}

impl From<&dyn Array> for Encoded {
    fn from(array: &dyn Array) -> Self {
        Self::Array(array.into())
    }
}

impl From<ArrayRef> for Encoded {
    fn from(array: ArrayRef) -> Self {
        array.as_ref().into()
    }
}

impl Encoded {
    /// The type once decoded.
    pub fn data_type(&self) -> DataType {
        match self {
            Self::Array(array) => plain_type(array.data_type()),
            Self::Node(node) => node.data_type.clone(),
        }
    }

    /// The number of rows once decoded.
    pub fn len(&self) -> usize {
        match self {
            Self::Array(array) => array.len(),
            Self::Node(node) => node.len,
        }
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Each integer of `codes` selects one of `values`. A row is null if its code or its value is.
    /// Codes under nulls may be anything, and [`OutOfRange`](crate::OutOfRange) rules the others.
    pub fn dictionary(codes: impl Into<Self>, values: impl Into<Self>) -> Self {
        let (codes, values) = (codes.into(), values.into());
        let node = Node::new(ids::ARRAY_DICTIONARY, values.data_type(), codes.len());
        Node { children: vec![codes, values], ..node }.into()
    }

    /// `len` rows from `offset` on, of runs that repeat each of `values` up to its end. The ends
    /// are rising 16-, 32- or 64-bit signed integers.
    pub fn run_end(
        ends: impl Into<Self>,
        values: impl Into<Self>,
        offset: usize,
        len: usize,
    ) -> Self {
        let values = values.into();
        let node = Node::new(ids::ARRAY_RUN_END, values.data_type(), len);
        Node { parameters: vec![offset as u64], children: vec![ends.into(), values], ..node }.into()
    }

    /// The one row of `value`, `len` times.
    pub fn constant(value: impl Into<Self>, len: usize) -> Self {
        let value = value.into();
        let node = Node::new(ids::ARRAY_CONSTANT, value.data_type(), len);
        Node { children: vec![value], ..node }.into()
    }

    /// `len` unsigned integers of `bits` bits each, lowest bit first, after `offset` others. The
    /// type is any that is stored as an integer of up to 64 bits, such as a date. The offset applies
    /// to the validity bitmap too.
    pub fn bit_packed(
        data_type: DataType,
        len: usize,
        packed: impl Into<DeviceBuffer>,
        bits: u32,
        offset: usize,
        validity: Option<DeviceBuffer>,
    ) -> Self {
        let buffers = [packed.into()].into_iter().chain(validity).collect();
        Node {
            parameters: vec![bits.into(), offset as u64],
            buffers,
            ..Node::new(ids::ARRAY_BIT_PACKED, data_type, len)
        }
        .into()
    }

    /// Each of `offsets` plus `reference`, wrapping at the type's width.
    pub fn frame_of_reference(offsets: impl Into<Self>, reference: i64) -> Self {
        offsets.into().under(ids::ARRAY_FRAME_OF_REFERENCE, vec![reference as u64])
    }

    /// Maps the bit patterns 0, 1, 2, 3... of `folded` to 0, -1, 1, -2...
    pub fn zigzag(folded: impl Into<Self>) -> Self {
        folded.into().under(ids::ARRAY_ZIGZAG, Vec::new())
    }

    /// `base` plus all of `steps` up to and with each row, wrapping. A null is no step.
    pub fn delta(steps: impl Into<Self>, base: i64) -> Self {
        steps.into().under(ids::ARRAY_DELTA, vec![base as u64])
    }

    /// `len` booleans or values of one width, compressed by the registered codec with this id.
    pub fn compressed(
        data_type: DataType,
        len: usize,
        codec: impl Into<Cow<'static, str>>,
        bytes: impl Into<DeviceBuffer>,
        validity: Option<DeviceBuffer>,
    ) -> Self {
        let buffers = [bytes.into()].into_iter().chain(validity).collect();
        Node {
            codec: Some(codec.into()),
            buffers,
            ..Node::new(ids::ARRAY_COMPRESSED, data_type, len)
        }
        .into()
    }

    fn under(self, encoding: &'static str, parameters: Vec<u64>) -> Self {
        let node = Node::new(encoding, self.data_type(), self.len());
        Node { parameters, children: vec![self], ..node }.into()
    }
}
