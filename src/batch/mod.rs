//! Results on the device.

mod array;
mod download;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, SchemaRef};
use itertools::Itertools;
use rayon::prelude::*;

pub use array::DeviceArray;
pub(crate) use download::{bits, trimmed};

use crate::{Error, Report, Result};

/// Columns of equal length on the backend's device. All work on them has finished, so any stream
/// may read them.
#[derive(Clone, Debug)]
pub struct DeviceBatch {
    schema: SchemaRef,
    columns: Vec<DeviceArray>,
    rows: usize,
}

impl DeviceBatch {
    pub(crate) fn new(schema: SchemaRef, columns: Vec<DeviceArray>, rows: usize) -> Self {
        Self { schema, columns, rows }
    }

    /// The batch that a struct array without nulls stands for.
    pub fn try_from_struct(schema: SchemaRef, array: &DeviceArray) -> Result<Self> {
        if array.data_type != DataType::Struct(schema.fields().clone()) || array.count_nulls()? > 0
        {
            return Err(Error::InvalidArgument(
                "the array is not a batch of this schema".to_owned(),
            ));
        }
        Ok(Self::new(
            schema,
            array.children.iter().map(|child| child.slice(array.offset, array.len)).collect(),
            array.len,
        ))
    }

    /// Cuts `rows` rows into batches wherever one of the columns passes to its next array.
    pub(crate) fn from_chunked(
        schema: &SchemaRef,
        rows: usize,
        columns: &[Vec<DeviceArray>],
    ) -> Vec<Self> {
        let starts = |chunks: &[DeviceArray]| {
            chunks
                .iter()
                .scan(0, |end, chunk| Some(std::mem::replace(end, *end + chunk.len())))
                .collect_vec()
        };
        let starts = columns.iter().map(|chunks| starts(chunks)).collect_vec();
        let cuts = starts.iter().flatten().copied().chain([0, rows]).sorted().dedup();
        cuts.tuple_windows()
            .map(|(from, to)| {
                let part = |(chunks, starts): (&Vec<DeviceArray>, &Vec<usize>)| {
                    let index = starts.partition_point(|&start| start <= from) - 1;
                    chunks[index].slice(from - starts[index], to - from)
                };
                Self {
                    schema: schema.clone(),
                    columns: columns.iter().zip(&starts).map(part).collect(),
                    rows: to - from,
                }
            })
            .collect()
    }

    /// The batch's schema.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The columns, in the schema's order.
    pub fn columns(&self) -> &[DeviceArray] {
        &self.columns
    }

    /// The columns, to keep.
    pub fn into_columns(self) -> Vec<DeviceArray> {
        self.columns
    }

    /// The first column of this name.
    pub fn column_by_name(&self, name: &str) -> Option<&DeviceArray> {
        self.schema.fields().find(name).map(|(index, _)| &self.columns[index])
    }

    /// The number of rows.
    pub fn num_rows(&self) -> usize {
        self.rows
    }

    /// A range of rows, without a copy.
    ///
    /// # Panics
    ///
    /// If the range reaches past the end.
    #[must_use]
    pub fn slice(&self, offset: usize, rows: usize) -> Self {
        assert!(offset.saturating_add(rows) <= self.rows, "slice reaches past the batch's end");
        let columns = self.columns.iter().map(|column| column.slice(offset, rows)).collect();
        Self { schema: self.schema.clone(), columns, rows }
    }

    /// The same rows in host memory.
    pub fn to_host(&self) -> Result<RecordBatch> {
        let gpu = self.columns.iter().find_map(DeviceArray::gpu);
        let columns = match gpu {
            Some(gpu) => gpu.threads()?.install(|| {
                self.columns.par_iter().map(DeviceArray::to_host).collect::<Result<_>>()
            })?,
            None => self.columns.iter().map(DeviceArray::to_host).try_collect()?,
        };
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
            .map_err(|error| crate::Place::default().corrupt(error))
    }
}

impl From<DeviceBatch> for DeviceArray {
    /// A struct array of the columns.
    fn from(batch: DeviceBatch) -> Self {
        Self {
            data_type: DataType::Struct(batch.schema.fields().clone()),
            len: batch.rows,
            offset: 0,
            null_count: Some(0),
            validity: None,
            buffers: Vec::new(),
            children: batch.columns,
        }
    }
}

/// Everything that a read returned.
#[derive(Clone, Debug)]
pub struct DeviceTable {
    pub(crate) schema: SchemaRef,
    pub(crate) batches: Vec<DeviceBatch>,
    pub(crate) report: Report,
}

impl DeviceTable {
    /// The table's schema.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// One batch, so that each column is one contiguous array. There are more only where 32-bit
    /// offsets or narrow dictionary keys cannot span a column, and none if there are no rows.
    pub fn batches(&self) -> &[DeviceBatch] {
        &self.batches
    }

    /// The batches, to keep.
    pub fn into_batches(self) -> Vec<DeviceBatch> {
        self.batches
    }

    /// The number of rows.
    pub fn num_rows(&self) -> usize {
        self.report.rows
    }

    /// Which way each column took.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The same batches in host memory.
    pub fn to_host(&self) -> Result<Vec<RecordBatch>> {
        self.batches.iter().map(DeviceBatch::to_host).collect()
    }
}
