//! `gpudecode bench`.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use gpudecode::{Backend, DeviceTable, Dictionaries, Input, Route};
use serde::Serialize;

use crate::builder;
use crate::inputs::{Found, ReadOptions, Strings, find_files};
use crate::terminal::{progress, say, write_json};
use crate::verify::compare;

const RUNS: usize = 5;

#[derive(Serialize)]
struct Times {
    file: f64,
    pinned: f64,
    cpu_columns: usize,
}

pub fn run(
    paths: &[PathBuf],
    json: Option<&Path>,
    verify: bool,
    options: &ReadOptions,
) -> Result<()> {
    let (files, backend) = (find_files(paths)?, options.backend()?);
    let (bar, mut all) = (progress(files.len(), "files")?, BTreeMap::new());
    let mut options = options.clone();
    // The result is then like cuDF's.
    (options.dictionaries, options.strings) = (Dictionaries::Decode, Strings::Offsets);
    for file in &files {
        let (bench, path) =
            (Bench { file, backend: &backend, options: &options, verify }, &file.path);
        let (file, cpu_columns) = bar.suspend(|| bench.time(|| path))?;
        let source = File::open(path)?;
        let bytes = backend.read_pinned(&source, source.metadata()?.len() as usize)?;
        let (pinned, _) = bar.suspend(|| bench.time(|| bytes.clone()))?;

        let name = path
            .file_name()
            .map(|name| name.to_string_lossy())
            .filter(|name| !all.contains_key(name.as_ref()));
        let name = name.unwrap_or(path.to_string_lossy()).into_owned();
        bar.suspend(|| say(format!("{name:32} {file:8.2} ms from file {pinned:8.2} ms from pinned, {cpu_columns} columns on the CPU")))?;
        bar.inc(1);
        all.insert(name, Times { file, pinned, cpu_columns });
    }
    json.map_or(Ok(()), |path| write_json(path, &all))
}

struct Bench<'a> {
    file: &'a Found,
    backend: &'a Backend,
    options: &'a ReadOptions,
    verify: bool,
}

impl Bench<'_> {
    fn read<Kind>(&self, input: impl Input<Kind>) -> Result<DeviceTable> {
        Ok(builder::open_input(input, self.file, self.backend, self.options)?.read_all()?)
    }

    /// The median in milliseconds after one warm-up, and how many columns the CPU decoded.
    fn time<Kind, I: Input<Kind>>(&self, input: impl Fn() -> I) -> Result<(f64, usize)> {
        let mut table = self.read(input())?;
        let mut times = [0.0; RUNS];
        for time in &mut times {
            drop(table);
            let start = Instant::now();
            table = self.read(input())?;
            *time = start.elapsed().as_secs_f64() * 1e3;
        }
        if self.verify {
            compare(
                self.file,
                table.schema().clone(),
                table.num_rows(),
                table.batches().iter().cloned().map(Ok),
                self.options,
            )?;
        }
        times.sort_by(f64::total_cmp);
        Ok((
            times[RUNS / 2],
            table.report().columns.iter().filter(|column| column.route == Route::Cpu).count(),
        ))
    }
}
