//! The files that a command reads, and the options for reading them.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use arrow_schema::TimeUnit;
use gpudecode::{Backend, Dataset, Device, Dictionaries, Limits, OutOfRange, Routing};

use crate::terminal::inert;

#[derive(Clone, clap::Args)]
pub struct ReadOptions {
    /// auto (a GPU if there is one), cpu, cuda, cuda:N or emulator
    #[arg(long, global = true, default_value = "auto")]
    device: Device,
    /// How to choose between the GPU and the CPU
    #[arg(long, global = true, value_enum, default_value_t)]
    pub route: Routing,
    /// Which columns come as dictionary arrays
    #[arg(long, global = true, value_enum, default_value_t)]
    pub dictionaries: Dictionaries,
    /// What a dictionary code without an entry means in Arrow IPC
    #[arg(long, global = true, value_enum, default_value = "error")]
    pub out_of_range: OutOfRange,
    /// Whether Parquet's strings and binary values come with offsets or as views
    #[arg(long, global = true, value_enum, default_value = "stored")]
    pub strings: Strings,
    /// The unit of Parquet's INT96 timestamps; nanoseconds hold only the years from 1677 to 2262
    #[arg(long, global = true, value_enum)]
    pub int96_unit: Option<Unit>,
    /// Other limits on memory and input, such as streaming_bytes=268435456,columns=5000
    #[arg(long, global = true, value_name = "NAME=NUMBER,...")]
    limits: Option<Limits>,
    /// Read only these top-level columns
    #[arg(long, global = true, value_delimiter = ',', value_name = "A,B")]
    pub columns: Option<Vec<String>>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Strings {
    /// As the file's Arrow schema says, and otherwise with offsets
    Stored,
    Offsets,
    Views,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Unit {
    S,
    Ms,
    Us,
    Ns,
}

impl From<Unit> for TimeUnit {
    fn from(unit: Unit) -> Self {
        [Self::Second, Self::Millisecond, Self::Microsecond, Self::Nanosecond][unit as usize]
    }
}

impl ReadOptions {
    pub fn backend(&self) -> Result<Backend> {
        let builder = Backend::builder().with_device(self.device);
        let backend = builder.with_limits(self.limits.unwrap_or_default()).build()?;
        backend.warning().inspect(|warning| eprintln!("warning: {warning}"));
        Ok(backend)
    }

    /// The indices of the chosen columns among those with these names.
    pub fn columns<'a>(
        &self,
        all: impl Iterator<Item = &'a str>,
        path: &Path,
    ) -> Result<Vec<usize>> {
        let all: Vec<&str> = all.collect();
        if let Some(missing) =
            self.columns.iter().flatten().find(|name| !all.contains(&name.as_str()))
        {
            bail!("{}: there is no column {missing:?}", path.display());
        }
        Ok((0..all.len())
            .filter(|&index| {
                self.columns
                    .as_ref()
                    .is_none_or(|names| names.iter().any(|name| name == all[index]))
            })
            .collect())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Parquet,
    IpcFile,
    IpcStream,
}

pub struct Found {
    pub path: PathBuf,
    pub format: Format,
}

/// What the command's paths name, without the files in folders that have another format.
pub struct Inputs {
    pub files: Vec<Found>,
    /// If they are all Parquet, and there are several, a folder or a glob, or ranks.
    pub dataset: Option<Dataset>,
}

pub fn find_files(paths: &[PathBuf]) -> Result<Vec<Found>> {
    let mut dataset = Dataset::find(paths)?;
    ensure!(!dataset.is_remote(), "only `decode` takes URLs");
    keep_known_formats(&mut dataset, paths)
}

fn keep_known_formats(dataset: &mut Dataset, paths: &[PathBuf]) -> Result<Vec<Found>> {
    let mut files = Vec::new();
    for path in dataset.paths() {
        let name = path.display().to_string();
        match format_of(path).with_context(|| name.clone())? {
            Some(format) => files.push(Found { path: path.to_owned(), format }),
            None if paths.iter().any(|named| named == path) => {
                bail!("{name}: not a Parquet or Arrow IPC file")
            }
            None => eprintln!("skipping {}: not a Parquet or Arrow IPC file", inert(&name)),
        }
    }
    ensure!(!files.is_empty(), "{}: no Parquet or Arrow IPC files", paths[0].display());
    let kept: HashSet<_> = files.iter().map(|file| file.path.as_path()).collect();
    dataset.retain(|path| kept.contains(path));
    Ok(files)
}

pub fn find_inputs(paths: &[PathBuf], is_sharded: bool) -> Result<Inputs> {
    let mut dataset = Dataset::find(paths)?;
    if dataset.is_remote() {
        let files = vec![Found { path: paths[0].clone(), format: Format::Parquet }];
        return Ok(Inputs { files, dataset: Some(dataset) });
    }
    let files = keep_known_formats(&mut dataset, paths)?;
    let is_parquet = files.iter().all(|file| file.format == Format::Parquet);
    ensure!(is_parquet || !is_sharded, "only Parquet is split among ranks");
    let is_one_file = matches!(paths, [only] if *only == files[0].path) && !is_sharded;
    Ok(Inputs { files, dataset: (is_parquet && !is_one_file).then_some(dataset) })
}

/// Where the content does not tell, the name does, so that a damaged file is reported and not
/// skipped.
fn format_of(path: &Path) -> Result<Option<Format>> {
    let mut magic = Vec::new();
    File::open(path)?.take(4).read_to_end(&mut magic)?;
    Ok(match (&magic[..], path.extension().and_then(|extension| extension.to_str())) {
        (b"ARRO", _) => Some(Format::IpcFile),
        (b"\xff\xff\xff\xff", _) => Some(Format::IpcStream),
        (b"PAR1" | b"PARE", _) | (_, Some("parquet")) => Some(Format::Parquet),
        (_, Some("arrow" | "arrows" | "feather")) => Some(Format::IpcStream),
        _ => None,
    })
}
