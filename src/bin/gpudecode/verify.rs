//! `gpudecode verify`.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::SchemaRef;
use gpudecode::{Backend, DeviceBatch, Route};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::builder::{self, parquet_projection};
use crate::inputs::{Format, Found, ReadOptions, find_files};
use crate::terminal::{progress, say};

pub fn run(paths: &[PathBuf], options: &ReadOptions) -> Result<()> {
    let (files, backend) = (find_files(paths)?, options.backend()?);
    let mut failures = 0;
    for file in &files {
        let verdict = verify(file, &backend, options);
        failures += usize::from(verdict.is_err());
        say(format!(
            "{}: {}",
            file.path.display(),
            verdict.unwrap_or_else(|error| format!("FAILED: {error:#}"))
        ))?;
    }
    ensure!(failures == 0, "{failures} of {} files failed", files.len());
    Ok(())
}

fn verify(file: &Found, backend: &Backend, options: &ReadOptions) -> Result<String> {
    let builder = builder::open(file, backend, options)?;
    let (rows, mut reader) = (builder.plan()?.rows, builder.build_on_device()?);
    compare(file, reader.schema(), rows, &mut reader, options)?;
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
    file: &Found,
    schema: SchemaRef,
    rows: usize,
    ours: impl Iterator<Item = gpudecode::Result<DeviceBatch>>,
    options: &ReadOptions,
) -> Result<()> {
    const STOCK: &str = "the stock reader fails";
    let mut stock = stock(file, options).context(STOCK)?;
    let bar = progress(rows, "rows")?;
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
        expected.num_rows() == 0
            && stock.all(|batch| batch.is_ok_and(|batch| batch.num_rows() == 0)),
        "the stock reader returns more rows"
    );
    Ok(())
}

fn stock(file: &Found, options: &ReadOptions) -> Result<Box<dyn RecordBatchReader>> {
    let open = || File::open(&file.path);
    let columns = |schema: SchemaRef| {
        options
            .columns(schema.fields().iter().map(|field| field.name().as_str()), &file.path)
            .map(Some)
    };
    Ok(match file.format {
        Format::Parquet => {
            let builder = ParquetRecordBatchReaderBuilder::try_new(open()?)?;
            let projection = parquet_projection(builder.parquet_schema(), file, options)?;
            Box::new(builder.with_projection(projection).build()?)
        }
        Format::IpcFile => Box::new(FileReader::try_new(
            open()?,
            columns(FileReader::try_new(open()?, None)?.schema())?,
        )?),
        Format::IpcStream => Box::new(StreamReader::try_new(
            open()?,
            columns(StreamReader::try_new(open()?, None)?.schema())?,
        )?),
    })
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
