//! The files of a read, and the row groups that it takes from them.

use std::sync::Arc;

use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use crate::source::Source;
use crate::{Error, Limits, Place, Result};

#[derive(Clone)]
pub(crate) struct File {
    pub source: Arc<Source>,
    pub footer: Arc<ParquetMetaData>,
    pub footer_start: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct RowGroup {
    pub file: usize,
    pub number: usize,
}

/// A read names a row group by its index here, which rises in the order of reading.
#[derive(Clone)]
pub(crate) struct Sequence {
    pub files: Arc<[File]>,
    pub row_groups: Arc<[RowGroup]>,
}

impl File {
    fn rows(&self, number: usize, limits: Limits) -> Result<usize> {
        let place = || Place { row_group: Some(number), ..self.source.place() };
        let Some(group) = self.footer.row_groups().get(number) else {
            let (place, count) = (place(), self.footer.num_row_groups());
            return Err(Error::InvalidArgument(format!(
                "{place}: the file has {count} row groups"
            )));
        };
        let rows = usize::try_from(group.num_rows())
            .map_err(|_| place().corrupt("impossible row count"))?;
        if rows == 0 && group.columns().iter().any(|chunk| chunk.num_values() > 0) {
            return Err(place().corrupt("the row group has values but no rows"));
        }
        limits.check_buffer(rows).map_err(|error| error.at(place()))
    }
}

impl Sequence {
    pub fn file(&self, index: usize) -> &File {
        &self.files[self.row_groups[index].file]
    }

    pub fn metadata(&self, index: usize) -> &RowGroupMetaData {
        self.file(index).footer.row_group(self.row_groups[index].number)
    }

    pub fn place(&self, index: usize) -> Place {
        Place { row_group: Some(self.row_groups[index].number), ..self.file(index).source.place() }
    }

    /// The rows of each. Their sum fits in an `i64`.
    pub fn rows(&self, limits: Limits) -> Result<Vec<usize>> {
        let mut total = 0i64;
        let each = self.row_groups.iter().enumerate().map(|(index, group)| {
            let rows = self.file(index).rows(group.number, limits)?;
            let sum = total.checked_add(rows as i64);
            total = sum.ok_or_else(|| self.place(index).corrupt("impossible row count"))?;
            Ok(rows)
        });
        each.collect()
    }
}
