//! `gpudecode verify`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::SchemaRef;
use gpudecode::{Backend, DeviceBatch, Route};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::inputs::{ReadOptions, find_files};
use crate::terminal::{progress, say};

pub fn run(paths: &[PathBuf], options: &ReadOptions) -> Result<()> {
    let (files, backend) = (find_files(paths)?, options.backend()?);
    let mut failures = 0;
    for path in &files {
        let verdict = verify(path, &backend, options);
        failures += usize::from(verdict.is_err());
        say(format!(
            "{}: {}",
            path.display(),
            verdict.unwrap_or_else(|error| format!("FAILED: {error:#}"))
        ))?;
    }
    ensure!(failures == 0, "{failures} of {} files failed", files.len());
    Ok(())
}

fn verify(path: &Path, backend: &Backend, options: &ReadOptions) -> Result<String> {
    let mut reader = options.open(path, backend)?.build_on_device()?;
    compare(path, reader.schema(), &mut reader, options)?;
    let report = reader.report();
    let on_cpu = report.columns.iter().filter(|column| column.route == Route::Cpu).count();
    Ok(format!(
        "{} rows equal; {on_cpu} of {} columns on the CPU",
        report.rows,
        report.columns.len()
    ))
}

/// Compares values, whichever layout carries them: options may have asked for another.
pub fn compare(
    path: &Path,
    schema: SchemaRef,
    ours: impl Iterator<Item = gpudecode::Result<DeviceBatch>>,
    options: &ReadOptions,
) -> Result<()> {
    const STOCK: &str = "the stock reader fails";
    let builder = ParquetRecordBatchReaderBuilder::try_new(File::open(path)?).context(STOCK)?;
    let bar = progress(builder.metadata().file_metadata().num_rows() as usize, "rows")?;
    let projection = options.projection(builder.parquet_schema(), path)?;
    let mut stock = builder.with_projection(projection).build().context(STOCK)?;
    let names = |schema: &SchemaRef| {
        schema.fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>()
    };
    ensure!(names(&schema) == names(&stock.schema()), "the columns differ");

    let (mut expected, mut row) = (RecordBatch::new_empty(stock.schema()), 0);
    for batch in ours {
        let mut batch = batch?.to_host()?;
        while batch.num_rows() > 0 {
            if expected.num_rows() == 0 {
                expected =
                    stock.next().context("the stock reader returns fewer rows")?.context(STOCK)?;
            }
            let rows = batch.num_rows().min(expected.num_rows());
            compare_rows(&take(&mut batch, rows), &take(&mut expected, rows), row)?;
            row += rows;
            bar.inc(rows as u64);
        }
    }
    ensure!(
        expected.num_rows() == 0 && stock.next().is_none(),
        "the stock reader returns more rows"
    );
    Ok(())
}

fn take(batch: &mut RecordBatch, rows: usize) -> RecordBatch {
    let head = batch.slice(0, rows);
    *batch = batch.slice(rows, batch.num_rows() - rows);
    head
}

fn compare_rows(ours: &RecordBatch, expected: &RecordBatch, first_row: usize) -> Result<()> {
    for ((field, ours), expected) in
        ours.schema().fields().iter().zip(ours.columns()).zip(expected.columns())
    {
        let expected = arrow_cast::cast(expected, ours.data_type())?;
        if ours != &expected {
            let row = (0..ours.len()).position(|row| ours.slice(row, 1) != expected.slice(row, 1));
            bail!("column {:?} differs at row {}", field.name(), first_row + row.unwrap_or(0));
        }
    }
    Ok(())
}
