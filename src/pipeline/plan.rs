//! Checks a request against the footer, and chooses each column's route.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow_schema::{FieldRef, Fields, Schema, SchemaRef};
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::file::metadata::ColumnChunkMetaData;

use crate::describe::{footer, schema};
use crate::device::Gpu;
use crate::error::without_panic;
use crate::registry::{Layout, Shape, ids};
use crate::report::extend_unique;
use crate::source::Source;
use crate::{
    Backend, ColumnReport, Decompress, Dictionaries, Error, Place, Plan, Reason, Result, Route,
};

/// Below this many bytes of pages, arrow-rs delivers host batches sooner than a round trip through
/// the GPU. docs/performance.md has the measurement.
const SMALLEST_ROUND_TRIP: usize = 3 << 20;

/// How to choose between the GPU and the CPU for a column that both can decode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Routing {
    /// Whichever is expected to finish sooner.
    #[default]
    Auto,
    /// Kernels for all that they can serve.
    Gpu,
}

/// Where the caller wants the result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Destination {
    Device,
    Host,
}

/// What the caller asked for.
#[derive(Clone)]
pub(crate) struct Request {
    pub backend: Backend,
    pub source: Arc<Source>,
    pub footer_start: u64,
    pub metadata: ArrowReaderMetadata,
    pub projection: ProjectionMask,
    pub row_groups: Option<Vec<usize>>,
    pub dictionaries: Dictionaries,
    pub routing: Routing,
    pub allow_fallback: bool,
}

/// All that is fixed about a read.
pub(crate) struct Read {
    pub(super) backend: Backend,
    pub(super) source: Arc<Source>,
    pub(super) metadata: ArrowReaderMetadata,
    pub(super) columns: Vec<Column>,
    pub(super) destination: Destination,
    pub(super) abandoned: AtomicBool,
    pub schema: SchemaRef,
    /// Those that have rows.
    pub row_groups: Vec<usize>,
    allow_fallback: bool,
    footer_start: u64,
}

pub(super) struct Column {
    pub field: FieldRef,
    pub leaves: Vec<usize>,
    /// Present if kernels decode the column.
    pub layout: Option<Layout>,
    report: ColumnReport,
}

impl Request {
    pub fn plan(self, destination: Destination) -> Result<Read> {
        let file = self.source.place();
        let metadata = match self.dictionaries {
            Dictionaries::Stored => self.metadata,
            dictionaries => {
                let options = ArrowReaderOptions::new()
                    .with_schema(Arc::new(dictionaries.apply(&self.metadata)));
                without_panic(|| {
                    ArrowReaderMetadata::try_new(self.metadata.metadata().clone(), options)
                })
                .map_err(|error| file.clone().unsupported(error))?
            }
        };
        let fields = without_panic(|| Ok(schema::project(&metadata, &self.projection)))
            .map_err(|_| {
                Error::InvalidArgument(format!("{file}: the projection is for another schema"))
            })?
            .ok_or_else(|| file.unsupported("virtual columns are not supported"))?;
        let mut read = Read {
            schema: Arc::new(Schema::new(
                fields.iter().map(|(field, _)| field.clone()).collect::<Fields>(),
            )),
            backend: self.backend,
            source: self.source,
            metadata,
            columns: Vec::new(),
            destination,
            abandoned: AtomicBool::new(false),
            row_groups: Vec::new(),
            allow_fallback: self.allow_fallback,
            footer_start: self.footer_start,
        };
        read.row_groups = read.choose_row_groups(self.row_groups)?;
        read.columns =
            fields.into_iter().map(|(field, leaves)| read.describe(field, leaves)).collect();
        let too_small = (self.routing, destination, self.allow_fallback)
            == (Routing::Auto, Destination::Host, true)
            && read.decompressed_bytes(&read.row_groups) < SMALLEST_ROUND_TRIP;
        for index in 0..read.columns.len() {
            read.route(index, too_small)?;
        }
        Ok(read)
    }
}

impl Read {
    fn choose_row_groups(&self, chosen: Option<Vec<usize>>) -> Result<Vec<usize>> {
        let all = self.metadata.metadata().row_groups();
        let mut chosen = chosen.unwrap_or_else(|| (0..all.len()).collect());
        let mut total = 0i64;
        for &number in &chosen {
            let place = || Place { row_group: Some(number), ..self.source.place() };
            let missing = || {
                Error::InvalidArgument(format!(
                    "{}: the file has {} row groups",
                    place(),
                    all.len()
                ))
            };
            let rows = all.get(number).ok_or_else(missing)?.num_rows();
            total = total
                .checked_add(rows)
                .filter(|_| rows >= 0)
                .ok_or_else(|| place().corrupt("impossible row count"))?;
        }
        chosen.retain(|&number| all[number].num_rows() > 0);
        Ok(chosen)
    }

    fn describe(&self, field: FieldRef, leaves: Vec<usize>) -> Column {
        let mut report = ColumnReport {
            name: field.name().clone(),
            route: Route::Gpu,
            decompress: Decompress::None,
            reason: None,
            encodings: Vec::new(),
            codecs: Vec::new(),
        };
        for chunk in self.chunks(&leaves, &self.row_groups) {
            extend_unique(
                &mut report.encodings,
                chunk.encodings().filter_map(|encoding| footer::encoding_id(encoding as i32)),
            );
            extend_unique(&mut report.codecs, footer::codec_id(chunk));
        }
        Column { field, leaves, layout: None, report }
    }

    fn route(&mut self, index: usize, too_small: bool) -> Result<()> {
        let layout = self
            .gpu_layout(&self.columns[index])
            .and_then(|layout| if too_small { Err(Reason::TooSmall) } else { Ok(layout) });
        let mut report = self.columns[index].report.clone();
        match &layout {
            Err(reason) => self.fall_back(index, reason.clone(), &mut report)?,
            Ok(_) => {
                for &id in &self.columns[index].report.codecs {
                    if self.decompresses_on_gpu(id) {
                        report.decompress = report.decompress.and(Decompress::Gpu);
                    } else {
                        self.decompress_on_host(index, Reason::Codec(id.to_owned()), &mut report)?;
                    }
                }
            }
        }
        (self.columns[index].layout, self.columns[index].report) = (layout.ok(), report);
        Ok(())
    }

    fn gpu_layout(&self, column: &Column) -> Result<Layout, Reason> {
        self.backend.gpu().ok_or(Reason::NoGpu)?;
        let stored = self.metadata.parquet_schema().column(column.leaves[0]);
        let (layout, registry) =
            (Layout::of(&stored, column.field.data_type())?, self.backend.registry());
        // The footer lists these two for levels as well. If values use them, a page will tell.
        for id in
            column.report.encodings.iter().filter(|id| ![ids::RLE, ids::BIT_PACKED].contains(id))
        {
            registry.encoding_for(id, &layout)?;
        }
        match column.report.codecs.iter().find(|id| registry.codec(id).is_none()) {
            Some(&missing) => Err(Reason::Codec(missing.to_owned())),
            None => Ok(layout),
        }
    }

    pub(super) fn decompresses_on_gpu(&self, codec: &str) -> bool {
        self.backend.registry().codec(codec).is_some_and(|codec| codec.on_gpu().is_some())
    }

    fn check_fallback(&self, column: usize, reason: &Reason) -> Result<()> {
        if self.allow_fallback {
            return Ok(());
        }
        Err(Error::FallbackForbidden { place: self.column_place(column), reason: reason.clone() })
    }

    /// Notes that the CPU decodes a column, unless that is forbidden.
    pub(super) fn fall_back(
        &self,
        column: usize,
        reason: Reason,
        report: &mut ColumnReport,
    ) -> Result<()> {
        self.check_fallback(column, &reason).map(|()| report.decode_on_cpu(reason))
    }

    /// Notes that the CPU decompresses pages of a column, unless that is forbidden.
    pub(super) fn decompress_on_host(
        &self,
        column: usize,
        reason: Reason,
        report: &mut ColumnReport,
    ) -> Result<()> {
        self.check_fallback(column, &reason).map(|()| report.decompress_on_cpu(reason))
    }

    pub(super) fn column_reports(&self) -> Vec<ColumnReport> {
        self.columns.iter().map(|column| column.report.clone()).collect()
    }

    pub fn summary(&self) -> Plan {
        let on_gpu = self.columns.iter().filter(|column| column.layout.is_some());
        let chunks = on_gpu.flat_map(|column| self.chunks(&column.leaves, &self.row_groups));
        let working = chunks.map(|chunk| {
            working_bytes(
                usize::try_from(chunk.compressed_size()).unwrap_or(0),
                footer::decompressed_size(chunk),
            )
        });
        Plan {
            rows: self.rows(&self.row_groups),
            output_bytes: self.output_bytes(&self.row_groups),
            working_bytes: total(working).min(self.backend.limits().working_bytes),
            columns: self.column_reports(),
        }
    }

    /// Groups the row groups into passes of at most `rows` rows and `bytes` bytes, or of one each.
    pub fn passes(&self, rows: usize, bytes: usize) -> Vec<Vec<usize>> {
        let sized = self
            .row_groups
            .iter()
            .map(|&number| (vec![number], self.rows(&[number]), self.output_bytes(&[number])));
        let passes = sized.coalesce(|mut pass, next| {
            let (pass_rows, pass_bytes) = (pass.1 + next.1, pass.2.saturating_add(next.2));
            if pass_rows > rows || pass_bytes > bytes {
                return Err((pass, next));
            }
            pass.0.extend(next.0);
            Ok((pass.0, pass_rows, pass_bytes))
        });
        passes.map(|(row_groups, ..)| row_groups).collect()
    }

    pub(super) fn gpu(&self) -> &Arc<Gpu> {
        self.backend.gpu().expect("only a backend with a GPU has columns on it")
    }

    pub(super) fn layout(&self, column: usize) -> &Layout {
        self.columns[column].layout.as_ref().expect("only columns on the GPU have pages")
    }

    pub(super) fn column_place(&self, column: usize) -> Place {
        Place { column: Some(self.columns[column].field.name().clone()), ..self.source.place() }
    }

    pub(super) fn place(&self, column: usize, row_group: usize) -> Place {
        Place { row_group: Some(row_group), ..self.column_place(column) }
    }

    pub(super) fn chunk(&self, leaf: usize, row_group: usize) -> &ColumnChunkMetaData {
        self.metadata.metadata().row_group(row_group).column(leaf)
    }

    pub(super) fn chunk_range(
        &self,
        column: usize,
        leaf: usize,
        row_group: usize,
    ) -> Result<Range<u64>> {
        footer::chunk_range(self.chunk(leaf, row_group), self.footer_start).ok_or_else(|| {
            self.place(column, row_group).corrupt("the column chunk lies outside the file's data")
        })
    }

    pub(super) fn chunks<'a>(
        &'a self,
        leaves: &'a [usize],
        row_groups: &'a [usize],
    ) -> impl Iterator<Item = &'a ColumnChunkMetaData> {
        row_groups
            .iter()
            .cartesian_product(leaves)
            .map(|(&row_group, &leaf)| self.chunk(leaf, row_group))
    }

    pub(super) fn rows(&self, row_groups: &[usize]) -> usize {
        row_groups
            .iter()
            .map(|&number| self.metadata.metadata().row_group(number).num_rows() as usize)
            .sum()
    }

    pub(super) fn decompressed_bytes(&self, row_groups: &[usize]) -> usize {
        let chunks = self.columns.iter().flat_map(|column| self.chunks(&column.leaves, row_groups));
        total(chunks.map(footer::decompressed_size))
    }

    /// An estimate of the result's size.
    pub(super) fn output_bytes(&self, row_groups: &[usize]) -> usize {
        let rows = self.rows(row_groups);
        total(self.columns.iter().map(|column| {
            let chunks = self.chunks(&column.leaves, row_groups);
            let data = chunks.map(|chunk| {
                footer::byte_array_size(chunk).unwrap_or(footer::decompressed_size(chunk))
            });
            match &column.layout {
                Some(layout) if layout.shape() != Shape::Bytes => layout.output_bytes(rows),
                Some(layout) => layout.output_bytes(rows).saturating_add(total(data)),
                None => rows
                    .saturating_mul(column.field.data_type().primitive_width().unwrap_or(4))
                    .max(total(data)),
            }
        }))
    }
}

/// An estimate of the device memory that pages take while they are decoded, indexes included.
pub(super) fn working_bytes(stored: usize, decompressed: usize) -> usize {
    total([stored, stored / 4, decompressed, decompressed / 4].into_iter())
}

/// Sizes from a footer can be anything.
pub(super) fn total(sizes: impl Iterator<Item = usize>) -> usize {
    sizes.fold(0, usize::saturating_add)
}
