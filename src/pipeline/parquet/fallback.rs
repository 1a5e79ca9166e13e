//! Decodes columns with arrow-rs, for the result or for a row filter.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, RecordBatch};
use arrow_schema::{DataType, Fields, TimeUnit};
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowPredicate, ParquetRecordBatchReaderBuilder, RowSelectionPolicy,
};
use parquet::basic::Type;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{Int96, Int96Type};
use parquet::errors::ParquetError;
use parquet::file::serialized_reader::SerializedPageReader;
use rayon::prelude::*;

use super::Read;
use super::checked::{CheckedChunk, CheckedPages};
use super::claims::{Claim, Claims};
use super::expansion::{Expansion, Expansions};
use super::indexes::Chunk;
use super::plan::{Column, stored_leaves};
use super::rows::{Part, Rows, narrow, selection, wanted_rows};
use super::walk::walk;
use crate::describe::types::least_row_bytes;
use crate::describe::{footer, schema};
use crate::pipeline::{concatenated, total};
use crate::registry::Fault;
use crate::source::{Coming, Source, Watched};
use crate::{DeviceArray, Error, Limits, Place, Result};

/// arrow-rs reserves memory for a whole batch before it has seen a page, and a footer can lie.
const LARGEST_BATCH: usize = 1 << 22;
const FILTER_BATCH: usize = 8192;

/// Some of a pass's parts, for one thread, and each of their files.
pub(super) struct Share {
    parts: Range<usize>,
    files: Vec<Coming>,
}

/// Shares may cost a concatenation, so there are only as many as it takes to keep the threads busy.
pub(super) fn ask_for_shares(read: &Read, columns: &[Column], parts: &[Part]) -> Vec<Share> {
    let cpu_columns = read.columns.len() - read.gpu_columns;
    let shares =
        (2 * read.context.backend.threads().current_num_threads()).div_ceil(cpu_columns.max(1));
    let len = parts.len().div_ceil(shares);
    let shares = parts.chunks(len).zip((0..).step_by(len)).map(|(parts, first)| {
        let files = by_file(read, parts).map(|parts| ask_for_chunks(read, columns, parts));
        Share { parts: first..first + parts.len(), files: files.collect() }
    });
    shares.collect()
}

/// The parts are all of one file, and there is at least one.
fn ask_for_chunks(read: &Read, columns: &[Column], parts: &[Part]) -> Coming {
    let chunks = parts.iter().cartesian_product(stored_leaves(columns));
    // A chunk that is out of bounds is refused before it is needed.
    parts[0].source(read).ask_for(
        chunks.filter_map(|(part, (column, leaf))| {
            read.chunk_range(column, leaf, part.row_group).ok()
        }),
    )
}

fn by_file<'a>(read: &'a Read, parts: &'a [Part]) -> impl Iterator<Item = &'a [Part]> {
    let file = |part: &Part| read.sequence.row_groups[part.row_group].file;
    parts.chunk_by(move |one, next| file(one) == file(next))
}

/// Each column's wanted rows: one array, unless its offsets or dictionary keys would overflow or nobody
/// needs that. They stay on the host if a condition is still to filter them.
pub(super) fn decode(
    read: &Read,
    columns: &[Column],
    parts: &[Part],
    shares: Vec<Share>,
    claims: &Claims,
) -> Result<Vec<Vec<DeviceArray>>> {
    check_sizes(read, columns.iter(), parts)?;
    let shares = shares.into_par_iter().flat_map_iter(|share| {
        let files = by_file(read, &parts[share.parts]).zip(share.files);
        files.map(|(parts, file)| decode_file(read, &file.wait()?, columns, parts, claims))
    });
    let batches: Vec<RecordBatch> =
        shares.collect::<Vec<_>>().into_iter().flatten_ok().try_collect()?;

    let in_file_order = columns.iter().filter_map(|column| column.stored.first()).sorted().dedup();
    let in_file_order = in_file_order.collect_vec();
    let arrays_of = |column: &Column| {
        // Every batch has all virtual columns, after those that were asked for.
        let index =
            column.stored.first().and_then(|first| in_file_order.binary_search(&first).ok());
        let arrays = batches.iter().filter_map(|batch| match index {
            Some(index) => batch.columns().get(index),
            None => batch.column_by_name(column.field.name()),
        });
        let arrays = arrays.cloned().collect();
        let arrays = if read.host_batch_rows().is_some() { arrays } else { concatenated(arrays) };
        let gpu = read.context.result_gpu(&column.field).filter(|_| read.condition.is_none());
        arrays.iter().map(|array| DeviceArray::from(array.as_ref()).placed(gpu)).collect()
    };
    columns.iter().map(arrays_of).collect()
}

/// Refuses rows whose columns the host could not hold together, though it might hold each.
pub(super) fn check_rows(read: &Read, parts: &[Part]) -> Result<()> {
    let on_cpu = read.columns.iter().filter(|column| !column.is_on_gpu());
    let row_bytes = total(on_cpu.clone().map(|column| least_row_bytes(column.field.data_type())));
    Limits::check_all_available(wanted_rows(parts).saturating_mul(row_bytes)).or_else(|error| {
        // The pages may show that the footer lies.
        check_sizes(read, on_cpu, parts).and(Err(error))
    })
}

fn check_sizes<'a>(
    read: &Read,
    mut columns: impl Iterator<Item = &'a Column>,
    parts: &[Part],
) -> Result<()> {
    columns.try_for_each(|column| {
        check_size(read, column, parts).map_err(|error| error.at(read.column_place(column)))
    })
}

/// Refuses rows that the pages do not hold, or that the host could not.
fn check_size(read: &Read, column: &Column, parts: &[Part]) -> Result<()> {
    let mut slot_bytes = 0usize;
    for (part, &leaf) in
        parts.iter().filter(|part| part.is_whole()).cartesian_product(&column.stored)
    {
        let chunk = Chunk { read, column, leaf, part };
        let ((entries, _), stored) =
            (chunk.entries(&chunk.range()?, 0, part.len)?, chunk.metadata().column_descr());
        slot_bytes = slot_bytes.saturating_add(entries.saturating_mul(footer::slot_bytes(stored)));
    }
    let row_bytes = wanted_rows(parts).saturating_mul(least_row_bytes(column.field.data_type()));
    let limits = read.context.backend.limits();
    // Batches are joined at the end.
    limits.check_available(
        (2 * limits.check_buffer(slot_bytes.max(row_bytes))?).min(limits.buffer_bytes),
    )
}

/// The rows to decode at a time. Small arrays stay in the caches, and reuse the memory of earlier ones.
fn chunk_rows(read: &Read, columns: &[Column], parts: &[Part]) -> usize {
    /// A batch that straddles two chunks is copied.
    const BATCHES_IN_CHUNK: usize = 4;
    const FEWEST_ROWS: usize = 8192;
    /// Long lists reach this first.
    const MOST_ENTRIES: usize = 1 << 22;
    let Some(batch_rows) = read.host_batch_rows() else { return usize::MAX };
    let chunks = columns.iter().flat_map(|column| read.chunks(&column.stored, &parts[..1]));
    let per_row = chunks.map(footer::entries).max().unwrap_or(0) / parts[0].len.max(1);
    let usual = batch_rows.saturating_mul(BATCHES_IN_CHUNK).max(FEWEST_ROWS);
    usual.min(MOST_ENTRIES / per_row.max(1)).max(batch_rows)
}

fn decode_file(
    read: &Read,
    file: &Arc<Source>,
    columns: &[Column],
    parts: &[Part],
    claims: &Claims,
) -> Result<Vec<RecordBatch>> {
    let mut batch_size =
        wanted_rows(parts).min(chunk_rows(read, columns, parts)).min(LARGEST_BATCH);
    loop {
        let mut batches = Vec::new();
        let keep = |batch| {
            batches.push(batch);
            Ok(())
        };
        match for_each_batch(read, file, columns, parts, batch_size, Some(claims), keep) {
            // This is all that tells a batch which is too large for its offsets from bad data.
            Err(Error::Corrupt { problem, .. })
                if batch_size > 1 && problem.to_lowercase().contains("overflow") =>
            {
                batch_size = batch_size.div_ceil(4);
            }
            result => return result.map(|()| batches),
        }
    }
}

/// The parts with only the rows that one predicate of a `RowFilter` keeps.
pub(super) fn filter(
    read: &Read,
    predicate: &mut dyn ArrowPredicate,
    parts: &[Part],
) -> Result<Vec<Part>> {
    let failed = |problem: String| {
        Error::InvalidArgument(format!("{}: the row filter {problem}", read.context.source.place()))
    };
    let (columns, mut kept, mut seen) = (read.project(predicate.projection())?, Rows::default(), 0);
    let row_bytes = total(columns.iter().map(|column| least_row_bytes(column.field.data_type())));
    read.context.backend.limits().check_available(row_bytes.saturating_mul(FILTER_BATCH))?;
    if parts.is_empty() {
        return Ok(Vec::new());
    }
    let file = ask_for_chunks(read, &columns, parts).wait()?;
    for_each_batch(read, &file, &columns, parts, FILTER_BATCH, None, |batch| {
        let rows = batch.num_rows();
        let mask = predicate.evaluate(batch).map_err(|error| failed(format!("failed: {error}")))?;
        if mask.len() != rows {
            return Err(failed(format!("gave {} answers for {rows} rows", mask.len())));
        }
        let passes =
            mask.nulls().map_or(mask.values().clone(), |nulls| mask.values() & nulls.inner());
        passes.set_slices().for_each(|(start, end)| kept.push(seen + start..seen + end));
        seen += rows;
        Ok(())
    })?;
    Ok(narrow(parts, &kept))
}

/// The parts are as for [`ask_for_chunks`]. With the claims of a pass, `take` keeps the batches.
fn for_each_batch(
    read: &Read,
    file: &Arc<Source>,
    columns: &[Column],
    parts: &[Part],
    batch_size: usize,
    kept: Option<&Claims>,
    mut take: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let first = &parts[0];
    let (source, footer) = (Watched::new(file), &read.sequence.file(first.row_group).footer);
    let (rows, claims) = (wanted_rows(parts), kept.cloned().unwrap_or_default());
    let most_rows = if kept.is_some() { rows } else { batch_size };
    let expansions = Arc::new(expansions(read, columns, most_rows, &claims));
    let mut pages = checked_pages(read, &source, columns, parts)?;
    pages.expansions = expansions.clone();
    columns.iter().try_for_each(|column| check_timestamps(read, file, column, parts))?;
    let place = |offset| locate(read, columns, parts, offset);
    let open = || {
        let leaves = columns.iter().flat_map(|column| column.stored.iter().copied());
        let metadata = match Arc::ptr_eq(footer, read.metadata.metadata()) {
            true => (*read.metadata).clone(),
            false => schema::with_schema(footer.clone(), read.metadata.schema())?,
        };
        let numbers = parts.iter().map(|part| read.sequence.row_groups[part.row_group].number);
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(pages, metadata)
            .with_projection(ProjectionMask::leaves(read.metadata.parquet_schema(), leaves))
            .with_row_groups(numbers.collect())
            // The other policy decodes pages that hold no wanted row.
            .with_row_selection_policy(RowSelectionPolicy::Selectors)
            .with_batch_size(batch_size);
        selection(parts)
            .into_iter()
            .fold(builder, |builder, rows| builder.with_row_selection(rows))
            .build()
    };
    let (mut reader, mut found) = (source.run(open, place)?, 0);
    while let Some(batch) = source.run(|| Ok(reader.next().transpose()?), place)? {
        found += batch.num_rows();
        take(batch)?;
        expansions.values().for_each(|expansion| expansion.lock().end_batch(kept.is_some()));
    }
    if found != rows {
        let row_group = read.sequence.place(first.row_group).row_group.filter(|_| parts.len() == 1);
        let problem = format!("the pages hold {found} rows, and the footer says {rows}");
        return Err(Place { row_group, ..place(None) }.corrupt(problem));
    }
    expansions.values().for_each(|expansion| expansion.lock().keep());
    Ok(())
}

/// A column's leaves that are stored as `physical`, each with the type that arrow-rs gives it.
fn leaves_of(read: &Read, column: &Column, physical: Type) -> Vec<(usize, DataType)> {
    let (stored, mut leaves) = (read.metadata.parquet_schema(), Vec::new());
    let is_wanted = |leaf: &&usize| stored.column(**leaf).physical_type() == physical;
    if column.stored.iter().any(|leaf| is_wanted(&leaf)) {
        Fields::from([column.field.clone()]).filter_leaves(|index, field| {
            let leaf = column.stored.get(index).filter(is_wanted);
            leaves.extend(leaf.map(|&leaf| (leaf, field.data_type().clone())));
            true
        });
    }
    leaves
}

fn expansions(read: &Read, columns: &[Column], rows: usize, claims: &Claims) -> Expansions {
    let leaves = columns.iter().flat_map(|column| leaves_of(read, column, Type::BYTE_ARRAY));
    let expansions = leaves.map(|(leaf, data_type)| {
        let is_flat = read.metadata.parquet_schema().column(leaf).max_rep_level() == 0;
        let claim = Claim::new(claims, read.context.backend.limits());
        (leaf, Expansion::new(&data_type, is_flat.then_some(rows), claim).into())
    });
    expansions.collect()
}

fn checked_pages(
    read: &Read,
    source: &Watched,
    columns: &[Column],
    parts: &[Part],
) -> Result<CheckedPages> {
    let mut chunks = Vec::new();
    for column in columns {
        for (part, &leaf) in parts.iter().cartesian_product(&column.stored) {
            let chunk = Chunk { read, column, leaf, part };
            chunks.push(CheckedChunk::new(leaf, chunk.range()?, chunk.metadata()));
        }
    }
    Ok(CheckedPages::new(source, &read.context.backend, chunks))
}

/// The page whose header is at `offset`.
fn locate(read: &Read, columns: &[Column], parts: &[Part], offset: Option<u64>) -> Place {
    let found =
        stored_leaves(columns).cartesian_product(parts).find_map(|((column, leaf), part)| {
            let offset = offset?;
            let range = read.chunk_range(column, leaf, part.row_group).ok();
            let range = range.filter(|range| range.contains(&offset))?;
            let pages =
                walk(part.source(read), range.clone(), 0, Place::default).map_while(Result::ok);
            let mut starts = [range.start].into_iter().chain(pages.map(|page| page.end.offset));
            let found = starts.find_position(|&start| start >= offset);
            let page = found.filter(|&(_, start)| start == offset).map(|(page, _)| page);
            Some(Place { page, ..read.place(column, part.row_group) })
        });
    found.unwrap_or_else(|| {
        let file = read.source(parts[0].row_group).place();
        match columns {
            [only] => file.in_column(only.field.name()),
            _ => file,
        }
    })
}

/// arrow-rs silently wraps INT96 timestamps that do not fit in nanoseconds.
fn check_timestamps(
    read: &Read,
    file: &Arc<Source>,
    column: &Column,
    parts: &[Part],
) -> Result<()> {
    let mut suspects = leaves_of(read, column, Type::INT96);
    suspects.retain(|(_, data_type)| {
        let values = match data_type {
            DataType::Dictionary(_, values) => values,
            other => other,
        };
        matches!(values, DataType::Timestamp(TimeUnit::Nanosecond, _))
    });
    for (part, &(leaf, _)) in parts.iter().cartesian_product(&suspects) {
        let unsupported =
            |problem: &dyn Display| Err(read.place(column, part.row_group).unsupported(problem));
        if footer::is_encrypted(read.chunk(leaf, part.row_group)) {
            return unsupported(
                &"encrypted INT96 timestamps cannot be checked to fit in nanoseconds; ask for a coarser unit with `with_int96_unit`",
            );
        }
        let source = Watched::new(file);
        let (columns, parts) = (std::slice::from_ref(column), std::slice::from_ref(part));
        let (pages, place) = (checked_pages(read, &source, columns, parts)?, |offset| {
            locate(read, columns, parts, offset)
        });
        if !source.run(|| fits_in_nanoseconds(read, pages, leaf, part), place)? {
            return unsupported(&Fault::TimestampOverflow);
        }
    }
    Ok(())
}

fn fits_in_nanoseconds(
    read: &Read,
    pages: CheckedPages,
    leaf: usize,
    part: &Part,
) -> Result<bool, ParquetError> {
    let chunk = read.chunk(leaf, part.row_group);
    let pages = SerializedPageReader::new(pages.into(), chunk, part.len, None)?;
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
