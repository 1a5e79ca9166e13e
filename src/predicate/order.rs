//! Each type's values as keys in one order, which the host and kernels/matching.cu share.

use std::borrow::Cow;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal256Type, Float16Type};
use arrow_array::{Array, ArrowPrimitiveType};
use arrow_buffer::{Buffer, i256};
use arrow_schema::DataType;
use bytemuck::pod_read_unaligned;

/// Mirrors `Order` in kernels/matching.cu.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Order {
    Unordered,
    Bits,
    Unsigned,
    Signed,
    /// IEEE 754's total order, in which the NaNs lie at both ends.
    Float,
    Bytes,
}

impl Order {
    pub fn of(data_type: &DataType) -> Self {
        use DataType::*;
        match data_type {
            Boolean => Self::Bits,
            Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView
            | FixedSizeBinary(1..) => Self::Bytes,
            Interval(_) => Self::Unordered,
            other if other.is_floating() => Self::Float,
            other if other.is_unsigned_integer() => Self::Unsigned,
            other if other.is_primitive() => Self::Signed,
            _ => Self::Unordered,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key<'a> {
    Number(i256),
    Bytes(Cow<'a, [u8]>),
}

impl Key<'_> {
    /// Numbers are little-endian.
    pub fn append_to(&self, target: &mut Vec<u8>) {
        match self {
            Self::Number(number) => target.extend(number.to_le_bytes()),
            Self::Bytes(bytes) => target.extend_from_slice(bytes),
        }
    }
}

/// The lowest and highest keys of a type, if they are numbers.
pub(super) fn key_range(data_type: &DataType) -> Option<(i256, i256)> {
    let spare_bits = || data_type.primitive_width().map(|width| (256 - 8 * width) as u8);
    match Order::of(data_type) {
        Order::Bits => Some((i256::ZERO, i256::ONE)),
        Order::Unsigned => Some((i256::ZERO, i256::MAX >> (spare_bits()? - 1))),
        Order::Signed | Order::Float => {
            Some((i256::MIN >> spare_bits()?, i256::MAX >> spare_bits()?))
        }
        Order::Bytes | Order::Unordered => None,
    }
}

/// Turns a float's bits, extended by their sign, into its key, and back.
pub(super) fn flip_negative(bits: i64, width: usize) -> i64 {
    if bits < 0 { bits ^ i64::MAX >> (64 - 8 * width) } else { bits }
}

pub(super) fn float_at(key: i64, data_type: &DataType) -> f64 {
    match data_type {
        DataType::Float16 => {
            <Float16Type as ArrowPrimitiveType>::Native::from_bits(flip_negative(key, 2) as u16)
                .into()
        }
        DataType::Float32 => f32::from_bits(flip_negative(key, 4) as u32).into(),
        _ => f64::from_bits(flip_negative(key, 8) as u64),
    }
}

/// The keys of a host array whose type has an order.
pub(crate) struct Keys<'a> {
    array: &'a dyn Array,
    order: Order,
    /// For numbers, with their width.
    values: Option<(Buffer, usize)>,
}

impl<'a> Keys<'a> {
    pub fn new(array: &'a dyn Array) -> Self {
        let values = array.data_type().primitive_width().map(|width| {
            let data = array.to_data();
            (data.buffers()[0].slice(data.offset() * width), width)
        });
        Self { array, order: Order::of(array.data_type()), values }
    }

    /// `None` for a null.
    pub fn get(&self, row: usize) -> Option<Key<'a>> {
        self.array.is_valid(row).then(|| self.at(row))
    }

    pub fn at(&self, row: usize) -> Key<'a> {
        if let Some(key) = self.narrow() {
            return Key::Number(i256::from_i128(key(row)));
        }
        let array = self.array;
        Key::Bytes(Cow::Borrowed(match array.data_type() {
            DataType::Boolean => {
                return Key::Number(i64::from(array.as_boolean().value(row)).into());
            }
            DataType::Decimal256(..) => {
                return Key::Number(array.as_primitive::<Decimal256Type>().value(row));
            }
            DataType::Utf8 => array.as_string::<i32>().value(row).as_bytes(),
            DataType::LargeUtf8 => array.as_string::<i64>().value(row).as_bytes(),
            DataType::Utf8View => array.as_string_view().value(row).as_bytes(),
            DataType::Binary => array.as_binary::<i32>().value(row),
            DataType::LargeBinary => array.as_binary::<i64>().value(row),
            DataType::BinaryView => array.as_binary_view().value(row),
            _ => array.as_fixed_size_binary().value(row),
        }))
    }

    /// The keys as plain integers, which are quicker to compare, if they all fit those.
    pub fn narrow(&self) -> Option<impl Fn(usize) -> i128> {
        let (values, width) =
            self.values.as_ref().filter(|(_, width)| *width <= size_of::<i128>())?;
        Some(move |row: usize| self.number(&values[row * width..][..*width]))
    }

    fn number(&self, bytes: &[u8]) -> i128 {
        let signed = match bytes.len() {
            1 => pod_read_unaligned::<i8>(bytes).into(),
            2 => pod_read_unaligned::<i16>(bytes).into(),
            4 => pod_read_unaligned::<i32>(bytes).into(),
            8 => pod_read_unaligned::<i64>(bytes),
            _ => return pod_read_unaligned(bytes),
        };
        match self.order {
            Order::Unsigned => (signed as u64 & u64::MAX >> (64 - 8 * bytes.len())).into(),
            Order::Float => flip_negative(signed, bytes.len()).into(),
            _ => signed.into(),
        }
    }
}
