//! What the caller asks of a Parquet file.

use std::sync::Arc;

use arrow_schema::{SchemaRef, TimeUnit};
use parking_lot::Mutex;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowPredicate, ArrowReaderMetadata, RowSelection};

use super::{Read, Window};
use crate::pipeline::{Destination, Format, Planned, Settings};
use crate::{Predicate, Result};

/// The predicates of a `RowFilter`, which cannot be cloned.
pub(super) type HostPredicates = Arc<Mutex<Vec<Box<dyn ArrowPredicate>>>>;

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
}

impl Format for Request {
    fn stored_schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    fn choose_columns(&mut self, columns: Vec<usize>) {
        (self.projection, self.columns) = (ProjectionMask::all(), Some(columns));
    }

    fn plan(self, settings: Settings, destination: Destination) -> Result<Box<dyn Planned>> {
        Ok(Box::new(
            settings
                .backend
                .clone()
                .scheduling("plan", || Read::new(self, settings, destination))?,
        ))
    }
}
