//! The `Files` of _filesystems.py as a file system.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use gpudecode::{Fetch, FileSystem, RemoteFile};
use itertools::Itertools;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::threads::with_gil;

pub struct Files(pub Arc<Py<PyAny>>);

struct File {
    files: Arc<Py<PyAny>>,
    path: String,
    size: u64,
}

impl FileSystem for Files {
    fn list(&self, path: &str) -> io::Result<Vec<Arc<dyn RemoteFile>>> {
        let listed: PyResult<Vec<(String, u64)>> =
            with_gil(|py| self.0.call_method1(py, "find", (path,))?.extract(py));
        let files = listed.map_err(io::Error::other)?.into_iter();
        Ok(files
            .map(|(path, size)| Arc::new(File { files: self.0.clone(), path, size }) as _)
            .collect())
    }
}

impl RemoteFile for File {
    fn path(&self) -> &str {
        &self.path
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn fetch(&self, ranges: Vec<Range<u64>>) -> Fetch {
        let ranges = ranges.iter().map(|range| (range.start, range.end)).collect_vec();
        let coming = with_gil(|py| self.files.call_method1(py, "fetch", (&self.path, ranges)));
        Box::new(|| {
            let parts = with_gil(|py| {
                let parts = coming?.into_bound(py).try_iter()?;
                parts.map(|part| Ok(Bytes::from_owner(part?.extract::<PyBackedBytes>()?))).collect()
            });
            parts.map_err(io::Error::other)
        })
    }
}
