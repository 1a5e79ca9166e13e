//! What the caller asks of a Parquet file.

use std::sync::Arc;

use arrow_schema::{ArrowError, SchemaRef, TimeUnit};
use parking_lot::Mutex;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowPredicate, ArrowReaderMetadata, RowSelection};

use super::plan::schema_of;
use super::rows::narrow;
use super::{Column, File, Part, Read, RowGroup, Sequence, Wanted, Window};
use crate::describe::schema;
use crate::error::without_panic;
use crate::pipeline::{Context, Destination, Format, Planned, Settings};
use crate::source::Source;
use crate::{Error, Predicate, Result};

/// The predicates of a `RowFilter`, which cannot be cloned.
pub(crate) type HostPredicates = Arc<Mutex<Vec<Box<dyn ArrowPredicate>>>>;

#[derive(Clone)]
pub struct Request {
    pub(crate) footer_start: u64,
    pub(crate) metadata: ArrowReaderMetadata,
    pub(crate) projection: ProjectionMask,
    /// Top-level columns in the order of the result. They replace the projection.
    pub(crate) columns: Option<Vec<usize>>,
    pub(crate) int96_unit: Option<TimeUnit>,
    // Each of these narrows the rows that those before it leave.
    pub(crate) row_groups: Option<Vec<usize>>,
    pub(crate) selection: Option<RowSelection>,
    pub(crate) row_filter: Option<HostPredicates>,
    pub(crate) predicate: Option<Predicate>,
    pub(crate) window: Window,
}

impl Request {
    /// For all of the file.
    pub(crate) fn new(metadata: ArrowReaderMetadata, footer_start: u64) -> Self {
        Self {
            metadata,
            footer_start,
            projection: ProjectionMask::all(),
            columns: None,
            int96_unit: None,
            row_groups: None,
            selection: None,
            row_filter: None,
            predicate: None,
            window: Window::ALL,
        }
    }

    pub(crate) fn into_read(self, settings: Settings, destination: Destination) -> Result<Read> {
        let (source, footer) = (settings.source.clone(), self.metadata.metadata().clone());
        let schema = settings.dictionaries.apply(&self.metadata, &[&footer], self.int96_unit);
        let metadata = schema::retyped_footer(&self.metadata, &schema)
            .map_err(|error| source.place().unsupported(error))?;
        let mut columns = project(&metadata, &self.projection, &source)?;
        if let Some(order) = self.columns {
            columns = order.iter().map(|&column| columns[column].clone()).collect();
        }
        let schema = schema_of(&columns);

        // This adds the columns that only the predicate needs.
        let mut find = |name: &str| {
            let is_it = |column: &Column| column.field.name() == name;
            if !columns.iter().any(is_it) {
                columns.extend(
                    project(&metadata, &ProjectionMask::all(), &source)?.into_iter().find(is_it),
                );
            }
            let index =
                columns.iter().position(is_it).ok_or_else(|| source.place().no_column(name))?;
            Ok((index, columns[index].field.data_type().clone()))
        };
        let condition = self.predicate.map(|predicate| predicate.bind(&mut find)).transpose()?;

        let numbers = self.row_groups.unwrap_or_else(|| (0..footer.num_row_groups()).collect());
        let sequence = Sequence {
            row_groups: numbers.into_iter().map(|number| RowGroup { file: 0, number }).collect(),
            files: [File { source, footer, footer_start: self.footer_start }].into(),
        };
        let rows = sequence.rows(settings.backend.limits())?.into_iter().enumerate();
        let mut parts: Vec<_> =
            rows.filter_map(|(index, len)| Part::new(index, len, 0..len)).collect();
        if let Some(selection) = &self.selection {
            parts = narrow(&parts, &selection.into());
        }
        let (row_filter, window) = (self.row_filter, self.window);
        let wanted = Wanted { columns, schema, condition, parts, row_filter, window };
        Read::new(Context::new(settings, destination)?, metadata, sequence, wanted)
    }
}

impl Format for Request {
    fn stored_schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    fn choose_columns(&mut self, columns: Vec<usize>) {
        (self.projection, self.columns) = (ProjectionMask::all(), Some(columns));
    }

    fn plan(self, settings: Settings, destination: Destination) -> Result<Box<dyn Planned>> {
        let backend = settings.backend.clone();
        Ok(Box::new(vec![backend.scheduling("plan", || self.into_read(settings, destination))?]))
    }
}

pub(super) fn project(
    metadata: &ArrowReaderMetadata,
    mask: &ProjectionMask,
    source: &Source,
) -> Result<Vec<Column>> {
    let fields = without_panic(|| Ok::<_, ArrowError>(schema::project(metadata, mask)));
    let fields = fields.map_err(|_| {
        Error::InvalidArgument(format!("{}: the projection is for another schema", source.place()))
    })?;
    Ok(fields.into_iter().map(Column::new).collect())
}
