//! The reader of many Parquet files.

use std::sync::Arc;

use arrow_schema::{SchemaRef, TimeUnit};
use parquet::arrow::arrow_reader::ArrowReaderOptions;

use super::ReaderBuilder;
use crate::dataset::{Footers, Request, Stretch};
use crate::pipeline::Settings;
use crate::{Backend, Dataset, Error, Predicate, Result};

/// Reads the files of a [`Dataset`] as one table, through one pipeline.
///
/// Columns are matched by name, and are null where a file lacks them. Types may differ in layout, as
/// strings and large strings do. Any other conflict in a column that is read is an error.
///
/// ```no_run
/// use gpudecode::{Backend, Dataset, DatasetReaderBuilder, Device};
///
/// let (dataset, backend) = (Dataset::find(["trips/"])?, Backend::new(Device::Auto)?);
/// let table = DatasetReaderBuilder::try_new(&dataset, &backend)?.with_shard(0, 8)?.read_all()?;
/// # Ok::<(), gpudecode::Error>(())
/// ```
pub type DatasetReaderBuilder = ReaderBuilder<Request>;

impl DatasetReaderBuilder {
    /// Reads all footers. Clones of the builder share them.
    pub fn try_new(dataset: &Dataset, backend: &Backend) -> Result<Self> {
        Self::try_new_with_options(dataset, backend, ArrowReaderOptions::new())
    }

    /// As [`try_new`](Self::try_new), with arrow-rs's options for each footer and schema.
    pub fn try_new_with_options(
        dataset: &Dataset,
        backend: &Backend,
        options: ArrowReaderOptions,
    ) -> Result<Self> {
        let root = Arc::new(dataset.root());
        let footers =
            backend.scheduling("footers", || Footers::read(dataset, &root, &options, backend))?;
        Ok(Self::new(Request::new(footers, backend)?, Settings::new(backend, root)))
    }

    /// The schema of the result, with the options so far.
    pub fn schema(&self) -> Result<SchemaRef> {
        self.request.schema(self.settings.dictionaries)
    }

    /// Reads one of `world_size` disjoint sets of row groups. Their rows differ by at most the longest
    /// row group's, and each is read in the dataset's order.
    pub fn with_shard(mut self, rank: usize, world_size: usize) -> Result<Self> {
        check_rank(rank, world_size)?;
        self.request.keep_shard(rank, world_size);
        Ok(self)
    }

    /// As [`ParquetReaderBuilder::with_predicate`](crate::ParquetReaderBuilder::with_predicate). It also
    /// prunes files by their partitions.
    pub fn with_predicate(mut self, predicate: Predicate) -> Self {
        self.request.predicate = Some(predicate);
        self
    }

    /// As [`ParquetReaderBuilder::with_int96_unit`](crate::ParquetReaderBuilder::with_int96_unit).
    pub fn with_int96_unit(mut self, unit: TimeUnit) -> Self {
        self.request.int96_unit = Some(unit);
        self
    }

    pub(crate) fn with_stretches(mut self, stretches: Vec<Stretch>) -> Self {
        self.request.stretches = stretches.into();
        self
    }
}

pub(crate) fn check_rank(rank: usize, world_size: usize) -> Result<()> {
    let outside = || {
        Error::InvalidArgument(format!("the rank {rank} is not below the world size {world_size}"))
    };
    (rank < world_size).then_some(()).ok_or_else(outside)
}
