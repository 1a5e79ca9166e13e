//! Datasets, and their loaders.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use gpudecode::{DatasetReaderBuilder, LoadedColumn, LoaderOptions, Padding, Remainder};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::column::Column;
use crate::error::Result;
use crate::filesystem::Files;
use crate::reader::{Builder, reader_options};
use crate::tensor::Tensor;
use crate::threads::Detached;
use crate::{Backend, choice};

#[pyclass(frozen)]
#[derive(Clone)]
pub struct Dataset {
    backend: gpudecode::Backend,
    builder: DatasetReaderBuilder,
    files: gpudecode::Dataset,
    needs_gil: bool,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    batch_size: usize,
    seed: Option<u64>,
    buffer_rows: Option<usize>,
    prefetch: usize,
    rank: usize,
    world_size: usize,
    remainder: String,
    /// The fill value's bits, the length, and whether there is a mask.
    padding: BTreeMap<String, (Option<u64>, Option<usize>, bool)>,
}

#[pymethods]
impl Dataset {
    #[new]
    fn new(
        py: Python,
        backend: &Backend,
        paths: Vec<PathBuf>,
        filesystem: Option<Py<PyAny>>,
        storage_options: Vec<(String, String)>,
        string_views: Option<bool>,
    ) -> Result<Self> {
        let needs_gil = backend.needs_gil || filesystem.is_some();
        py.detach(|| {
            let files = match filesystem {
                Some(files) => gpudecode::Dataset::find_in(&Files(files.into()), paths),
                None => gpudecode::Dataset::find_with_options(paths, storage_options),
            }?;
            let (backend, options) = (backend.backend.clone(), reader_options(string_views));
            let builder = DatasetReaderBuilder::try_new_with_options(&files, &backend, options)?;
            Ok(Self { backend, builder, files, needs_gil })
        })
    }

    fn paths(&self) -> Vec<&std::path::Path> {
        self.files.paths().collect()
    }

    fn shard(&self, rank: usize, world_size: usize) -> Result<Builder> {
        Ok(Builder {
            backend: self.backend.clone(),
            builder: self.builder.clone().with_shard(rank, world_size)?.into(),
            may_be_slow: true,
            needs_gil: self.needs_gil,
        })
    }

    fn select(&self, columns: Option<Vec<String>>, host_columns: Vec<String>) -> Result<Self> {
        let mut selected = self.clone();
        selected.builder = selected.builder.with_host_columns(host_columns)?;
        if let Some(columns) = columns {
            selected.builder = selected.builder.with_columns(columns)?;
        }
        selected.builder = selected.builder.with_dictionaries(gpudecode::Dictionaries::Decode);
        Ok(selected)
    }

    fn empty(&self) -> Result<Column> {
        Column::of_batches(&self.backend, &*self.builder.schema()?, Vec::new())
    }

    fn loader(&self, py: Python, given: Options) -> Result<Loader> {
        let mut options = LoaderOptions::new(given.batch_size);
        (options.seed, options.buffer_rows) = (given.seed, given.buffer_rows);
        (options.rank, options.world_size) = (given.rank, given.world_size);
        let remainders = [("drop", Remainder::Drop), ("pad", Remainder::Pad)];
        options.remainder = choice("remainder", &given.remainder, &remainders)?;
        options.prefetch = given.prefetch;
        for (name, (fill, length, mask)) in given.padding {
            options.padding.insert(name, Padding { fill, length, mask });
        }
        let loader = py.detach(|| self.builder.clone().build_loader(options))?;
        Ok(Loader { loader, dataset: self.clone().into() })
    }
}

#[pyclass(frozen)]
#[derive(Clone)]
pub struct Loader {
    loader: gpudecode::Loader,
    dataset: Arc<Dataset>,
}

#[pymethods]
impl Loader {
    #[getter]
    fn rows(&self) -> usize {
        self.loader.rows()
    }

    #[getter]
    fn batches(&self) -> usize {
        self.loader.batches()
    }

    #[getter]
    fn buffer_rows(&self) -> usize {
        self.loader.buffer_rows()
    }

    fn epoch(&self, py: Python, epoch: u64, first_batch: usize) -> Result<Epoch> {
        let batches = Some(py.detach(|| self.loader.epoch(epoch, first_batch))?);
        let epoch = Mutex::new(Detached { batches, needs_gil: self.dataset.needs_gil });
        Ok(Epoch { of: self.clone(), epoch })
    }
}

#[pyclass(frozen)]
pub struct Epoch {
    of: Loader,
    epoch: Mutex<Detached<gpudecode::Epoch>>,
}

#[derive(IntoPyObject)]
enum Loaded {
    Tensor(Tensor, Option<Tensor>),
    Host(Column),
}

#[pymethods]
impl Epoch {
    fn next(&self, py: Python) -> Result<Option<Vec<Loaded>>> {
        let batch = py.detach(|| self.epoch.lock().batches.as_mut()?.next()).transpose()?;
        let loaded = |(column, field): (LoadedColumn, &arrow_schema::FieldRef)| match column {
            LoadedColumn::Tensor { values, mask } => {
                Loaded::Tensor(Tensor(values), mask.map(Tensor))
            }
            LoadedColumn::Host(array) => {
                Loaded::Host(Column::on_host(&self.of.dataset.backend, field.clone(), &array))
            }
        };
        let fields = self.of.loader.schema().fields();
        Ok(batch.map(|columns| columns.into_iter().zip(fields).map(loaded).collect()))
    }
}
