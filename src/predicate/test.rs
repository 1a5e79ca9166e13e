//! A condition on one column, as the keys at which its answer flips.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_buffer::{BooleanBuffer, i256};
use arrow_schema::DataType;
use itertools::Itertools;

use super::literal::Bounds;
use super::order::{Key, Keys, Order, flip_negative, key_range};
use super::{Comparison, Literal};

/// A longer range of numbers is not worth looking up one by one.
const MOST_IN_A_ROW: i64 = 16;

#[derive(Clone)]
pub(crate) struct Test {
    pub column: usize,
    /// Of the column's values, if it is a dictionary.
    pub data_type: DataType,
    pub order: Order,
    /// Rising, and within the type's range. A key at a cut has the answer of those above it.
    pub cuts: Vec<Key<'static>>,
    pub passes_below: bool,
    pub passes_null: bool,
    /// For floats, the keys that are not NaN.
    numbers: Option<Bounds>,
}

impl Test {
    /// Nothing passes it.
    fn new(column: usize, data_type: &DataType) -> Self {
        let data_type = match data_type {
            DataType::Dictionary(_, values) => values,
            other => other,
        };
        let (order, infinite) = (Order::of(data_type), |sign| Literal::Float(sign * f64::INFINITY));
        let ends = infinite(-1.0).bounds(data_type).zip(infinite(1.0).bounds(data_type));
        Self {
            column,
            data_type: data_type.clone(),
            order,
            cuts: Vec::new(),
            passes_below: false,
            passes_null: false,
            numbers: ends.filter(|_| order == Order::Float).map(|(low, high)| (low.0, high.1)),
        }
    }

    /// Fails with the literal, if the column cannot be compared with it.
    pub(super) fn compare<'a>(
        column: usize,
        data_type: &DataType,
        comparison: Comparison,
        literal: &'a Literal,
    ) -> Result<Self, &'a Literal> {
        let mut test = Self::new(column, data_type);
        if *literal == Literal::Null || test.data_type == DataType::Null {
            return Ok(test);
        }
        test.passes_below = comparison == Comparison::NotEqual;
        let Some((from, to)) = test.bounds(literal)? else { return Ok(test) };
        let (lowest, beyond) = test.numbers.clone().unzip();
        let cuts = match comparison {
            Comparison::Equal | Comparison::NotEqual => [Some(from), Some(to)],
            Comparison::Less => [lowest, Some(from)],
            Comparison::LessOrEqual => [lowest, Some(to)],
            Comparison::Greater => [Some(to), beyond],
            Comparison::GreaterOrEqual => [Some(from), beyond],
        };
        test.passes_below |= cuts[0].is_none();
        Ok(test.flipping_at(cuts.into_iter().flatten()))
    }

    pub(super) fn is_in<'a>(
        column: usize,
        data_type: &DataType,
        literals: &'a [Literal],
        is_negated: bool,
    ) -> Result<Self, &'a Literal> {
        let mut test = Self::new(column, data_type);
        test.passes_null = is_negated != literals.contains(&Literal::Null);
        let can_match =
            |literal: &&Literal| **literal != Literal::Null && test.data_type != DataType::Null;
        let mut ranges: Vec<Bounds> = literals
            .iter()
            .filter(can_match)
            .map(|literal| test.bounds(literal))
            .flatten_ok()
            .try_collect()?;
        // The NaNs are all but the numbers, so those flip the answer back.
        let numbers = test.numbers.clone().filter(|_| literals.iter().any(Literal::is_nan));
        test.passes_below = is_negated != numbers.is_some();
        ranges.sort();
        ranges.dedup();
        Ok(test.flipping_at(ranges.into_iter().chain(numbers).flat_map(<[Key; 2]>::from)))
    }

    /// `None` for NaN, which equals nothing.
    fn bounds<'a>(&self, literal: &'a Literal) -> Result<Option<Bounds>, &'a Literal> {
        match literal.is_nan() && self.data_type.is_numeric() {
            true => Ok(None),
            false => literal.bounds(&self.data_type).map(Some).ok_or(literal),
        }
    }

    fn flipping_at(mut self, cuts: impl Iterator<Item = Key<'static>>) -> Self {
        let range = key_range(&self.data_type);
        for (count, cut) in cuts.sorted().dedup_with_count() {
            match (&cut, range) {
                _ if count % 2 == 0 => {}
                (Key::Number(cut), Some((lowest, _))) if *cut <= lowest => {
                    self.passes_below ^= true
                }
                (Key::Number(cut), Some((_, highest))) if *cut > highest => {}
                _ => self.cuts.push(cut),
            }
        }
        self
    }

    fn rank(&self, key: &Key) -> usize {
        self.cuts.partition_point(|cut| cut <= key)
    }

    fn passes(&self, rank: usize) -> bool {
        (rank % 2 == 1) != self.passes_below
    }

    pub fn on_host(&self, array: &dyn Array) -> BooleanBuffer {
        let values = match array.as_any_dictionary_opt() {
            _ if self.cuts.is_empty() || array.null_count() == array.len() => {
                BooleanBuffer::collect_bool(array.len(), |_| self.passes_below)
            }
            Some(dictionary) => {
                let (entries, keys) =
                    (self.on_host(dictionary.values()), dictionary.normalized_keys());
                BooleanBuffer::collect_bool(keys.len(), |row| entries.value(keys[row]))
            }
            None => self.of_values(&Keys::new(array), array.len()),
        };
        match array.logical_nulls() {
            Some(nulls) if self.passes_null => &values | &!nulls.inner(),
            Some(nulls) => &values & nulls.inner(),
            None => values,
        }
    }

    fn of_values(&self, keys: &Keys, rows: usize) -> BooleanBuffer {
        let Some(key) = keys.narrow() else {
            return BooleanBuffer::collect_bool(rows, |row| self.passes(self.rank(&keys.at(row))));
        };
        let cuts = self.cuts.iter().filter_map(|cut| match cut {
            Key::Number(cut) => Some(cut.as_i128()),
            Key::Bytes(_) => None,
        });
        let cuts = cuts.collect_vec();
        BooleanBuffer::collect_bool(rows, |row| {
            let key = key(row);
            self.passes(cuts.partition_point(|&cut| cut <= key))
        })
    }

    /// Whether a value may pass, given bounds that hold for all but NaN.
    pub fn may_pass(&self, bounds: Option<(Key, Key)>, may_have_nan: bool) -> bool {
        let is_number = |key: &Key| {
            self.numbers.as_ref().is_none_or(|(lowest, beyond)| lowest <= key && key < beyond)
        };
        if may_have_nan && self.numbers.is_some() && self.passes_below {
            return true;
        }
        match bounds.filter(|(low, high)| low <= high && is_number(low) && is_number(high)) {
            Some((low, high)) => {
                self.passes(self.rank(&low)) || self.rank(&low) != self.rank(&high)
            }
            None => self.passes_below || !self.cuts.is_empty(),
        }
    }

    /// The values that pass, if it is a list of them: little-endian and extended, for numbers.
    pub fn listed_values(&self) -> Option<Vec<Vec<u8>>> {
        if self.passes_below || !self.cuts.len().is_multiple_of(2) {
            return None;
        }
        let bits = |key: i256| match (self.order, self.data_type.primitive_width()) {
            (Order::Float, Some(width)) => flip_negative(key.as_i128() as i64, width).into(),
            _ => key,
        };
        let mut values = Vec::new();
        for range in self.cuts.iter().tuples() {
            match range {
                (&Key::Number(from), &Key::Number(to))
                    if to.checked_sub(from)? <= i256::from(MOST_IN_A_ROW) =>
                {
                    let keys = (0..(to - from).as_i128()).map(|step| from + i256::from_i128(step));
                    values.extend(keys.map(|key| bits(key).to_le_bytes().to_vec()));
                }
                (Key::Bytes(from), Key::Bytes(to)) if to.strip_suffix(&[0]) == Some(from) => {
                    values.push(from.to_vec());
                }
                _ => return None,
            }
        }
        Some(values)
    }
}
