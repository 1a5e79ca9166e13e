//! SQL with and without the backend, on the emulator or the device that `GPUDECODE_TEST_DEVICE` names.

mod scans;
mod tpch;

use std::fs::{self, File};
use std::path::Path;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::{SessionConfig, SessionContext};
use gpudecode::{Backend, Routing};

fn write(path: &Path, batches: &[RecordBatch], row_group_rows: usize) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(row_group_rows));
    let file = File::create(path).unwrap();
    let mut writer =
        ArrowWriter::try_new(file, batches[0].schema(), Some(properties.build())).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    writer.close().unwrap();
}

struct Both {
    ours: SessionContext,
    stock: SessionContext,
}

impl Both {
    fn new(routing: Routing) -> Self {
        // Even small files are then shared among partitions.
        let config =
            SessionConfig::new().with_target_partitions(3).with_repartition_file_min_size(1);
        let [ours, stock] = [(); 2].map(|()| SessionContext::new_with_config(config.clone()));
        let device = std::env::var("GPUDECODE_TEST_DEVICE").unwrap_or("emulator".into());
        gpudecode_datafusion::register(
            &ours,
            &Backend::new(device.parse().unwrap()).unwrap(),
            routing,
        );
        Self { ours, stock }
    }

    /// Gives the rows, which must be the same.
    async fn run(&self, sql: &str) -> usize {
        let (ours, stock) = (rows(&self.ours, sql).await, rows(&self.stock, sql).await);
        assert_eq!(text(&ours), text(&stock), "{sql}");
        ours.iter().map(RecordBatch::num_rows).sum()
    }

    /// The lines of its scans in `EXPLAIN ANALYZE`.
    async fn scans(&self, sql: &str) -> Vec<String> {
        let plan = text(&rows(&self.ours, &format!("EXPLAIN ANALYZE {sql}")).await);
        plan.lines().filter(|line| line.contains("DataSourceExec")).map(Into::into).collect()
    }
}

async fn rows(context: &SessionContext, sql: &str) -> Vec<RecordBatch> {
    context.sql(sql).await.unwrap().collect().await.unwrap()
}

fn text(batches: &[RecordBatch]) -> String {
    pretty_format_batches(batches).unwrap().to_string()
}

fn is_by_kernels(scan: &str) -> bool {
    scan.contains("gpu_columns") && !scan.contains("cpu_columns") && !scan.contains("left_to")
}
