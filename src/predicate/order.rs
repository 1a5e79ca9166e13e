//! Each type's values as keys in one order, which the host and kernels/matching.cu share.

use std::borrow::Cow;

use arrow_array::cast::AsArray;
use arrow_array::types::Float16Type;
use arrow_array::{Array, ArrowPrimitiveType};
use arrow_buffer::{Buffer, i256};
use arrow_schema::DataType;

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
        if let Some((values, width)) = &self.values {
            return Key::Number(self.number(&values[row * width..][..*width]));
        }
        let array = self.array;
        Key::Bytes(Cow::Borrowed(match array.data_type() {
            DataType::Boolean => {
                return Key::Number(i64::from(array.as_boolean().value(row)).into());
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

    fn number(&self, bytes: &[u8]) -> i256 {
        let is_negative = self.order != Order::Unsigned && bytes[bytes.len() - 1] >= 128;
        let mut extended = [if is_negative { 255 } else { 0 }; 32];
        extended[..bytes.len()].copy_from_slice(bytes);
        let number = i256::from_le_bytes(extended);
        match self.order {
            Order::Float => flip_negative(number.as_i128() as i64, bytes.len()).into(),
            _ => number,
        }
    }
}
