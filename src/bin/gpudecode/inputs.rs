//! The files that a command reads, and the options for reading them.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use arrow_schema::TimeUnit;
use gpudecode::{Backend, Device, Dictionaries, Limits, OutOfRange, Routing};
use walkdir::{DirEntry, WalkDir};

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
    columns: Option<Vec<String>>,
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

/// The named files, and the readable files under the named folders in the order of their names.
pub fn find_files(paths: &[PathBuf]) -> Result<Vec<Found>> {
    let is_visible = |entry: &DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let mut files = Vec::new();
    for path in paths {
        let found = files.len();
        for entry in WalkDir::new(path)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_visible)
        {
            let entry = entry.map_err(|error| anyhow::anyhow!("{error}"))?;
            let name = entry.path().display().to_string();
            let format = entry.file_type().is_file().then(|| format_of(entry.path())).transpose();
            match format.with_context(|| name.clone())?.flatten() {
                Some(format) => files.push(Found { path: entry.into_path(), format }),
                None if entry.file_type().is_dir() => {}
                None if entry.depth() == 0 => bail!("{name}: not a Parquet or Arrow IPC file"),
                None => eprintln!("skipping {}: not a Parquet or Arrow IPC file", inert(&name)),
            }
        }
        ensure!(files.len() > found, "{}: no Parquet or Arrow IPC files", path.display());
    }
    Ok(files)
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
