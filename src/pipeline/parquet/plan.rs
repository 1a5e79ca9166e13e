//! Checks a request against the footer, and chooses each column's route.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{ArrowError, FieldRef, Fields, Schema, SchemaRef};
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::file::metadata::ColumnChunkMetaData;

use crate::describe::{footer, schema};
use crate::pipeline::{Context, Destination, Format, PassSize, Planned, Settings, total};

use crate::error::without_panic;
use crate::registry::{Layout, Shape, ids};
use crate::report::extend_unique;

use crate::{ColumnReport, Dictionaries, Error, Place, Reason, Result};

/// What the caller asked for.
#[derive(Clone)]
pub struct Request {
    pub(crate) footer_start: u64,
    pub(crate) metadata: ArrowReaderMetadata,
    pub(crate) projection: ProjectionMask,
    /// Top-level columns in the order of the result. They replace the projection.
    pub(crate) columns: Option<Vec<usize>>,
    pub(crate) row_groups: Option<Vec<usize>>,
}

/// All that is fixed about a read.
pub(crate) struct Read {
    pub(super) context: Arc<Context>,
    pub(super) metadata: ArrowReaderMetadata,
    pub(super) columns: Vec<Column>,

    pub(super) schema: SchemaRef,
    /// Those that have rows.
    pub(super) row_groups: Vec<usize>,
    footer_start: u64,
}

pub(super) struct Column {
    pub field: FieldRef,
    pub leaves: Vec<usize>,
    /// Present if kernels decode the column.
    pub layout: Option<Layout>,
    report: ColumnReport,
}

impl Format for Request {
    fn stored_schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    fn choose_columns(&mut self, columns: Vec<usize>) {
        (self.projection, self.columns) = (ProjectionMask::all(), Some(columns));
    }

    fn plan(self, settings: Settings, destination: Destination) -> Result<Box<dyn Planned>> {
        Ok(Box::new(Read::new(self, settings, destination)?))
    }
}

impl Read {
    pub fn new(request: Request, settings: Settings, destination: Destination) -> Result<Self> {
        let file = settings.source.place();
        let metadata = match settings.dictionaries {
            Dictionaries::Stored => request.metadata,
            dictionaries => {
                let options = ArrowReaderOptions::new()
                    .with_schema(Arc::new(dictionaries.apply(&request.metadata)));
                without_panic(|| {
                    ArrowReaderMetadata::try_new(request.metadata.metadata().clone(), options)
                })
                .map_err(|error| file.clone().unsupported(error))?
            }
        };
        let fields =
            without_panic(|| Ok::<_, ArrowError>(schema::project(&metadata, &request.projection)))
                .map_err(|_| {
                    Error::InvalidArgument(format!("{file}: the projection is for another schema"))
                })?
                .ok_or_else(|| file.unsupported("virtual columns are not supported"))?;
        let fields = match request.columns {
            Some(columns) => columns.iter().map(|&column| fields[column].clone()).collect(),
            None => fields,
        };
        let mut read = Read {
            schema: Arc::new(Schema::new(
                fields.iter().map(|(field, _)| field.clone()).collect::<Fields>(),
            )),
            context: Context::new(settings, destination),
            metadata,
            columns: Vec::new(),

            row_groups: Vec::new(),

            footer_start: request.footer_start,
        };
        read.row_groups = read.choose_row_groups(request.row_groups)?;
        read.columns =
            fields.into_iter().map(|(field, leaves)| read.describe(field, leaves)).collect();
        let too_small = read.context.is_too_small(read.decompressed_bytes(&read.row_groups));
        for index in 0..read.columns.len() {
            read.route(index, too_small)?;
        }
        Ok(read)
    }

    fn choose_row_groups(&self, chosen: Option<Vec<usize>>) -> Result<Vec<usize>> {
        let all = self.metadata.metadata().row_groups();
        let mut chosen = chosen.unwrap_or_else(|| (0..all.len()).collect());
        let mut total = 0i64;
        for &number in &chosen {
            let place = || Place { row_group: Some(number), ..self.context.source.place() };
            let missing = || {
                Error::InvalidArgument(format!(
                    "{}: the file has {} row groups",
                    place(),
                    all.len()
                ))
            };
            let rows = all.get(number).ok_or_else(missing)?.num_rows();
            if rows == 0 && all[number].columns().iter().any(|chunk| chunk.num_values() > 0) {
                return Err(place().corrupt("the row group has values but no rows"));
            }
            total = total
                .checked_add(rows)
                .filter(|_| rows >= 0)
                .ok_or_else(|| place().corrupt("impossible row count"))?;
        }
        chosen.retain(|&number| all[number].num_rows() > 0);
        Ok(chosen)
    }

    fn describe(&self, field: FieldRef, leaves: Vec<usize>) -> Column {
        let mut report = ColumnReport::new(field.name());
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
            Err(reason) => self.context.fallback.read(&mut report, reason.clone())?,
            Ok(_) => {
                for id in &self.columns[index].report.codecs {
                    self.context.fallback.plan_codec(
                        &mut report,
                        self.context.backend.registry(),
                        id,
                    )?;
                }
            }
        }
        (self.columns[index].layout, self.columns[index].report) = (layout.ok(), report);
        Ok(())
    }

    fn gpu_layout(&self, column: &Column) -> Result<Layout, Reason> {
        if self.context.keeps_on_host(&column.field) {
            return Err(Reason::KeptOnHost);
        }
        self.context.backend.gpu().ok_or(Reason::NoGpu)?;
        let stored = self.metadata.parquet_schema().column(column.leaves[0]);
        let (layout, registry) =
            (Layout::of(&stored, column.field.data_type())?, self.context.backend.registry());
        // The footer lists these two for levels as well. If values use them, a page will tell.
        for id in column
            .report
            .encodings
            .iter()
            .filter(|id| ![ids::RLE, ids::BIT_PACKED].contains(&id.as_ref()))
        {
            registry.encoding_for(id, &layout)?;
        }
        match column.report.codecs.iter().find(|id| registry.codec(id).is_none()) {
            Some(missing) => Err(Reason::Codec(missing.to_string())),
            None => Ok(layout),
        }
    }

    pub(super) fn column_reports(&self) -> Vec<ColumnReport> {
        self.columns.iter().map(|column| column.report.clone()).collect()
    }

    /// Groups the row groups into passes.
    pub fn passes(&self, PassSize { rows, bytes }: PassSize) -> Vec<Vec<usize>> {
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

    pub(super) fn layout(&self, column: usize) -> &Layout {
        self.columns[column].layout.as_ref().expect("only columns on the GPU have pages")
    }

    pub(super) fn column_place(&self, column: usize) -> Place {
        self.context.source.place().in_column(self.columns[column].field.name())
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

    /// The bytes of these row groups that the read needs, with neighbours joined.
    pub fn stored_ranges(&self, row_groups: &[usize]) -> Result<Vec<Range<u64>>> {
        let leaves = self
            .columns
            .iter()
            .enumerate()
            .flat_map(|(index, column)| column.leaves.iter().map(move |&leaf| (index, leaf)));
        let ranges = leaves
            .cartesian_product(row_groups)
            .map(|((column, leaf), &row_group)| self.chunk_range(column, leaf, row_group));
        let ranges =
            ranges.collect::<Result<Vec<_>>>()?.into_iter().sorted_by_key(|range| range.start);
        Ok(ranges
            .coalesce(|all, next| {
                if next.start <= all.end {
                    Ok(all.start..all.end.max(next.end))
                } else {
                    Err((all, next))
                }
            })
            .collect())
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

/// An estimate of the device memory that pages take while they are decoded, without their codec's part.
pub(super) fn working_bytes(stored: usize, decompressed: usize) -> usize {
    total([stored, decompressed, decompressed / 4].into_iter())
}
