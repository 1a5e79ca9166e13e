//! Decodes a column with arrow-rs.

use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, Fields, TimeUnit};
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Type;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{Int96, Int96Type};
use parquet::errors::ParquetError;
use parquet::file::serialized_reader::SerializedPageReader;
use rayon::prelude::*;

use super::Read;
use crate::pipeline::concatenated;
use crate::registry::Fault;
use crate::source::Watched;
use crate::{DeviceArray, Error, Place, Result};

/// arrow-rs reserves memory for a whole batch before it has seen a page, and a footer can lie.
const LARGEST_BATCH: usize = 1 << 22;

/// One array, unless its offsets or dictionary keys would overflow.
pub(super) fn decode(read: &Read, column: usize, row_groups: &[usize]) -> Result<Vec<DeviceArray>> {
    // Parts cost a concatenation, so there are only as many as it takes to keep the threads busy.
    let cpu_columns = read.columns.iter().filter(|column| column.layout.is_none()).count();
    let parts = (2 * rayon::current_num_threads()).div_ceil(cpu_columns.max(1));
    let parts = row_groups.par_chunks(row_groups.len().div_ceil(parts));
    let parts: Vec<Result<Vec<ArrayRef>>> =
        parts.map(|part| decode_part(read, column, part)).collect();
    let arrays: Vec<ArrayRef> = parts.into_iter().flatten_ok().try_collect()?;
    concatenated(arrays)
        .iter()
        .map(|array| {
            DeviceArray::from(array.as_ref())
                .placed(read.context.result_gpu(&read.columns[column].field))
        })
        .collect()
}

fn decode_part(read: &Read, column: usize, row_groups: &[usize]) -> Result<Vec<ArrayRef>> {
    for (&row_group, &leaf) in row_groups.iter().cartesian_product(&read.columns[column].leaves) {
        read.chunk_range(column, leaf, row_group)?;
    }
    check_timestamps(read, column, row_groups)?;
    let rows = read.rows(row_groups);
    let mut batch_size = rows.min(LARGEST_BATCH);
    let arrays = loop {
        match read_batches(read, column, row_groups, batch_size) {
            // This is all that tells a batch which is too large for its offsets from bad data.
            Err(Error::Corrupt { problem, .. })
                if batch_size > 1 && problem.to_lowercase().contains("overflow") =>
            {
                batch_size = batch_size.div_ceil(4);
            }
            result => break result?,
        }
    };
    let found: usize = arrays.iter().map(Array::len).sum();
    if found != rows {
        let place = Place {
            row_group: row_groups.iter().copied().exactly_one().ok(),
            ..read.column_place(column)
        };
        return Err(
            place.corrupt(format!("the pages hold {found} rows, and the footer says {rows}"))
        );
    }
    Ok(arrays)
}

fn read_batches(
    read: &Read,
    column: usize,
    row_groups: &[usize],
    batch_size: usize,
) -> Result<Vec<ArrayRef>> {
    let source = Watched::new(&read.context.source);
    let work = || {
        let leaves = read.columns[column].leaves.iter().copied();
        ParquetRecordBatchReaderBuilder::new_with_metadata(source.clone(), read.metadata.clone())
            .with_projection(ProjectionMask::leaves(read.metadata.parquet_schema(), leaves))
            .with_row_groups(row_groups.to_vec())
            .with_batch_size(batch_size)
            .build()?
            .map(|batch| Ok(batch?.column(0).clone()))
            .collect()
    };
    source.run(work, |offset| locate(read, column, row_groups, offset))
}

/// The page whose header is at `offset`.
fn locate(read: &Read, column: usize, row_groups: &[usize], offset: Option<u64>) -> Place {
    let mut chunks = row_groups.iter().cartesian_product(&read.columns[column].leaves);
    let found = chunks.find_map(|(&row_group, &leaf)| {
        let offset = offset?;
        let mut rest = read
            .chunk_range(column, leaf, row_group)
            .ok()
            .filter(|range| range.contains(&offset))?;
        let mut page = 0;
        while rest.start < offset
            && let Ok(header) = read.context.source.page_header(rest.clone(), Place::default)
        {
            (rest.start, page) = (rest.start + header.page_len() as u64, page + 1);
        }
        Some(read.place(column, row_group).at_page(page))
    });
    found.unwrap_or_else(|| read.column_place(column))
}

/// arrow-rs silently wraps INT96 timestamps that do not fit in nanoseconds.
fn check_timestamps(read: &Read, column: usize, row_groups: &[usize]) -> Result<()> {
    let (stored, leaves) = (read.metadata.parquet_schema(), &read.columns[column].leaves);
    let mut suspects = Vec::new();
    Fields::from([read.columns[column].field.clone()]).filter_leaves(|index, field| {
        let values = match field.data_type() {
            DataType::Dictionary(_, values) => values,
            other => other,
        };
        let leaf =
            leaves.get(index).filter(|&&leaf| stored.column(leaf).physical_type() == Type::INT96);
        suspects.extend(
            leaf.filter(|_| matches!(values, DataType::Timestamp(TimeUnit::Nanosecond, _))),
        );
        true
    });
    for (&row_group, &leaf) in row_groups.iter().cartesian_product(suspects) {
        let source = Watched::new(&read.context.source);
        let place = |offset| locate(read, column, &[row_group], offset);
        if !source.run(|| fits_in_nanoseconds(read, &source, leaf, row_group), place)? {
            return Err(read.place(column, row_group).unsupported(Fault::TimestampOverflow));
        }
    }
    Ok(())
}

fn fits_in_nanoseconds(
    read: &Read,
    source: &Watched,
    leaf: usize,
    row_group: usize,
) -> Result<bool, ParquetError> {
    let chunk = read.chunk(leaf, row_group);
    let pages =
        SerializedPageReader::new(source.clone().into(), chunk, read.rows(&[row_group]), None)?;
    let mut reader = ColumnReaderImpl::<Int96Type>::new(chunk.column_descr_ptr(), Box::new(pages));
    // Wrapping moves a value by centuries.
    let fits = |value: &Int96| value.to_seconds().abs_diff(value.to_nanos() / 1_000_000_000) <= 1;
    loop {
        let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
        let (_, _, levels) = reader.read_records(
            1 << 16,
            Some(&mut definitions),
            Some(&mut repetitions),
            &mut values,
        )?;
        if levels == 0 || !values.iter().all(fits) {
            return Ok(levels == 0);
        }
    }
}
