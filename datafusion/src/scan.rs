//! Reads one partition's parts of files through the backend.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    ParquetAccessPlan, RowGroupAccessPlanFilter, apply_file_schema_type_coercions,
};
use datafusion::datasource::physical_plan::{
    FileSource, ParquetFileMetrics, ParquetFileReaderFactory,
};
use datafusion::error::{DataFusionError, Result};
use datafusion::object_store::ObjectStore;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::file::metadata::{PageIndexPolicy, ParquetMetaData};
use datafusion::physical_expr::utils::reassign_expr_columns;
use datafusion::physical_expr_adapter::replace_columns_with_literals;
use datafusion::physical_expr_common::physical_expr::snapshot_physical_expr;
use datafusion::physical_optimizer::pruning::build_pruning_predicate;
use datafusion::physical_plan::metrics::{MetricBuilder, MetricType};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use futures_util::stream::BoxStream;
use gpudecode::{HostReader, ParquetReaderBuilder, Route};

use crate::predicate::{Expression, implied_by};
use crate::source::GpuSource;

/// How the store of this machine's files describes itself.
const LOCAL: &str = "LocalFileSystem(file:///)";

pub struct Scan {
    pub source: GpuSource,
    pub store: Arc<dyn ObjectStore>,
    pub footers: Arc<dyn ParquetFileReaderFactory>,
    pub limit: Option<usize>,
    pub partition: usize,
}

fn external(error: impl std::error::Error + Send + Sync + 'static) -> DataFusionError {
    DataFusionError::External(error.into())
}

impl Scan {
    pub fn count(&self, name: &'static str, more: usize) {
        let metric = MetricBuilder::new(self.source.metrics()).with_type(MetricType::Summary);
        metric.counter(name, self.partition).add(more);
    }

    /// The file's own columns, unless DataFusion should read them.
    pub async fn open(
        self: Arc<Self>,
        file: PartitionedFile,
    ) -> Result<Option<BoxStream<'static, Result<RecordBatch>>>> {
        let (hint, metrics) = (file.metadata_size_hint, self.source.metrics());
        let mut footers =
            self.footers.create_reader(self.partition, file.clone(), hint, metrics)?;
        let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Skip);
        // DataFusion may have keys for a footer that fails here, and otherwise reports it.
        let Ok(footer) = footers.get_metadata(Some(&options)).await else { return Ok(None) };
        let scan = self.clone();
        let opening = SpawnedTask::spawn_blocking(move || scan.reader(file, footer));
        let Some(mut reader) = opening.join_unwind().await.map_err(external)?? else {
            return Ok(None);
        };

        let mut stream = RecordBatchReceiverStreamBuilder::new(reader.schema(), 2);
        let sender = stream.tx();
        stream.spawn_blocking(move || {
            reader.by_ref().all(|batch| sender.blocking_send(batch.map_err(Into::into)).is_ok());
            for column in &reader.report().columns {
                self.count(
                    if column.route == Route::Gpu { "gpu_columns" } else { "cpu_columns" },
                    1,
                );
            }
            Ok(())
        });
        Ok(Some(stream.build()))
    }

    fn table(&self) -> &SchemaRef {
        self.source.table_schema().file_schema()
    }

    /// Unless some value would have to be cast, or made up.
    fn in_table_types(&self, footer: Arc<ParquetMetaData>) -> Option<ArrowReaderMetadata> {
        let mut metadata = ArrowReaderMetadata::try_new(footer.clone(), Default::default()).ok()?;
        if let Some(schema) = apply_file_schema_type_coercions(self.table(), metadata.schema()) {
            let options = ArrowReaderOptions::new().with_schema(schema.into());
            metadata = ArrowReaderMetadata::try_new(footer, options).ok()?;
        }
        let stored = metadata.schema().fields();
        let types: HashMap<_, _> =
            stored.iter().map(|field| (field.name(), field.data_type())).collect();
        let mut wanted = self.table().fields().iter();
        let fits = types.len() == stored.len()
            && wanted.all(|field| types.get(field.name()) == Some(&field.data_type()));
        fits.then_some(metadata)
    }

    /// The filter as it stands now, of the file's own columns.
    fn on_stored(
        &self,
        filter: Expression,
        file: &PartitionedFile,
        stored: &SchemaRef,
    ) -> Result<Expression> {
        let keys = self.source.table_schema().table_partition_cols().iter();
        let values: HashMap<_, _> =
            keys.map(|key| key.name().as_str()).zip(&file.partition_values).collect();
        let filter = replace_columns_with_literals(snapshot_physical_expr(filter)?, &values)?;
        reassign_expr_columns(filter, stored)
    }

    fn reader(
        &self,
        file: PartitionedFile,
        footer: Arc<ParquetMetaData>,
    ) -> Result<Option<HostReader>> {
        let GpuSource { decoding, options, projection, batch_size, .. } = &self.source;
        let is_plain = file.extensions.is_empty() && file.arrow_schema.is_none();
        let Some(metadata) = self.in_table_types(footer.clone()).filter(|_| is_plain) else {
            return Ok(None);
        };
        let (stored, filter) = (metadata.schema().clone(), self.source.filter());
        let filter = filter.map(|filter| self.on_stored(filter, &file, &stored)).transpose()?;
        let (location, groups) = (file.object_meta.location.as_ref(), footer.row_groups());

        let mut kept = RowGroupAccessPlanFilter::new(ParquetAccessPlan::new_all(groups.len()));
        if let Some(range) = &file.range {
            kept.prune_by_range(groups, range, options.row_group_range_assignment);
        }
        if let Some(filter) = filter.clone().filter(|_| options.pruning)
            && let Some(pruning) = build_pruning_predicate(filter, &stored, &Default::default())
        {
            let metrics = ParquetFileMetrics::new(self.partition, location, self.source.metrics());
            kept.prune_by_statistics_with_metadata(&stored, &footer, &pruning, &metrics);
        }

        let build = || {
            let backend = &decoding.backend;
            let mut builder = if self.store.to_string() == LOCAL {
                ParquetReaderBuilder::new_with_metadata(
                    Path::new("/").join(location),
                    metadata,
                    backend,
                )
            } else {
                let object = (self.store.clone(), file.object_meta.clone());
                ParquetReaderBuilder::new_with_metadata(object, metadata, backend)
            }?;
            match (filter, self.limit) {
                (Some(filter), _)
                    if options.pruning
                        && let Some(implied) = implied_by(&filter) =>
                {
                    builder = builder.with_predicate(implied)
                }
                (None, Some(limit)) => builder = builder.with_limit(limit),
                _ => {}
            }
            let names =
                projection.file_indices.iter().map(|&index| self.table().field(index).name());
            builder
                .with_columns(names)?
                .with_row_groups(kept.row_group_indexes().collect())
                .with_routing(decoding.routing)
                .with_batch_size(*batch_size)
                .build()
        };
        let reader = build().map_err(external)?;
        Ok(reader
            .report()
            .columns
            .iter()
            .any(|column| column.route == Route::Gpu)
            .then_some(reader))
    }
}
