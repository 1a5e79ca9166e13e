//! Stands in a plan for DataFusion's Parquet source, which it keeps for what it does not take.

use std::fmt::{self, Formatter};
use std::sync::Arc;

use datafusion::common::internal_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ParquetOptions;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{
    FileOpener, FileScanConfig, FileSource, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::projection::SplitProjection;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::object_store::ObjectStore;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_plan::DisplayFormatType;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_datasource::morsel::Morselizer;
use gpudecode::Routing;

use crate::Decoding;
use crate::morsels::Morsels;
use crate::scan::Scan;

/// In stored bytes. Beside a smaller scan, even asking the backend for its routes takes long.
const SMALLEST_SCAN: u64 = 3 << 20;

#[derive(Clone)]
pub struct GpuSource {
    pub decoding: Decoding,
    pub stock: Arc<dyn FileSource>,
    pub options: ParquetOptions,
    pub projection: SplitProjection,
    pub batch_size: usize,
    footers: Option<Arc<dyn ParquetFileReaderFactory>>,
}

impl GpuSource {
    /// Unless the scan is small, or does more than read rows in their order.
    pub fn new(
        decoding: &Decoding,
        stock: &ParquetSource,
        config: &FileScanConfig,
    ) -> Option<Self> {
        let files = config.file_groups.iter().flat_map(|group| group.iter());
        let bytes: u64 = files.map(|file| file.effective_size()).sum();
        if decoding.routing == Routing::Auto && bytes < SMALLEST_SCAN {
            return None;
        }
        // Only its description tells that a sort has been pushed into it.
        let described =
            fmt::from_fn(|f| stock.fmt_extra(DisplayFormatType::Default, f)).to_string();
        let options = &stock.table_parquet_options().global;
        let is_plain = !["reverse_row", "sort_order"].iter().any(|word| described.contains(word))
            && stock.exact_filter().is_none()
            && stock.table_schema().virtual_columns().is_empty()
            && config.expr_adapter_factory.is_none()
            && options.coerce_int96.is_none();
        let projection = stock.projection().filter(|_| is_plain)?;
        Some(Self {
            decoding: decoding.clone(),
            stock: Arc::new(stock.clone()),
            options: options.clone(),
            projection: SplitProjection::new(stock.table_schema().file_schema(), projection),
            batch_size: 0,
            footers: stock.parquet_file_reader_factory().cloned(),
        })
    }
}

impl FileSource for GpuSource {
    fn create_file_opener(
        &self,
        _: Arc<dyn ObjectStore>,
        _: &FileScanConfig,
        _: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        internal_err!("Parquet is read in morsels")
    }

    fn create_morselizer(
        &self,
        store: Arc<dyn ObjectStore>,
        config: &FileScanConfig,
        partition: usize,
    ) -> Result<Box<dyn Morselizer>> {
        let stock = self.stock.create_morselizer(store.clone(), config, partition)?.into();
        let plain = || Arc::new(DefaultParquetFileReaderFactory::new(store.clone())) as _;
        let footers = self.footers.clone().unwrap_or_else(plain);
        let scan = Scan { source: self.clone(), store, footers, limit: config.limit, partition };
        Ok(Box::new(Morsels { scan: scan.into(), stock }))
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        Arc::new(Self { batch_size, stock: self.stock.with_batch_size(batch_size), ..self.clone() })
    }

    fn table_schema(&self) -> &TableSchema {
        self.stock.table_schema()
    }

    fn filter(&self) -> Option<Arc<dyn PhysicalExpr>> {
        self.stock.filter()
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        self.stock.projection()
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        self.stock.metrics()
    }

    fn file_type(&self) -> &str {
        self.stock.file_type()
    }

    fn fmt_extra(&self, format: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        if format != DisplayFormatType::TreeRender {
            write!(f, ", decoder=gpudecode")?;
        }
        self.stock.fmt_extra(format, f)
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.stock.apply_expressions(visit)
    }
}
