//! Seeded predicates, each with the rows that meet it according to arrow-rs.

use std::cmp::Ordering;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal256Type, Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_cast::cast;
use arrow_ord::ord::make_comparator;
use arrow_schema::{DataType, TimeUnit};
use gpudecode::{Comparison, Literal, Predicate};
use itertools::Itertools;

use super::dice::Dice;

pub fn random_predicate(
    dice: &mut Dice,
    batch: &RecordBatch,
    depth: usize,
) -> (Predicate, Vec<bool>) {
    if depth > 0 && dice.roll(0..3) == 0 {
        let [(first, left), (second, right)] =
            [(); 2].map(|()| random_predicate(dice, batch, depth - 1));
        let pairs = left.into_iter().zip(right);
        return match dice.flip() {
            true => (first.and(second), pairs.map(|(left, right)| left && right).collect()),
            false => (first.or(second), pairs.map(|(left, right)| left || right).collect()),
        };
    }
    let index = dice.roll(0..batch.num_columns());
    let (name, column) = (batch.schema().field(index).name().clone(), plain(batch.column(index)));
    let nulls = column.logical_nulls();
    let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
    let rows = 0..column.len();
    let is_ordered = !column.data_type().is_nested()
        && !matches!(column.data_type(), DataType::Null | DataType::Interval(_));
    if !is_ordered || dice.roll(0..8) == 0 {
        return match dice.flip() {
            true => (Predicate::is_null(name), rows.map(is_null).collect()),
            false => (Predicate::is_not_null(name), rows.map(|row| !is_null(row)).collect()),
        };
    }

    let total = make_comparator(&column, &column, Default::default()).unwrap();
    let order = |row, other| match column.as_primitive_opt::<Float64Type>() {
        _ if is_null(row) || is_null(other) => None,
        Some(floats) => floats.value(row).partial_cmp(&floats.value(other)),
        None => Some(total(row, other)),
    };
    let literal = |row| if is_null(row) { Literal::Null } else { literal(&column.slice(row, 1)) };
    if dice.roll(0..3) == 0 {
        let listed = (0..dice.roll(0..5)).map(|_| dice.roll(rows.clone())).collect_vec();
        let is_nan = |row| !is_null(row) && order(row, row).is_none();
        let matches = |row, other| {
            order(row, other) == Some(Ordering::Equal)
                || (is_null(row) && is_null(other))
                || (is_nan(row) && is_nan(other))
        };
        let found = rows.map(|row| listed.iter().any(|&other| matches(row, other)));
        let literals = listed.iter().copied().map(literal);
        return match dice.flip() {
            true => (Predicate::is_in(name, literals), found.collect()),
            false => (Predicate::not_in(name, literals), found.map(|found| !found).collect()),
        };
    }
    let (comparison, holds) = dice.pick::<(_, fn(Ordering) -> bool)>(&[
        (Comparison::Equal, Ordering::is_eq),
        (Comparison::NotEqual, Ordering::is_ne),
        (Comparison::Less, Ordering::is_lt),
        (Comparison::LessOrEqual, Ordering::is_le),
        (Comparison::Greater, Ordering::is_gt),
        (Comparison::GreaterOrEqual, Ordering::is_ge),
    ]);
    let other = dice.roll(rows.clone());
    let unordered = |row| comparison == Comparison::NotEqual && !is_null(row) && !is_null(other);
    let passes = rows.map(|row| order(row, other).map_or(unordered(row), holds));
    (Predicate::compare(name, comparison, literal(other)), passes.collect())
}

fn plain(column: &ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Dictionary(_, values) => plain(&cast(column, values).unwrap()),
        floats if floats.is_floating() => cast(column, &DataType::Float64).unwrap(),
        _ => column.clone(),
    }
}

fn literal(value: &ArrayRef) -> Literal {
    use DataType::*;
    let as_type = |data_type| cast(value, &data_type).unwrap();
    let nanoseconds = |unit: &TimeUnit| {
        let ticks =
            as_type(if value.data_type().primitive_width() == Some(4) { Int32 } else { Int64 });
        let ticks = cast(&ticks, &Int64).unwrap().as_primitive::<Int64Type>().value(0);
        i128::from(ticks) * 1000i128.pow(3 - *unit as u32)
    };
    let decimal = |scale: i8| Literal::Decimal {
        digits: as_type(Decimal256(76, scale)).as_primitive::<Decimal256Type>().value(0),
        exponent: (-scale).into(),
    };
    match value.data_type() {
        Boolean => value.as_boolean().value(0).into(),
        Float64 => value.as_primitive::<Float64Type>().value(0).into(),
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
            decimal(*scale)
        }
        integer if integer.is_integer() => decimal(0),
        Date32 => Literal::LocalTime(86_400 * nanoseconds(&TimeUnit::Second)),
        Date64 => Literal::LocalTime(nanoseconds(&TimeUnit::Millisecond)),
        Timestamp(unit, None) => Literal::LocalTime(nanoseconds(unit)),
        Timestamp(unit, Some(_)) => Literal::Instant(nanoseconds(unit)),
        Duration(unit) => Literal::Duration(nanoseconds(unit)),
        Time32(unit) | Time64(unit) => Literal::TimeOfDay(nanoseconds(unit) as i64),
        _ => as_type(Binary).as_binary::<i32>().value(0).into(),
    }
}
