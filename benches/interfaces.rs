//! Times each way of reading the Parquet files that the arguments name, in milliseconds.
//!
//!     cargo bench --bench interfaces -- FILE...

mod timing;

use std::error::Error;
use std::fs::File;

use arrow_array::RecordBatch;
use gpudecode::{Backend, Comparison, Device, ParquetReaderBuilder, Predicate, Routing};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use parquet::file::statistics::Statistics;
use rayon::prelude::*;
use timing::{Result, median_ms};

const SMALL_BATCH: usize = 8192;
const DEFAULT_BATCH: usize = 1 << 20;

fn drain<T, E: Error + 'static>(
    mut batches: impl Iterator<Item = std::result::Result<T, E>>,
) -> Result<()> {
    Ok(batches.try_for_each(|batch| batch.map(drop))?)
}

/// A row group to a thread. Returns what `take` makes of each batch.
fn arrow_rs<T: Send>(
    path: &str,
    batch_size: usize,
    take: fn(RecordBatch) -> T,
) -> Result<Vec<Vec<T>>> {
    let metadata = ArrowReaderMetadata::load(&File::open(path)?, Default::default())?;
    let row_groups = (0..metadata.metadata().num_row_groups()).into_par_iter().map(|row_group| {
        ParquetRecordBatchReaderBuilder::new_with_metadata(File::open(path)?, metadata.clone())
            .with_row_groups(vec![row_group])
            .with_batch_size(batch_size)
            .build()?
            .map(|batch| Ok(take(batch?)))
            .collect()
    });
    Ok(row_groups.collect::<std::result::Result<_, ParquetError>>()?)
}

/// The hundredth of the first column's range that starts in its middle, if that holds 64-bit integers.
fn one_percent(builder: &ParquetReaderBuilder) -> Option<Predicate> {
    let bounds = builder.metadata().row_groups().iter().map(|row_group| {
        let Statistics::Int64(bounds) = row_group.column(0).statistics()? else { return None };
        Some((*bounds.min_opt()?, *bounds.max_opt()?))
    });
    let (least, most) = bounds.flatten().reduce(|all, one| (all.0.min(one.0), all.1.max(one.1)))?;
    let (name, start) = (builder.schema().field(0).name(), least.midpoint(most));
    let below = Predicate::compare(name, Comparison::Less, start + (most - least) / 100);
    Some(Predicate::compare(name, Comparison::GreaterOrEqual, start).and(below))
}

fn main() -> Result<()> {
    let (gpu, cpu) = (Backend::new(Device::Auto)?, Backend::new(Device::Cpu)?);
    println!("on {}", gpu.device_name());
    for path in std::env::args().skip(1).filter(|argument| !argument.starts_with("--")) {
        println!("{path}");
        let open = |backend| ParquetReaderBuilder::try_new(&path, backend);
        let time = |name: &str, read: &dyn Fn() -> Result<()>| -> Result<()> {
            println!("{:10.2}  {name}", median_ms(read)?);
            Ok(())
        };
        if gpu.has_gpu() {
            time("read_all", &|| Ok(open(&gpu)?.read_all().map(drop)?))?;
            if let Some(range) = one_percent(&open(&gpu)?) {
                let read = || open(&gpu)?.with_predicate(range.clone()).read_all();
                time("read_all of a 1% range", &|| Ok(read().map(drop)?))?;
            }
            time("device batches", &|| drain(open(&gpu)?.build_on_device()?))?;
            time("device batches of 8,192 rows", &|| {
                drain(open(&gpu)?.with_batch_size(SMALL_BATCH).build_on_device()?)
            })?;
            time("host batches, kernels forced", &|| {
                drain(open(&gpu)?.with_routing(Routing::Gpu).build()?)
            })?;
        }
        for rows in [DEFAULT_BATCH, SMALL_BATCH] {
            for backend in [&gpu, &cpu].into_iter().skip(usize::from(!gpu.has_gpu())) {
                let name = format!("host batches of {rows} rows, on {}", backend.device_name());
                let batches = || open(backend)?.with_batch_size(rows).build();
                time(&name, &|| drain(batches()?))?;
                time("  all kept", &|| {
                    Ok(batches()?.collect::<std::result::Result<Vec<_>, _>>().map(drop)?)
                })?;
            }
            time(&format!("arrow-rs, batches of {rows} rows"), &|| {
                arrow_rs(&path, rows, drop).map(drop)
            })?;
            time("  all kept", &|| arrow_rs(&path, rows, |batch| batch).map(drop))?;
        }
    }
    Ok(())
}
