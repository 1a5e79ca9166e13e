//! What the CPU decoders share.

use arrow_array::{Array, ArrayRef, UInt64Array, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType};
use arrow_select::concat::concat;
use arrow_select::take::take;

use crate::describe::types::little_endian;
use crate::error::without_panic;
use crate::{Decoder, Node, Result};

/// The width of a type that is stored as one integer of up to 64 bits.
pub(super) fn integer_width(data_type: &DataType) -> Option<usize> {
    let is_integer = !data_type.is_floating() && !matches!(data_type, DataType::Interval(_));
    data_type.primitive_width().filter(|&width| is_integer && width <= 8)
}

/// The integers of such a type, zero-extended, those under nulls included.
pub(crate) fn words(array: &dyn Array) -> Vec<u64> {
    let data = array.to_data();
    let width = integer_width(array.data_type()).expect("the type is stored as an integer");
    let values = data.buffers()[0][data.offset() * width..].chunks_exact(width).take(data.len());
    values.map(|bytes| little_endian(bytes) as u64).collect()
}

/// The same, sign-extended.
pub(crate) fn signed_words(array: &dyn Array) -> Vec<i64> {
    let unused =
        64 - 8 * integer_width(array.data_type()).expect("the type is stored as an integer");
    words(array).into_iter().map(|word| (word << unused) as i64 >> unused).collect()
}

/// An array of such a type, from integers that it truncates.
pub(crate) fn from_words(
    data_type: &DataType,
    words: impl Iterator<Item = u64>,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    let width = integer_width(data_type).expect("the type is stored as an integer");
    let mut bytes = MutableBuffer::new(words.size_hint().0 * width);
    words.for_each(|word| bytes.extend_from_slice(&word.to_le_bytes()[..width]));
    from_bytes(data_type, bytes.len() / width, bytes.into(), nulls)
}

/// An array of booleans or of values of one width, from enough bytes.
pub(super) fn from_bytes(
    data_type: &DataType,
    len: usize,
    bytes: Buffer,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    let data = ArrayData::builder(data_type.clone())
        .len(len)
        .add_buffer(bytes)
        .nulls(nulls)
        .align_buffers(true);
    make_array(data.build().expect("any bytes are valid values"))
}

/// The validity in a node's second buffer.
pub(super) fn node_nulls(node: &Node, offset: usize) -> Result<Option<NullBuffer>> {
    node.buffers
        .get(1)
        .map(|bits| Ok(BooleanBuffer::new(bits.to_host()?, offset, node.len).into()))
        .transpose()
}

/// Refuses a number of rows that the host could not hold as words.
pub(super) fn check_rows(decoder: &Decoder, rows: usize) -> Result<()> {
    decoder.backend().limits().check_available(rows.saturating_mul(size_of::<u64>()))
}

/// `values` and then a zero: an empty string or list, or a struct of zeros.
pub(super) fn with_zero(values: &dyn Array) -> Result<ArrayRef, ArrowError> {
    fn zero(data_type: &DataType, len: usize) -> Result<ArrayData, ArrowError> {
        let data = ArrayData::new_null(data_type, len);
        let children = data.child_data().iter().enumerate().map(|(index, child)| match data_type {
            DataType::RunEndEncoded(..) if index == 0 => Ok(child.clone()),
            DataType::Dictionary(..) => zero(child.data_type(), 1),
            _ => zero(child.data_type(), child.len()),
        });
        let children = children.collect::<Result<_, _>>()?;
        data.into_builder().nulls(None).child_data(children).build()
    }
    without_panic(|| concat(&[values, &make_array(zero(values.data_type(), 1)?)]))
}

/// The entries that `codes` select, with zeros at nulls and where a code has no entry.
pub(super) fn select(
    decoder: &mut Decoder,
    values: &dyn Array,
    codes: impl Iterator<Item = Option<u64>>,
) -> Result<ArrayRef> {
    let (zero, mut out_of_range) = (values.len() as u64, 0);
    let (indices, valid): (Vec<u64>, Vec<bool>) = codes
        .map(|code| match code {
            Some(code) if code >= zero => {
                out_of_range += 1;
                (zero, true)
            }
            Some(code) if values.is_valid(code as usize) => (code, true),
            _ => (zero, false),
        })
        .unzip();
    decoder.count_out_of_range(out_of_range);
    let indices = UInt64Array::new(
        indices.into(),
        Some(NullBuffer::from(valid)).filter(|nulls| nulls.null_count() > 0),
    );
    without_panic(|| take(&with_zero(values)?, &indices, None))
        .map_err(|error| decoder.place().arrow(error))
}
