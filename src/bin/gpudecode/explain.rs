//! `gpudecode explain`.

use std::path::PathBuf;

use anyhow::Result;
use gpudecode::{ColumnReport, Route};
use indicatif::{HumanBytes, HumanCount};
use itertools::Itertools;

use crate::builder;
use crate::inputs::{ReadOptions, find_files};
use crate::terminal::{inert, say};

pub fn run(path: PathBuf, options: &ReadOptions) -> Result<()> {
    let backend = options.backend()?;
    for file in find_files(&[path])? {
        let plan = builder::open(&file, &backend, options)?.plan()?;
        let (rows, bytes) = (HumanCount(plan.rows as u64), HumanBytes(plan.output_bytes as u64));
        say(format!(
            "{}: {rows} rows, about {bytes} decoded, on {}",
            file.path.display(),
            backend.device_name()
        ))?;
        let heading = ["column", "encodings", "codec", "route", "reason"].map(String::from);
        let table = [heading].into_iter().chain(plan.columns.iter().map(row)).collect_vec();
        let widths: [usize; 5] = std::array::from_fn(|index| {
            table.iter().map(|row| row[index].chars().count()).max().unwrap_or(0).min(80)
        });
        for row in &table {
            say(row
                .iter()
                .zip(widths)
                .map(|(cell, width)| format!("{cell:width$}"))
                .join("  ")
                .trim_end())?;
        }
    }
    Ok(())
}

fn row(column: &ColumnReport) -> [String; 5] {
    [
        inert(&column.name),
        column.encodings.iter().map(|id| id.trim_start_matches("parquet.")).join(","),
        if column.codecs.is_empty() { "none".to_owned() } else { column.codecs.join(",") },
        if column.route == Route::Gpu { "gpu" } else { "cpu" }.to_owned(),
        column.reason.iter().join(""),
    ]
}
