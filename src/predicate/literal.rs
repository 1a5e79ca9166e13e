//! The values that columns are compared with.

use arrow_buffer::i256;
use arrow_schema::{DataType, TimeUnit};

use super::order::{Key, Order, float_at, key_range};

/// A value to compare a column with. It need not be of the column's type, nor fit it: `2.5` lies
/// between two integers, and `1000` above every `Int8`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Literal {
    /// Null.
    Null,
    /// For booleans.
    Boolean(bool),
    /// For any numbers: `digits` times ten to the power of `exponent`.
    Decimal {
        /// The integer that the digits spell.
        digits: i256,
        /// Negative for places after the point.
        exponent: i32,
    },
    /// For any numbers. Beside integers and decimals, a fraction is the shortest decimal that rounds
    /// to it, so `0.05` is five hundredths.
    Float(f64),
    /// For text and binary.
    Bytes(Vec<u8>),
    /// For dates, and timestamps without a time zone: nanoseconds since 1970.
    LocalTime(i128),
    /// For timestamps with a time zone: nanoseconds since 1970 in UTC.
    Instant(i128),
    /// For times of day: nanoseconds since midnight.
    TimeOfDay(i64),
    /// For durations, in nanoseconds.
    Duration(i128),
}

macro_rules! literals {
    ($($($source:ty),+ => |$value:ident| $literal:expr;)+) => {$($(
        impl From<$source> for Literal {
            #[allow(clippy::useless_conversion, reason = "the other types need it")]
            fn from($value: $source) -> Self {
                $literal
            }
        }
    )+)+};
}

literals! {
    bool => |value| Self::Boolean(value);
    i8, i16, i32, i64, i128, u8, u16, u32, u64 => |value| {
        Self::Decimal { digits: i256::from_i128(value.into()), exponent: 0 }
    };
    f32, f64 => |value| Self::Float(value.into());
    &str, String, &[u8], Vec<u8> => |value| Self::Bytes(value.into());
}

impl<T: Into<Self>> From<Option<T>> for Literal {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// The keys of a column that equal a literal: from the first that is not below it to the first that
/// is above it. Either may lie outside the type's range.
pub(super) type Bounds = (Key<'static>, Key<'static>);

const NANOSECONDS_PER_DAY: i64 = 86_400_000_000_000;

impl Literal {
    pub(super) fn is_nan(&self) -> bool {
        matches!(self, Self::Float(value) if value.is_nan())
    }

    /// `None` if the two cannot be compared. It is neither null nor NaN.
    pub(super) fn bounds(&self, data_type: &DataType) -> Option<Bounds> {
        use DataType::*;
        let in_ticks = |nanoseconds: i128, tick: i64| {
            Some(quotient(i256::from_i128(nanoseconds), Some(tick.into())))
        };
        let tick = |unit: &TimeUnit| match unit {
            TimeUnit::Second => 1_000_000_000,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1_000,
            TimeUnit::Nanosecond => 1,
        };
        let (low, high) = match (self, data_type) {
            (Self::Bytes(bytes), _) if Order::of(data_type) == Order::Bytes => {
                let next = [bytes.as_slice(), &[0]].concat();
                return Some((Key::Bytes(bytes.clone().into()), Key::Bytes(next.into())));
            }
            (&Self::Boolean(value), Boolean) => {
                Some(quotient(i64::from(value).into(), Some(i256::ONE)))
            }
            (_, Float16 | Float32 | Float64) => Some(among_floats(self.as_float()?, data_type)),
            (
                _,
                &(Decimal32(_, scale)
                | Decimal64(_, scale)
                | Decimal128(_, scale)
                | Decimal256(_, scale)),
            ) => self.scaled(scale),
            _ if data_type.is_integer() => self.scaled(0),
            (&Self::LocalTime(time), Date32) => in_ticks(time, NANOSECONDS_PER_DAY),
            (&Self::LocalTime(time), Date64) => in_ticks(time, tick(&TimeUnit::Millisecond)),
            (&Self::LocalTime(time), Timestamp(unit, None))
            | (&Self::Instant(time), Timestamp(unit, Some(_)))
            | (&Self::Duration(time), Duration(unit)) => in_ticks(time, tick(unit)),
            (&Self::TimeOfDay(time), Time32(unit) | Time64(unit)) => {
                in_ticks(time.into(), tick(unit))
            }
            _ => None,
        }?;
        Some((Key::Number(low), Key::Number(high)))
    }

    fn as_float(&self) -> Option<f64> {
        match self {
            Self::Float(value) => Some(*value),
            Self::Decimal { digits, exponent } => format!("{digits}e{exponent}").parse().ok(),
            _ => None,
        }
    }

    /// Among integers that count units of ten to the power of `-scale`.
    fn scaled(&self, scale: i8) -> Option<(i256, i256)> {
        let beyond = |is_negative| {
            let end = if is_negative { i256::MIN } else { i256::MAX };
            (end, end)
        };
        let (digits, exponent) = match *self {
            Self::Decimal { digits, exponent } => (digits, exponent),
            Self::Float(value) if value.fract() == 0.0 || value.is_infinite() => {
                let Some(digits) = i256::from_f64(value).filter(|_| value.abs() < 1e76) else {
                    return Some(beyond(value < 0.0));
                };
                (digits, 0)
            }
            Self::Float(value) => {
                let text = format!("{value:e}");
                let (mantissa, exponent) = text.split_once('e')?;
                let places = mantissa.split_once('.').map_or(0, |(_, places)| places.len() as i32);
                (mantissa.replace('.', "").parse().ok()?, exponent.parse::<i32>().ok()? - places)
            }
            _ => return None,
        };
        let shift = exponent.saturating_add(scale.into());
        let power = i256::from(10).checked_pow(shift.unsigned_abs());
        if shift < 0 || digits == i256::ZERO {
            return Some(quotient(digits, power));
        }
        let product = power.and_then(|power| digits.checked_mul(power));
        Some(product.map_or(beyond(digits.is_negative()), |value| quotient(value, Some(i256::ONE))))
    }
}

/// The first integer that is not below the quotient, and the first above it. The divisor is
/// positive, or too large to hold.
fn quotient(dividend: i256, divisor: Option<i256>) -> (i256, i256) {
    let (whole, rest) =
        divisor.map_or((i256::ZERO, dividend), |divisor| (dividend / divisor, dividend % divisor));
    let above =
        if rest.is_negative() { whole } else { whole.checked_add(i256::ONE).unwrap_or(whole) };
    (if rest == i256::ZERO { whole } else { above }, above)
}

fn among_floats(value: f64, data_type: &DataType) -> (i256, i256) {
    let (lowest, highest) = key_range(data_type).expect("floats are numbers");
    let first_where = |holds: &dyn Fn(f64) -> bool| {
        let (mut low, mut high) = (lowest.as_i128(), highest.as_i128() + 1);
        while low < high {
            let middle = (low + high) >> 1;
            // The NaNs lie at both ends.
            let float = float_at(middle as i64, data_type);
            match if float.is_nan() { middle > 0 } else { holds(float) } {
                true => high = middle,
                false => low = middle + 1,
            }
        }
        i256::from_i128(low)
    };
    (first_where(&|float| float >= value), first_where(&|float| float > value))
}
