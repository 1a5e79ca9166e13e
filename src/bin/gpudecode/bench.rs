//! `gpudecode bench`.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use arrow_array::UInt8Array;
use arrow_buffer::Buffer;
use gpudecode::{Backend, DeviceTable, Dictionaries, Input, Profile, Route, Stage};
use serde::Serialize;
use serde_json::{Value, json};

use crate::builder;
use crate::inputs::{Found, ReadOptions, Strings, find_files};
use crate::terminal::{progress, say, write_json};
use crate::verify::compare;

const RUNS: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    /// Files, folders or globs
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    /// Write the times here, in milliseconds
    #[arg(long, value_name = "OUT")]
    json: Option<PathBuf>,
    /// Write each copy's and kernel's time here, for Perfetto or Chrome's trace viewer
    #[arg(long, value_name = "OUT")]
    trace: Option<PathBuf>,
    /// Also compare a result from each source with the stock arrow-rs reader
    #[arg(long)]
    verify: bool,
}

#[derive(Serialize)]
struct Times {
    file: f64,
    pinned: f64,
    /// One upload of the whole file from pinned memory.
    link: f64,
    cpu_columns: usize,
    file_stages: Stages,
    pinned_stages: Stages,
}

#[derive(Serialize)]
struct Stages {
    read: f64,
    upload: f64,
    decompress: f64,
    decode: f64,
    idle: f64,
}

impl Stages {
    fn of(profile: &Profile) -> Self {
        let busy = |stage| milliseconds(profile.busy(&[stage]));
        Self {
            read: busy(Stage::Read),
            upload: busy(Stage::Upload),
            decompress: busy(Stage::Decompress),
            decode: busy(Stage::Decode),
            idle: milliseconds(profile.idle()),
        }
    }
}

impl Times {
    fn print(&self, name: &str, has_gpu: bool) -> Result<()> {
        say(format!("{name}: {} columns on the CPU", self.cpu_columns))?;
        for (source, time, Stages { read, upload, decompress, decode, idle }) in
            [("file", self.file, &self.file_stages), ("pinned", self.pinned, &self.pinned_stages)]
        {
            let (mut line, floor) = (format!("  from {source:6} {time:8.2} ms"), time / self.link);
            if has_gpu {
                line += &format!(
                    ", {floor:5.2}x the link: read {read:.1}, upload {upload:.1}, \
                     decompress {decompress:.1}, decode {decode:.1}, idle {idle:.1}"
                );
            }
            say(line)?;
        }
        Ok(())
    }
}

pub fn run(
    Arguments { paths, json, trace, verify }: Arguments,
    options: &ReadOptions,
) -> Result<()> {
    let (files, backend) = (find_files(&paths)?, options.backend()?);
    let (bar, mut all, mut profiles) =
        (progress(files.len(), "files")?, BTreeMap::new(), Vec::new());
    let mut options = options.clone();
    // The result is then like cuDF's.
    (options.dictionaries, options.strings) = (Dictionaries::Decode, Strings::Offsets);
    for file in &files {
        let (bench, path) =
            (Bench { file, backend: &backend, options: &options, verify }, &file.path);
        let from_file = bar.suspend(|| bench.time(|| path))?;
        let source = File::open(path)?;
        let bytes = backend.read_pinned(&source, source.metadata()?.len() as usize)?;
        let from_pinned = bar.suspend(|| bench.time(|| bytes.clone()))?;
        let bytes = UInt8Array::new(Buffer::from(bytes).into(), None);
        let times = Times {
            file: from_file.median,
            pinned: from_pinned.median,
            link: median(|| Ok(backend.upload(&bytes)?))?.0,
            cpu_columns: from_file.cpu_columns,
            file_stages: Stages::of(&from_file.profile),
            pinned_stages: Stages::of(&from_pinned.profile),
        };

        let name = path
            .file_name()
            .map(|name| name.to_string_lossy())
            .filter(|name| !all.contains_key(name.as_ref()));
        let name = name.unwrap_or(path.to_string_lossy()).into_owned();
        bar.suspend(|| times.print(&name, backend.has_gpu()))?;
        bar.inc(1);
        if trace.is_some() {
            profiles.push((format!("{name} from file"), from_file.profile));
            profiles.push((format!("{name} from pinned"), from_pinned.profile));
        }
        all.insert(name, times);
    }
    trace.map_or(Ok(()), |path| write_json(&path, &trace_events(&profiles)))?;
    json.map_or(Ok(()), |path| write_json(&path, &all))
}

struct Bench<'a> {
    file: &'a Found,
    backend: &'a Backend,
    options: &'a ReadOptions,
    verify: bool,
}

struct Timed {
    median: f64,
    cpu_columns: usize,
    /// Of one more run, since profiling takes time.
    profile: Profile,
}

impl Bench<'_> {
    fn read<Kind>(&self, input: impl Input<Kind>) -> Result<DeviceTable> {
        Ok(builder::open_input(input, self.file, self.backend, self.options)?.read_all()?)
    }

    fn time<Kind, I: Input<Kind>>(&self, input: impl Fn() -> I) -> Result<Timed> {
        let (median, table) = median(|| self.read(input()))?;
        let columns = &table.report().columns;
        let cpu_columns = columns.iter().filter(|column| column.route == Route::Cpu).count();
        let to_verify = self.verify.then_some(table);
        if let Some(table) = to_verify {
            let batches = table.batches().iter().cloned().map(Ok);
            compare(self.file, table.schema().clone(), table.num_rows(), batches, self.options)?;
        }
        // The first profile has to make its events.
        let profiled = || self.backend.profile(|| self.read(input()));
        let (table, profile) = profiled().map(drop).and_then(|()| profiled())?;
        table.map(|_| Timed { median, cpu_columns, profile })
    }
}

/// In milliseconds, after one warm-up, with the last result.
fn median<T>(work: impl Fn() -> Result<T>) -> Result<(f64, T)> {
    let (mut result, mut times) = (work()?, [Duration::ZERO; RUNS]);
    for time in &mut times {
        drop(result);
        let start = Instant::now();
        result = work()?;
        *time = start.elapsed();
    }
    times.sort();
    Ok((milliseconds(times[RUNS / 2]), result))
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// In the Trace Event Format, with each read as a process.
fn trace_events(profiles: &[(String, Profile)]) -> Vec<Value> {
    const FIRST_STREAM: usize = 1000;
    let (mut events, microseconds) = (Vec::new(), |time| milliseconds(time) * 1e3);
    for (read, (name, profile)) in profiles.iter().enumerate() {
        events
            .push(json!({"ph": "M", "name": "process_name", "pid": read, "args": {"name": name}}));
        events.extend(profile.spans.iter().map(|span| {
            let is_on_host = matches!(span.stage, Stage::Schedule | Stage::Read);
            json!({
                "ph": "X", "name": span.name, "cat": format!("{:?}", span.stage),
                "pid": read, "tid": span.lane + if is_on_host { 0 } else { FIRST_STREAM },
                "ts": microseconds(span.time.start),
                "dur": microseconds(span.time.end.saturating_sub(span.time.start)),
            })
        }));
    }
    events
}
