//! `gpudecode decode`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use arrow_ipc::writer::StreamWriter;
use arrow_schema::ArrowError;
use gpudecode::{AnyReaderBuilder, Backend, Reason, Report, Route};
use indicatif::{HumanCount, ProgressBar};
use itertools::Itertools;

use crate::builder;
use crate::inputs::{Found, Inputs, ReadOptions, find_inputs};
use crate::terminal::{progress, say, write_json, write_whole};

#[derive(clap::Args)]
pub struct Arguments {
    /// Files, folders, globs or URLs. Parquet files are read as one dataset
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    /// Write the rows here as an Arrow IPC stream, whole or not at all
    #[arg(short, long, value_name = "OUT.arrows")]
    output: Option<PathBuf>,
    /// Write the report here
    #[arg(long, value_name = "REPORT.json")]
    report: Option<PathBuf>,
    /// Read only this shard of the row groups, counted from zero
    #[arg(long, requires = "world_size")]
    rank: Option<usize>,
    /// The number of shards
    #[arg(long, requires = "rank")]
    world_size: Option<usize>,
}

pub fn run(
    Arguments { paths, output, report: report_path, rank, world_size }: Arguments,
    options: &ReadOptions,
) -> Result<()> {
    let (Inputs { mut files, dataset }, backend) =
        (find_inputs(&paths, rank.is_some())?, options.backend()?);
    let open = |dataset| -> Result<_> {
        files.truncate(1);
        let builder = builder::open_dataset(&dataset, &backend, options)?;
        let shard = builder.with_shard(rank.unwrap_or(0), world_size.unwrap_or(1))?;
        Ok(builder::configured(shard.into(), options))
    };
    let (bar, start) = (progress(0, "rows")?, Instant::now());
    let decoder = Decoder { dataset: dataset.map(open).transpose()?, files, backend, options, bar };

    let report = match &output {
        Some(path) => write_whole(path, |file| decoder.to_stream(file, path))?,
        None => decoder.to_device()?,
    };
    let elapsed = start.elapsed();
    decoder.bar.finish_and_clear();
    if let Some(path) = report_path {
        write_json(&path, &report)?;
    }

    let on_gpu = report.columns.iter().filter(|column| column.route == Route::Gpu).count();
    let (rows, device) = (HumanCount(report.rows as u64), decoder.backend.device_name());
    say(format!(
        "{rows} rows in {elapsed:.1?} on {device}; kernels decoded {on_gpu} of {} columns",
        report.columns.len()
    ))?;
    if report.out_of_range_codes > 0 {
        say(format!(
            "  {} dictionary codes were out of range, and read as zero",
            report.out_of_range_codes
        ))?;
    }
    for column in &report.columns {
        if let Some(reason) = column.reason.as_ref().filter(|&reason| *reason != Reason::NoGpu) {
            let step = if column.route == Route::Cpu { "decoded" } else { "decompressed" };
            say(format!("  {}: {step} on the CPU: {reason}", column.name))?;
        }
    }
    Ok(())
}

struct Decoder<'a> {
    files: Vec<Found>,
    /// It stands in for the one file that is then left.
    dataset: Option<AnyReaderBuilder>,
    backend: Backend,
    options: &'a ReadOptions,
    bar: ProgressBar,
}

impl Decoder<'_> {
    fn open(&self, file: &Found) -> Result<AnyReaderBuilder> {
        self.dataset.clone().map_or_else(|| builder::open(file, &self.backend, self.options), Ok)
    }

    fn to_device(&self) -> Result<Report> {
        self.for_each_file(|_, builder| {
            let mut reader = builder.build_on_device()?;
            for batch in &mut reader {
                self.bar.inc(batch?.num_rows() as u64);
            }
            Ok(reader.report().clone())
        })
    }

    fn to_stream(&self, file: impl Write, target: &Path) -> Result<Report> {
        let failed = || format!("cannot write {}", target.display());
        let schema = self.open(&self.files[0])?.build()?.schema();
        let mut writer = StreamWriter::try_new_buffered(file, &schema).with_context(failed)?;
        let report = self.for_each_file(|path, builder| {
            let mut reader = builder.build()?;
            ensure!(
                reader.schema() == schema,
                "{} and {} have different schemas",
                self.files[0].path.display(),
                path.display()
            );
            for batch in &mut reader {
                let batch = batch.map_err(unwrap_external)?;
                writer.write(&batch).with_context(failed)?;
                self.bar.inc(batch.num_rows() as u64);
            }
            Ok(reader.report().clone())
        })?;
        writer.finish().and_then(|()| writer.flush()).with_context(failed)?;
        Ok(report)
    }

    fn for_each_file(
        &self,
        mut read: impl FnMut(&Path, AnyReaderBuilder) -> Result<Report>,
    ) -> Result<Report> {
        let mut total = Report::default();
        for (index, file) in self.files.iter().enumerate() {
            let builder = self.open(file)?;
            // The files still to come are assumed to be like this one.
            let rows = builder.plan()?.rows as u64;
            self.bar.set_length(
                rows.saturating_mul((self.files.len() - index) as u64)
                    .saturating_add(self.bar.position()),
            );
            merge(&mut total, read(&file.path, builder)?);
        }
        Ok(total)
    }
}

fn unwrap_external(error: ArrowError) -> anyhow::Error {
    match error {
        ArrowError::ExternalError(inner) => anyhow::Error::from_boxed(inner),
        other => other.into(),
    }
}

/// Matches columns across files by name. One file may use a name twice.
fn merge(total: &mut Report, report: Report) {
    total.rows += report.rows;
    total.out_of_range_codes += report.out_of_range_codes;
    total.kernel_launches += report.kernel_launches;
    let mut known = total
        .columns
        .iter()
        .enumerate()
        .rev()
        .map(|(index, column)| (column.name.clone(), index))
        .into_group_map();
    for column in report.columns {
        match known.get_mut(&column.name).and_then(Vec::pop) {
            Some(index) => total.columns[index].merge(&column),
            None => total.columns.push(column),
        }
    }
}
