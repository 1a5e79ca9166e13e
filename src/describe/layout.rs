//! How a leaf column's values are stored, and what they become.

use arrow_schema::{DataType, IntervalUnit, TimeUnit};
use parquet::basic::Type;
use parquet::schema::types::ColumnDescriptor;

use super::footer::plain_bytes;
use super::types::values_bytes;
use crate::Reason;

/// How a stored value becomes an output value. Mirrors `Conversion` in kernels/include/page.cuh.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
#[non_exhaustive]
pub enum Conversion {
    /// A bit stays a bit.
    Boolean,
    /// A little-endian integer is truncated or sign-extended. A float passes through unchanged.
    Integer,
    /// A 32-bit date becomes a 64-bit one.
    DaysToMilliseconds,
    /// A big-endian decimal is sign-extended.
    BigEndianInteger,
    /// Fixed-length bytes are copied, as many as the output takes.
    Verbatim,
    /// An INT96 timestamp becomes seconds.
    Int96Seconds,
    /// An INT96 timestamp becomes milliseconds.
    Int96Milliseconds,
    /// An INT96 timestamp becomes microseconds.
    Int96Microseconds,
    /// An INT96 timestamp becomes nanoseconds, and must fit.
    Int96Nanoseconds,
    /// A byte array is copied.
    Binary,
    /// A byte array is copied, and must be UTF-8.
    Text,
    /// The last eight of an interval's twelve bytes are copied.
    DaysAndMilliseconds,
    /// A dictionary code is kept, as 32 bits that count on from the column's earlier dictionaries.
    Code,
    /// The null type has no values. Its pages count as `PLAIN`, and have no tasks.
    Nothing,
}

/// The families of layouts that need different kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    /// Booleans and values of one width.
    Fixed,
    /// Byte arrays that become values of one width: decimals.
    BytesToFixed,
    /// Byte arrays that stay byte arrays.
    Bytes,
}

/// How a leaf column's values are stored, and what they become.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layout {
    /// The type of the stored values.
    pub physical: Type,
    /// What happens to each value.
    pub conversion: Conversion,
    /// Bytes per stored value; zero for booleans and byte arrays.
    pub stored_width: usize,
    /// Bytes per output value, offset or view; zero for booleans.
    pub width: usize,
    /// Whether pages have definition levels.
    pub nullable: bool,
}

pub(crate) const VIEW_WIDTH: usize = 16;

impl Layout {
    /// The layout by which kernels give what the stock reader gives for `data_type`.
    pub(crate) fn of(column: &ColumnDescriptor, data_type: &DataType) -> Result<Self, Reason> {
        use {Conversion as C, DataType as D};
        if let D::Dictionary(_, values) = data_type {
            // Views need no offsets, so values can be written in any order until they are unified.
            let values = Self::of(column, values)?;
            return match values.shape() {
                Shape::Bytes => Ok(Self { width: VIEW_WIDTH, ..values }),
                _ if values.width == 0 => Err(Reason::Type(data_type.clone())),
                _ => Ok(values),
            };
        }
        let unserved = || Reason::Type(data_type.clone());
        let physical = column.physical_type();
        let stored_width = match (physical, plain_bytes(column)) {
            (Type::FIXED_LEN_BYTE_ARRAY, 0) => return Err(unserved()),
            (Type::BYTE_ARRAY, _) => 0,
            (_, width) => width,
        };
        let (conversion, width) = match (physical, data_type, data_type.primitive_width()) {
            (_, D::Null, _) => (C::Nothing, 0),
            (_, D::Interval(IntervalUnit::YearMonth), _) if stored_width == 12 => (C::Verbatim, 4),
            (_, D::Interval(IntervalUnit::DayTime), _) if stored_width == 12 => {
                (C::DaysAndMilliseconds, 8)
            }
            (Type::BOOLEAN, D::Boolean, _) => (C::Boolean, 0),
            (Type::INT32, D::Date64, _) => (C::DaysToMilliseconds, 8),
            (Type::INT32 | Type::INT64 | Type::FLOAT | Type::DOUBLE, _, Some(width))
                if width >= stored_width || data_type.is_integer() =>
            {
                (C::Integer, width)
            }
            (Type::INT96, D::Timestamp(TimeUnit::Second, _), _) => (C::Int96Seconds, 8),
            (Type::INT96, D::Timestamp(TimeUnit::Millisecond, _), _) => (C::Int96Milliseconds, 8),
            (Type::INT96, D::Timestamp(TimeUnit::Microsecond, _), _) => (C::Int96Microseconds, 8),
            (Type::INT96, D::Timestamp(TimeUnit::Nanosecond, _), _) => (C::Int96Nanoseconds, 8),
            (Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY, _, Some(width))
                if data_type.is_decimal() && width >= stored_width =>
            {
                (C::BigEndianInteger, width)
            }
            (Type::FIXED_LEN_BYTE_ARRAY, D::FixedSizeBinary(_), _) => (C::Verbatim, stored_width),
            (Type::FIXED_LEN_BYTE_ARRAY, D::Float16, _) if stored_width == 2 => (C::Verbatim, 2),
            (Type::BYTE_ARRAY, D::Binary, _) => (C::Binary, 4),
            (Type::BYTE_ARRAY, D::LargeBinary, _) => (C::Binary, 8),
            (Type::BYTE_ARRAY, D::BinaryView, _) => (C::Binary, VIEW_WIDTH),
            (Type::BYTE_ARRAY, D::Utf8, _) => (C::Text, 4),
            (Type::BYTE_ARRAY, D::LargeUtf8, _) => (C::Text, 8),
            (Type::BYTE_ARRAY, D::Utf8View, _) => (C::Text, VIEW_WIDTH),
            _ => return Err(unserved()),
        };
        Ok(Self { physical, conversion, stored_width, width, nullable: column.max_def_level() > 0 })
    }

    /// The family that this layout belongs to.
    pub fn shape(&self) -> Shape {
        match self.conversion {
            Conversion::Binary | Conversion::Text => Shape::Bytes,
            Conversion::BigEndianInteger if self.stored_width == 0 => Shape::BytesToFixed,
            _ => Shape::Fixed,
        }
    }

    pub(crate) fn has_views(&self) -> bool {
        self.shape() == Shape::Bytes && self.width == VIEW_WIDTH
    }

    /// The size of the values, offsets or views of `rows` rows.
    pub(crate) fn output_bytes(&self, rows: usize) -> usize {
        let has_offsets = self.shape() == Shape::Bytes && !self.has_views();
        values_bytes(self.width, rows.saturating_add(has_offsets.into()))
    }
}
