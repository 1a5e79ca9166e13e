//! Drops the rows that cannot meet a condition, by statistics, page indexes and Bloom filters.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use arrow_array::ArrayRef;
use arrow_schema::Field;
use itertools::Itertools;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{ColumnOrder, SortOrder, Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::page_index::PageIndexBuilder;

use super::Read;
use super::indexes::{Chunk, PageIndex};
use super::rows::{Part, Rows};
use crate::Result;
use crate::error::without_panic;
use crate::predicate::{Condition, Key, Keys, Order, Test};
use crate::registry::{Conversion, Layout};

pub(super) fn prune(read: &Read, condition: &Condition) -> Result<Vec<Part>> {
    let narrow = |part: &Part, may_read| -> Result<Option<Part>> {
        Ok(part.with_rows(candidates(read, condition, part, may_read, &mut HashMap::new())?))
    };
    // Indexes are read only for the row groups that the footer leaves.
    let parts: Vec<Part> =
        read.parts.iter().map(|part| narrow(part, false)).flatten_ok().try_collect()?;
    Ok(read.context.map(parts, true, |part| narrow(&part, true))?.into_iter().flatten().collect())
}

/// Those of a part's rows that may meet the condition. A column's index is read once.
fn candidates(
    read: &Read,
    condition: &Condition,
    part: &Part,
    may_read: bool,
    indexes: &mut HashMap<usize, Option<PageIndex>>,
) -> Result<Rows> {
    let mut each = |condition| candidates(read, condition, part, may_read, indexes);
    match condition {
        Condition::Joined { parts, needs_all: true } => {
            parts.iter().try_fold(part.rows.clone(), |all, next| Ok(all.intersection(&each(next)?)))
        }
        Condition::Joined { parts, needs_all: false } => {
            parts.iter().try_fold(Rows::default(), |any, next| Ok(any.union(&each(next)?)))
        }
        Condition::Test(test) if let Some(filling) = &read.columns[test.column].filling => {
            let passes = test.on_host(&filling.value(read, &test.data_type, part)).value(0);
            Ok(if passes { part.rows.clone() } else { Rows::default() })
        }
        Condition::Test(test)
            if test.data_type.is_nested() || read.columns[test.column].stored.is_empty() =>
        {
            Ok(part.rows.clone())
        }
        Condition::Test(test) => {
            let column = &read.columns[test.column];
            let tested =
                Tested { test, chunk: Chunk { read, column, leaf: column.stored[0], part } };
            if !tested.may_pass(may_read)? {
                return Ok(Rows::default());
            }
            let index = match indexes.entry(test.column) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    new.insert(if may_read { tested.chunk.page_index()? } else { None })
                }
            };
            let pages = index.as_ref().map_or(Ok(None), |index| tested.passing_pages(index))?;
            Ok(pages.map_or_else(|| part.rows.clone(), |pages| part.rows.intersection(&pages)))
        }
    }
}

/// What statistics say of some rows. Any of it may be missing.
#[derive(Default)]
struct Summary<'a> {
    /// Bounds that were cut short still enclose the values.
    bounds: Option<(Key<'a>, Key<'a>)>,
    nulls: Option<u64>,
    nans: Option<u64>,
}

/// The least and the greatest values of row groups or pages, as arrays of the column's type.
struct Extremes(Option<[ArrayRef; 2]>);

impl Extremes {
    fn at(&self, index: usize) -> Option<(Key<'_>, Key<'_>)> {
        let [least, greatest] = self.0.as_ref()?;
        Keys::new(least).get(index).zip(Keys::new(greatest).get(index))
    }
}

struct Tested<'a> {
    test: &'a Test,
    chunk: Chunk<'a>,
}

impl Tested<'_> {
    fn null_may_pass(&self, summary: &Summary) -> bool {
        self.test.passes_null && summary.nulls != Some(0)
    }

    fn value_may_pass(&self, summary: Summary, rows: usize) -> bool {
        summary.nulls != Some(rows as u64)
            && self.test.may_pass(summary.bounds, summary.nans != Some(0))
    }

    /// Before files declared an order, writers compared everything as signed, even bytes.
    fn has_our_order(&self, is_deprecated: bool) -> bool {
        let stored = self.chunk.metadata().column_descr();
        let is_signed_number = matches!(self.test.order, Order::Signed | Order::Float)
            && !matches!(stored.physical_type(), Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY);
        let orders = self.chunk.footer().file_metadata().column_orders();
        match orders.and_then(|orders| orders.get(self.chunk.leaf)) {
            _ if stored.physical_type() == Type::INT96 || self.test.order == Order::Unordered => {
                false
            }
            None | Some(ColumnOrder::UNDEFINED) => is_signed_number,
            Some(
                ColumnOrder::TYPE_DEFINED_ORDER(SortOrder::SIGNED | SortOrder::UNSIGNED)
                | ColumnOrder::IEEE_754_TOTAL_ORDER,
            ) => is_signed_number || !is_deprecated,
            Some(_) => false,
        }
    }

    /// Bounds that arrow-rs cannot convert are as good as none.
    fn extremes(
        &self,
        is_deprecated: bool,
        count: usize,
        convert: impl FnOnce(StatisticsConverter) -> Result<[ArrayRef; 2], ParquetError>,
    ) -> Extremes {
        let field = Field::new("", self.test.data_type.clone(), true);
        let stored = self.chunk.read.metadata.parquet_schema();
        let convert =
            || convert(StatisticsConverter::from_column_index(self.chunk.leaf, &field, stored)?);
        let fits =
            |array: &ArrayRef| (array.data_type(), array.len()) == (field.data_type(), count);
        let arrays =
            self.has_our_order(is_deprecated).then(|| without_panic(convert).ok()).flatten();
        Extremes(arrays.filter(|arrays| arrays.iter().all(fits)))
    }

    /// Whether any row of the row group may.
    fn may_pass(&self, may_read: bool) -> Result<bool> {
        let group = self.chunk.read.sequence.metadata(self.chunk.part.row_group);
        let statistics = self.chunk.metadata().statistics();
        let is_deprecated = statistics.is_some_and(|statistics| statistics.is_min_max_deprecated());
        let extremes = self.extremes(is_deprecated, 1, |converter| {
            Ok([converter.row_group_mins([group])?, converter.row_group_maxes([group])?])
        });
        let summary = statistics.map_or_else(Summary::default, |statistics| Summary {
            bounds: extremes.at(0),
            nulls: statistics.null_count_opt(),
            nans: statistics.nan_count_opt(),
        });
        Ok(self.null_may_pass(&summary)
            || (self.value_may_pass(summary, self.chunk.part.len)
                && (!may_read || self.may_hold_listed_value()?)))
    }

    fn may_hold_listed_value(&self) -> Result<bool> {
        let layout = Layout::of(self.chunk.metadata().column_descr(), &self.test.data_type);
        let Some((values, layout)) = self.test.listed_values().zip(layout.ok()) else {
            return Ok(true);
        };
        let as_stored = |mut value: Vec<u8>| {
            match layout.conversion {
                Conversion::Binary | Conversion::Text => {}
                Conversion::Verbatim if self.test.order == Order::Bytes => {}
                Conversion::Integer | Conversion::Verbatim => value.truncate(layout.stored_width),
                Conversion::BigEndianInteger if layout.stored_width > 0 => {
                    value.truncate(layout.stored_width);
                    value.reverse();
                }
                _ => return None,
            }
            Some(value)
        };
        let Some(values) = values.into_iter().map(as_stored).collect::<Option<Vec<_>>>() else {
            return Ok(true);
        };
        let filter = self.chunk.bloom_filter()?;
        Ok(filter.is_none_or(|filter| values.iter().any(|value| filter.check(value.as_slice()))))
    }

    /// The rows of the pages that may pass, unless the halves of the index disagree.
    fn passing_pages(&self, (pages, offsets): &PageIndex) -> Result<Option<Rows>> {
        let boundaries = self.chunk.indexed_boundaries(offsets)?;
        let (count, leaf) = (boundaries.len() - 1, self.chunk.leaf);
        if pages.num_pages() != count as u64 {
            return Ok(None);
        }
        let extremes = self.extremes(false, count, |converter| {
            let mut index = PageIndexBuilder::try_new(1, leaf + 1)?;
            index.try_put_column_index(pages.clone(), 0, leaf)?;
            index.try_put_offset_index(offsets.clone(), 0, leaf)?;
            let index = index.try_build()?;
            Ok([converter.data_page_mins(&index, &[0])?, converter.data_page_maxes(&index, &[0])?])
        });
        let counted =
            |counts: Option<&Vec<i64>>, page: usize| u64::try_from(*counts?.get(page)?).ok();
        let ranges = boundaries.iter().tuple_windows().map(|(page, next)| page.row..next.row);
        let passing = ranges.enumerate().filter(|(page, rows)| {
            let summary = Summary {
                bounds: extremes.at(*page),
                nulls: counted(pages.null_counts(), *page),
                nans: counted(pages.nan_counts(), *page),
            };
            self.null_may_pass(&summary) || self.value_may_pass(summary, rows.len())
        });
        Ok(Some(passing.map(|(_, rows)| rows).collect()))
    }
}
