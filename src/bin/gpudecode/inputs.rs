//! The files that a command reads, and the options for reading them.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use gpudecode::{Backend, Device, Dictionaries, ParquetReaderBuilder, Routing};
use parquet::arrow::ProjectionMask;
use parquet::schema::types::SchemaDescriptor;
use walkdir::{DirEntry, WalkDir};

use crate::terminal::inert;

#[derive(clap::Args)]
pub struct ReadOptions {
    /// auto (a GPU if there is one), cpu, cuda, cuda:N or emulator
    #[arg(long, global = true, default_value = "auto")]
    device: Device,
    /// How to choose between the GPU and the CPU
    #[arg(long, global = true, value_enum, default_value_t)]
    route: Routing,
    /// Which columns come as dictionary arrays
    #[arg(long, global = true, value_enum, default_value_t)]
    dictionaries: Dictionaries,
    /// Read only these top-level columns
    #[arg(long, global = true, value_delimiter = ',', value_name = "A,B")]
    columns: Option<Vec<String>>,
}

impl ReadOptions {
    pub fn backend(&self) -> Result<Backend> {
        Ok(Backend::new(self.device)?)
    }

    pub fn open(&self, path: &Path, backend: &Backend) -> Result<ParquetReaderBuilder> {
        self.apply(ParquetReaderBuilder::try_new(path, backend)?, path)
    }

    pub fn apply(
        &self,
        builder: ParquetReaderBuilder,
        path: &Path,
    ) -> Result<ParquetReaderBuilder> {
        let projection = self.projection(builder.parquet_schema(), path)?;
        Ok(builder
            .with_projection(projection)
            .with_routing(self.route)
            .with_dictionaries(self.dictionaries))
    }

    pub fn projection(&self, schema: &SchemaDescriptor, path: &Path) -> Result<ProjectionMask> {
        let Some(names) = &self.columns else { return Ok(ProjectionMask::all()) };
        let fields = schema.root_schema().get_fields();
        if let Some(missing) =
            names.iter().find(|&name| fields.iter().all(|field| field.name() != name))
        {
            bail!("{}: there is no column {missing:?}", path.display());
        }
        let roots =
            (0..fields.len()).filter(|&root| names.iter().any(|name| name == fields[root].name()));
        Ok(ProjectionMask::roots(schema, roots))
    }
}

/// The named files, and the Parquet files under the named folders in the order of their names.
pub fn find_files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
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
            let name = entry.path().display();
            match () {
                () if entry.file_type().is_dir() => {}
                () if entry.file_type().is_file()
                    && is_parquet(entry.path()).with_context(|| name.to_string())? =>
                {
                    files.push(entry.into_path())
                }
                () if entry.depth() == 0 => bail!("{name}: not a Parquet file"),
                () => eprintln!("skipping {}: not a Parquet file", inert(&name.to_string())),
            }
        }
        ensure!(files.len() > found, "{}: no Parquet files", path.display());
    }
    Ok(files)
}

/// A damaged file that is named like Parquet counts, so that it is reported and not skipped.
fn is_parquet(path: &Path) -> Result<bool> {
    let mut magic = Vec::new();
    File::open(path)?.take(4).read_to_end(&mut magic)?;
    Ok(matches!(&magic[..], b"PAR1" | b"PARE")
        || path.extension().is_some_and(|extension| extension == "parquet"))
}
