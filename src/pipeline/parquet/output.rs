//! A pass's columns while they are being written.

use std::sync::Arc;

use arrow_buffer::Buffer;
use itertools::Itertools;

use super::{Read, fallback};
use crate::describe::footer;
use crate::describe::layout::VIEW_WIDTH;
use crate::device::{DeviceBuffer, Event, Gpu, Queue};
use crate::pipeline::job::Job;
use crate::pipeline::total;
use crate::registry::{Shape, Sink, VIEW_BUFFER_BYTES};
use crate::{DeviceArray, DeviceBatch, Reason, Report, Result};

enum Column {
    /// Allocated with its first page, so that reading starts at once however wide the file is.
    Unallocated,
    Gpu(Box<Output>),
    Cpu(Job<Result<Vec<DeviceArray>>>),
}

pub(super) struct Output {
    /// Values, offsets or views.
    pub values: DeviceBuffer,
    pub validity: Option<DeviceBuffer>,
    pub nulls: usize,
    pub data: Option<ByteData>,
}

pub(super) struct Outputs {
    row_groups: Arc<[usize]>,
    rows: usize,
    columns: Vec<Column>,
    /// The column that the queue being built has borrowed last.
    borrowed: Option<usize>,
}

impl Outputs {
    pub fn new(read: &Arc<Read>, row_groups: Vec<usize>) -> Self {
        let (rows, row_groups) = (read.rows(&row_groups), row_groups.into());
        let mut outputs = Self { row_groups, rows, columns: Vec::new(), borrowed: None };
        let columns = read.columns.iter().enumerate().map(|(index, column)| match column.layout {
            Some(_) => Column::Unallocated,
            None => outputs.decode_on_cpu(read, index),
        });
        outputs.columns = columns.collect();
        outputs
    }

    fn decode_on_cpu(&self, read: &Arc<Read>, column: usize) -> Column {
        let (shared, row_groups) = (read.clone(), self.row_groups.clone());
        Column::Cpu(Job::spawn(&read.context, move || {
            fallback::decode(&shared, column, &row_groups)
        }))
    }

    /// Gives a column to the CPU after all, because of something in its pages.
    pub fn fall_back(
        &mut self,
        read: &Arc<Read>,
        column: usize,
        reason: Reason,
        report: &mut Report,
    ) -> Result<()> {
        if self.is_on_gpu(column) {
            read.context.fallback.read(&mut report.columns[column], reason)?;
            self.columns[column] = self.decode_on_cpu(read, column);
        }
        Ok(())
    }

    pub fn is_on_gpu(&self, column: usize) -> bool {
        !matches!(self.columns[column], Column::Cpu(_))
    }

    /// A column's buffers, which `queue` borrows. It may use them after [`Self::make_usable`].
    pub fn for_writing(
        &mut self,
        read: &Read,
        column: usize,
        queue: &mut Queue,
    ) -> Result<&Output> {
        if matches!(self.columns[column], Column::Unallocated) {
            self.columns[column] = Column::Gpu(Box::new(self.allocate(read, column)?));
        }
        let is_new = self.borrowed.replace(column) != Some(column);
        let output = self.written(column).expect("the CPU's columns have no pages");
        if is_new {
            output.validity.iter().chain([&output.values]).for_each(|buffer| queue.borrow(buffer));
        }
        Ok(output)
    }

    /// Makes `queue` wait for the allocations so far, which are ordered on another stream.
    pub fn make_usable(&mut self, queue: &mut Queue) -> Result<()> {
        self.borrowed = None;
        queue.after_allocations()
    }

    pub fn written(&mut self, column: usize) -> Option<&mut Output> {
        match &mut self.columns[column] {
            Column::Gpu(output) => Some(output),
            _ => None,
        }
    }

    fn allocate(&self, read: &Read, column: usize) -> Result<Output> {
        let (gpu, layout) = (read.context.gpu(), read.layout(column));
        let data = (layout.shape() == Shape::Bytes).then(|| {
            let sizes = read
                .chunks(&read.columns[column].leaves, &self.row_groups)
                .map(footer::byte_array_size);
            let recorded = sizes.collect::<Option<Vec<_>>>().map(|sizes| total(sizes.into_iter()));
            ByteData { buffer: None, len: 0, rows: 0, all_rows: self.rows, recorded }
        });
        Ok(Output {
            values: gpu.allocate_result(layout.output_bytes(self.rows))?,
            validity: layout
                .nullable
                .then(|| gpu.allocate_result(self.rows.div_ceil(8)))
                .transpose()?,
            nulls: 0,
            data,
        })
    }

    /// All waves must have finished.
    pub fn finish(&mut self, read: &Read) -> Result<Vec<DeviceBatch>> {
        let columns = self.columns.drain(..).enumerate().map(|(index, column)| match column {
            Column::Cpu(job) => job.join(),
            Column::Gpu(output) => output.finish(read, index, self.rows),
            Column::Unallocated => unreachable!("loading checks that the pages hold all rows"),
        });
        Ok(DeviceBatch::from_chunked(
            &read.schema,
            self.rows,
            &columns.collect::<Result<Vec<_>>>()?,
        ))
    }
}

impl Output {
    fn finish(self, read: &Read, column: usize, rows: usize) -> Result<Vec<DeviceArray>> {
        let mut array = DeviceArray {
            data_type: read.columns[column].field.data_type().clone(),
            len: rows,
            offset: 0,
            null_count: Some(self.nulls),
            validity: self.validity.filter(|_| self.nulls > 0),
            buffers: vec![self.values],
            children: Vec::new(),
        };
        let Some(data) = self.data else { return Ok(vec![array]) };
        let data = data.finish(read.context.gpu())?;
        match read.layout(column).width {
            VIEW_WIDTH => array.buffers.extend(view_buffers(&data)),
            4 if i32::try_from(data.len()).is_err() => {
                return split_offsets(read.context.gpu(), &array, &data);
            }
            _ => array.buffers.push(data),
        }
        Ok(vec![array])
    }
}

/// A view's offset has 31 bits. The buffers overlap, since a value may run on past the start of the
/// next one.
fn view_buffers(data: &DeviceBuffer) -> impl Iterator<Item = DeviceBuffer> {
    let longest = VIEW_BUFFER_BYTES + i32::MAX as usize;
    (0..data.len())
        .step_by(VIEW_BUFFER_BYTES)
        .map(move |start| data.slice(start, longest.min(data.len() - start)))
}

/// Splits a column whose 32-bit offsets have overflowed. Their differences are still the lengths.
fn split_offsets(
    gpu: &Arc<Gpu>,
    whole: &DeviceArray,
    data: &DeviceBuffer,
) -> Result<Vec<DeviceArray>> {
    /// Keeps each part's validity bitmap aligned.
    const ROW_ALIGNMENT: usize = 512;
    let wrapped = whole.buffers[0].to_host()?;
    let lengths = wrapped
        .typed_data::<i32>()
        .iter()
        .tuple_windows()
        .map(|(start, end)| end.wrapping_sub(*start));
    let mut lengths = lengths.peekable();
    let (mut parts, mut row, mut byte) = (Vec::new(), 0, 0);
    while row < whole.len {
        let offset = row % ROW_ALIGNMENT;
        let (mut offsets, mut end) = (vec![0i32; offset + 1], 0i32);
        while let Some(length) = lengths.next_if(|&length| end.checked_add(length).is_some()) {
            end += length;
            offsets.push(end);
        }
        let len = offsets.len() - offset - 1;
        let skipped = (row - offset) / 8;
        parts.push(DeviceArray {
            offset,
            validity: whole.validity.as_ref().map(|bits| bits.slice(skipped, bits.len() - skipped)),
            buffers: vec![
                gpu.upload_result(Buffer::from_vec(offsets))?,
                data.slice(byte, end as usize),
            ],
            ..whole.slice(row, len)
        });
        (row, byte) = (row + len, byte + end as usize);
    }
    Ok(parts)
}

/// The bytes of a column of byte arrays. Their total is known only after the last wave, so the
/// buffer is sized by estimate, and moved if that was wrong.
pub(super) struct ByteData {
    buffer: Option<DeviceBuffer>,
    len: usize,
    rows: usize,
    all_rows: usize,
    /// The total according to the footer.
    recorded: Option<usize>,
}

impl ByteData {
    /// Makes room for more rows. `writers` are the ends of the work that may be writing earlier ones.
    pub fn append(
        &mut self,
        gpu: &Arc<Gpu>,
        rows: usize,
        bytes: usize,
        queue: &mut Queue,
        writers: &[Event],
    ) -> Result<Sink> {
        let start = self.len;
        (self.len, self.rows) = (self.len + bytes, self.rows + rows);
        let buffer = match self.buffer.take() {
            Some(buffer) if self.len <= buffer.len() => buffer,
            outgrown => {
                let buffer = gpu.allocate_result(self.estimate())?;
                if let Some(outgrown) = outgrown.filter(|_| start > 0) {
                    queue.after_allocations()?;
                    writers.iter().for_each(|event| queue.after(event));
                    queue.copy(&buffer, &outgrown.slice(0, start));
                }
                buffer
            }
        };
        queue.borrow(&buffer);
        Ok(Sink { data: self.buffer.insert(buffer).address(), start: start as u64 })
    }

    /// Neither the footer nor the first rows are trusted far beyond what has been measured.
    fn estimate(&self) -> usize {
        const MOST_GROWTH: usize = 8;
        let rows_left = (self.all_rows - self.rows) as f64;
        let expected =
            self.len + (1.125 * self.len as f64 * rows_left / self.rows.max(1) as f64) as usize;
        let plausible =
            |&recorded: &usize| (self.len..=expected.saturating_mul(2)).contains(&recorded);
        self.recorded
            .filter(plausible)
            .unwrap_or(expected.min(self.len.saturating_mul(MOST_GROWTH)))
    }

    fn finish(self, gpu: &Arc<Gpu>) -> Result<DeviceBuffer> {
        let buffer = self.buffer.expect("every column has a page with rows");
        let used = buffer.slice(0, self.len);
        if buffer.len() <= self.len.saturating_mul(2) {
            return Ok(used);
        }
        let (fitted, mut queue) = (gpu.allocate_result(self.len)?, Queue::new(gpu));
        queue.after_allocations()?;
        queue.copy(&fitted, &used);
        queue.submit()?.wait()?;
        Ok(fitted)
    }
}
