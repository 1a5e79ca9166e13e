//! What is fixed about a read: its rows, and each column's route.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{FieldRef, Fields, Schema, SchemaRef};
use itertools::Itertools;
use parking_lot::Mutex;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::file::metadata::ColumnChunkMetaData;
use smallvec::SmallVec;

use super::coverage::cover;
use super::leaf::Leaf;
use super::prune::prune;
use super::request::{HostPredicates, project};
use super::rows::Part;
use super::{File, Filling, Sequence, Window};
use crate::describe::footer;
use crate::describe::nesting::Nesting;
use crate::pipeline::job::FreedLater;
use crate::pipeline::{Context, Destination, Settings, total};
use crate::predicate::Condition;
use crate::registry::{Layout, ids};
use crate::report::extend_unique;
use crate::source::Source;
use crate::{ColumnReport, Place, Reason, Result};

/// All that is fixed about a read of files that have one schema.
#[derive(Clone)]
pub(crate) struct Read {
    pub(super) context: Arc<Context>,
    /// The schema in which they are decoded, with the footer of one of them.
    pub(super) metadata: FreedLater<ArrowReaderMetadata>,
    pub(super) sequence: FreedLater<Sequence>,
    /// Those of the schema, then those that only the condition needs.
    pub(super) columns: Vec<Column>,
    /// How many of them were routed to kernels.
    pub(super) gpu_columns: usize,
    pub(super) leaves: Vec<Leaf>,
    pub(super) schema: SchemaRef,
    pub(super) parts: Vec<Part>,
    pub(super) row_filter: Option<HostPredicates>,
    pub(super) condition: Option<Condition>,
    /// Applies to the rows that those two leave, which passes learn in order.
    pub(super) window: Arc<Mutex<Window>>,
}

#[derive(Clone)]
pub(crate) struct Column {
    pub(super) field: FieldRef,
    /// The numbers of its leaves in the file. A virtual or filled column has none.
    pub(super) stored: Vec<usize>,
    /// Among the read's. Empty unless kernels decode the column.
    pub(super) leaves: Range<usize>,
    pub(super) filling: Option<Filling>,
    report: ColumnReport,
}

impl Column {
    pub fn new((field, stored): (FieldRef, Vec<usize>)) -> Self {
        Self { report: ColumnReport::new(field.name()), field, stored, leaves: 0..0, filling: None }
    }

    pub fn filled(field: FieldRef, filling: Filling) -> Self {
        Self { filling: Some(filling), ..Self::new((field, Vec::new())) }
    }

    pub(super) fn is_on_gpu(&self) -> bool {
        !self.leaves.is_empty()
    }
}

/// The columns of a read, and which of their rows it keeps.
pub(crate) struct Wanted {
    pub columns: Vec<Column>,
    pub schema: SchemaRef,
    pub condition: Option<Condition>,
    pub parts: Vec<Part>,
    pub row_filter: Option<HostPredicates>,
    pub window: Window,
}

impl Read {
    /// Prunes the wanted rows, and routes the wanted columns.
    pub fn new(
        context: Arc<Context>,
        metadata: ArrowReaderMetadata,
        sequence: Sequence,
        Wanted { columns, schema, condition, parts, row_filter, mut window }: Wanted,
    ) -> Result<Self> {
        let mut read = Read {
            metadata: FreedLater::new(metadata, &context.backend),
            sequence: FreedLater::new(sequence, &context.backend),
            context,
            columns,
            gpu_columns: 0,
            leaves: Vec::new(),
            schema,
            parts,
            row_filter,
            condition,
            window: Arc::new(Mutex::new(Window::ALL)),
        };
        if let Some(condition) = &read.condition {
            read.parts = prune(&read, condition)?;
        }
        match read.condition.is_some() || read.row_filter.is_some() {
            true => *read.window.lock() = window,
            false => read.parts = window.apply(&read.parts),
        }

        let too_small = read.context.is_too_small(|| read.decompressed_bytes(&read.parts));
        let (all, is_slow) = ((0..read.columns.len()).collect(), read.has_many_chunks(&read.parts));
        let routes = read.context.map(all, is_slow, |index| read.route(index, too_small))?;
        for (column, (report, leaves)) in read.columns.iter_mut().zip(routes) {
            read.gpu_columns += usize::from(!leaves.is_empty());
            (column.report, column.leaves) =
                (report, read.leaves.len()..read.leaves.len() + leaves.len());
            read.leaves.extend(leaves);
        }
        read.report_row_filter()?;
        Ok(read)
    }

    pub(super) fn project(&self, mask: &ProjectionMask) -> Result<Vec<Column>> {
        project(&self.metadata, mask, &self.context.source)
    }

    /// Whether it pays to share a walk through them among the threads.
    pub(super) fn has_many_chunks(&self, parts: &[Part]) -> bool {
        parts.len().saturating_mul(self.columns.len()) > 1000
    }

    /// A column's report, and its leaves if kernels decode it.
    fn route(&self, index: usize, too_small: bool) -> Result<(ColumnReport, SmallVec<Leaf, 1>)> {
        let column = &self.columns[index];
        let mut report = column.report.clone();
        let kind =
            |chunk: &ColumnChunkMetaData| (*chunk.encodings_mask(), chunk.compression_codec());
        for chunk in
            self.chunks(&column.stored, &self.parts).dedup_by(|one, next| kind(one) == kind(next))
        {
            extend_unique(&mut report.encodings, footer::encoding_ids(chunk));
            extend_unique(&mut report.codecs, footer::codec_id(chunk));
        }
        let (fallback, registry) = (&self.context.fallback, self.context.backend.registry());
        let missing_codec = report.codecs.iter().find(|id| registry.codec(id).is_none());
        let leaves = self.gpu_leaves(index).and_then(|leaves| match missing_codec {
            Some(id) => Err(Reason::Codec(id.to_string())),
            None if too_small => Err(Reason::TooSmall),
            None => Ok(leaves),
        });
        match &leaves {
            Err(Reason::Virtual) if column.filling.is_some() => {}
            Err(reason) => fallback.read(&mut report, reason.clone())?,
            Ok(_) => {
                for id in report.codecs.clone() {
                    fallback.plan_codec(&mut report, registry, &id)?;
                }
            }
        }
        Ok((report, leaves.unwrap_or_default()))
    }

    fn gpu_leaves(&self, index: usize) -> Result<SmallVec<Leaf, 1>, Reason> {
        let column = &self.columns[index];
        if self.context.keeps_on_host(&column.field) {
            return Err(Reason::KeptOnHost);
        }
        self.context.backend.gpu().ok_or(Reason::NoGpu)?;
        if column.stored.is_empty() {
            return Err(Reason::Virtual);
        }
        if self.chunks(&column.stored, &self.parts).any(footer::is_encrypted) {
            return Err(Reason::Encrypted);
        }
        let all = self.metadata.parquet_schema().columns();
        let descriptors = column.stored.iter().map(|&leaf| all[leaf].as_ref());
        let leaves = Nesting::of(&column.field, descriptors)?.into_iter().zip(&column.stored);
        let leaves = leaves.map(|(nesting, &stored)| {
            let layout = Layout::of(&all[stored], nesting.leaf().field.data_type())?;
            let leaf = Leaf { column: index, stored, layout, nesting };
            let chunks = self.parts.iter().map(|part| self.chunk(stored, part.row_group));
            let chunks =
                chunks.dedup_by(|chunk, next| chunk.encodings_mask() == next.encodings_mask());
            // The footer lists these two for levels as well. If values use them, a page will tell.
            let listed = chunks.flat_map(footer::encoding_ids);
            for id in listed.filter(|id| ![ids::RLE, ids::BIT_PACKED].contains(id)) {
                leaf.encoding(self.context.backend.registry(), id)?;
            }
            Ok(leaf)
        });
        leaves.collect()
    }

    /// The columns that a row filter needs, some perhaps twice.
    pub(super) fn filter_columns(&self) -> Result<Vec<Column>> {
        let Some(predicates) = &self.row_filter else { return Ok(Vec::new()) };
        predicates.lock().iter().map(|each| self.project(each.projection())).flatten_ok().collect()
    }

    /// The CPU decodes a row filter's columns for it, whatever decodes them for the result.
    fn report_row_filter(&mut self) -> Result<()> {
        for mut needed in self.filter_columns()? {
            let same =
                self.columns.iter_mut().find(|column| column.field.name() == needed.field.name());
            let column = same.filter(|column| column.is_on_gpu()).unwrap_or(&mut needed);
            self.context.fallback.decode(&mut column.report, Reason::RowFilter)?;
        }
        Ok(())
    }

    pub fn column_reports(&self) -> Vec<ColumnReport> {
        self.columns.iter().map(|column| column.report.clone()).collect()
    }

    /// The same read of these parts of one file, from another source.
    pub fn of_parts(&self, settings: Settings, parts: Vec<Part>) -> Result<Self> {
        let files =
            [File { source: settings.source.clone(), ..self.sequence.files[0].clone() }].into();
        let sequence = Sequence { files, row_groups: self.sequence.row_groups.clone() };
        let sequence = FreedLater::new(sequence, &settings.backend);
        Ok(Self {
            context: Context::new(settings, Destination::Device)?,
            sequence,
            parts,
            ..self.clone()
        })
    }

    /// The size of batches, if the CPU decodes all columns for a stream on the host.
    pub(super) fn host_batch_rows(&self) -> Option<usize> {
        let Destination::Host { batch_rows } = self.context.destination else { return None };
        (self.gpu_columns == 0).then_some(batch_rows)
    }

    pub fn has_reached_limit(&self) -> bool {
        self.window.lock().limit == 0
    }

    pub(super) fn column_place(&self, column: &Column) -> Place {
        self.context.source.place().in_column(column.field.name())
    }

    pub(super) fn place(&self, column: &Column, row_group: usize) -> Place {
        self.sequence.place(row_group).in_column(column.field.name())
    }

    pub(super) fn leaf_place(&self, leaf: usize, row_group: usize) -> Place {
        self.place(&self.columns[self.leaves[leaf].column], row_group)
    }

    pub(super) fn chunk(&self, stored: usize, row_group: usize) -> &ColumnChunkMetaData {
        self.sequence.metadata(row_group).column(stored)
    }

    pub(super) fn source(&self, row_group: usize) -> &Arc<Source> {
        &self.sequence.file(row_group).source
    }

    pub(super) fn chunk_range(
        &self,
        column: &Column,
        stored: usize,
        row_group: usize,
    ) -> Result<Range<u64>> {
        footer::chunk_range(
            self.chunk(stored, row_group),
            self.sequence.file(row_group).footer_start,
        )
        .ok_or_else(|| {
            self.place(column, row_group).corrupt("the column chunk lies outside the file's data")
        })
    }

    /// The bytes that these parts need, with neighbours joined.
    pub fn stored_ranges(&self, parts: &[Part]) -> Result<Vec<Range<u64>>> {
        let segments = cover(self, parts)?.into_iter().flat_map(|coverage| coverage.segments);
        let mut ranges =
            segments.flat_map(|own| own.list).map(|(_, segment)| segment.bytes).collect_vec();
        let for_filter = self.filter_columns()?;
        for column in self.columns.iter().filter(|column| !column.is_on_gpu()).chain(&for_filter) {
            for (&stored, part) in column.stored.iter().cartesian_product(parts) {
                ranges.push(self.chunk_range(column, stored, part.row_group)?);
            }
        }
        let joined = ranges.into_iter().sorted_by_key(|range| range.start).coalesce(|all, next| {
            if next.start <= all.end {
                Ok(all.start..all.end.max(next.end))
            } else {
                Err((all, next))
            }
        });
        Ok(joined.collect())
    }

    pub(super) fn chunks<'a>(
        &'a self,
        stored: &'a [usize],
        parts: &'a [Part],
    ) -> impl Iterator<Item = &'a ColumnChunkMetaData> {
        parts.iter().cartesian_product(stored).map(|(part, &leaf)| self.chunk(leaf, part.row_group))
    }

    fn decompressed_bytes(&self, parts: &[Part]) -> usize {
        let chunks = self.columns.iter().flat_map(|column| self.chunks(&column.stored, parts));
        total(chunks.map(footer::decompressed_size))
    }
}

/// Each with its column.
pub(super) fn stored_leaves(columns: &[Column]) -> impl Iterator<Item = (&Column, usize)> + Clone {
    columns.iter().flat_map(|column| column.stored.iter().map(move |&leaf| (column, leaf)))
}

pub(super) fn schema_of(columns: &[Column]) -> SchemaRef {
    Arc::new(Schema::new(columns.iter().map(|column| column.field.clone()).collect::<Fields>()))
}

/// Most encodings take less scratch memory than their page's size over this.
const INDEX_SHARE: usize = 4;

/// An estimate of the device memory that pages take while they are decoded, before their headers are known.
pub(super) fn working_bytes(stored: usize, decompressed: usize) -> usize {
    total([stored, decompressed, decompressed / INDEX_SHARE].into_iter())
}
