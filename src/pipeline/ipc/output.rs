//! A pass's arrays while batches are appended to them.

use std::ops::Range;

use itertools::Itertools;

use super::Read;
use super::plan::Part;
use super::wave::Extent;
use crate::describe::ipc::{Array, Kind};
use crate::describe::layout::VIEW_WIDTH;
use crate::describe::types::values_bytes;
use crate::device::{DeviceBuffer, DevicePtr, Queue};
use crate::encodings::append::{Append, kind};
use crate::pipeline::total;
use crate::{DeviceArray, Result};

/// One array of one batch, decompressed on the device.
pub(super) struct Source<'a> {
    pub part: &'a Part,
    pub buffers: &'a [DevicePtr],
    pub extent: &'a Extent,
    pub tally: DevicePtr,
}

/// One array of the pass. Its buffers have room for all that the batches store, used or not.
struct Output {
    validity: Option<DeviceBuffer>,
    buffers: Vec<DeviceBuffer>,
    len: u64,
    /// The child rows or bytes so far.
    inner_len: u64,
    nulls: usize,
}

pub(super) struct Outputs {
    batches: Range<usize>,
    /// Per column on the GPU, its arrays, which are allocated with its first batch.
    columns: Vec<Option<Vec<Output>>>,
}

impl Outputs {
    pub fn new(read: &Read, batches: Range<usize>) -> Self {
        Self {
            batches,
            columns: read.columns.iter().map(|column| column.is_on_gpu().then(Vec::new)).collect(),
        }
    }

    fn allocated(&mut self, read: &Read, column: usize) -> Result<&mut [Output]> {
        let outputs = self.columns[column].as_mut().expect("only columns on the GPU have items");
        let arrays = &read.arrays[read.columns[column].arrays.clone()];
        for (index, array) in arrays.iter().enumerate().skip(outputs.len()) {
            let parts = read.batches[self.batches.clone()]
                .iter()
                .map(|batch| &batch.columns[column][index]);
            outputs.push(Output::allocate(read, array, parts)?);
        }
        Ok(outputs)
    }

    /// The values of a flat column, which `queue` borrows.
    pub fn values(&mut self, read: &Read, column: usize, queue: &mut Queue) -> Result<DevicePtr> {
        let values = &self.allocated(read, column)?[0].buffers[0];
        queue.borrow(values);
        Ok(values.address())
    }

    /// Adds the copies that append one batch's arrays to a column. `queue` borrows their targets.
    pub fn append(
        &mut self,
        read: &Read,
        column: usize,
        sources: Vec<Source>,
        queue: &mut Queue,
        copies: &mut Vec<Append>,
    ) -> Result<()> {
        let outputs = self.allocated(read, column)?;
        let arrays = &read.arrays[read.columns[column].arrays.clone()];
        for (index, (array, source)) in arrays.iter().zip(&sources).enumerate() {
            // The parent has been appended, so its length is where its rows of this batch end.
            let parent = index - array.parent;
            let parent_end = (sources[parent].extent.own[1], outputs[parent].len);
            outputs[index].append(read, array, source, parent_end, queue, copies)?;
        }
        Ok(())
    }

    pub fn add_nulls(&mut self, column: usize, nulls: impl Iterator<Item = usize>) {
        self.columns[column]
            .iter_mut()
            .flatten()
            .zip(nulls)
            .for_each(|(output, nulls)| output.nulls += nulls);
    }

    /// The column, with keys in place of dictionaries, unless the CPU has it. All waves must have
    /// finished.
    pub fn finish(&mut self, read: &Read, column: usize) -> Option<DeviceArray> {
        Some(assemble(
            &read.arrays[read.columns[column].arrays.clone()],
            &self.columns[column].take()?,
        ))
    }
}

/// Both slices start with the array's own entry.
fn assemble(arrays: &[Array], outputs: &[Output]) -> DeviceArray {
    let (array, output) = (&arrays[0], &outputs[0]);
    let mut buffers = output.buffers.clone();
    let len = output.len as usize;
    if let Some(bytes) = first_buffer_bytes(array, len) {
        buffers[0] = buffers[0].slice(0, bytes);
    }
    if let Ok(Kind::Bytes(_)) = array.kind {
        buffers[1] = buffers[1].slice(0, output.inner_len as usize);
    }
    DeviceArray {
        data_type: array.field.data_type().clone(),
        len,
        offset: 0,
        null_count: Some(output.nulls),
        validity: output.validity.clone().filter(|_| output.nulls > 0),
        buffers,
        children: array
            .children
            .iter()
            .map(|&child| assemble(&arrays[child..], &outputs[child..]))
            .collect(),
    }
}

fn first_buffer_bytes(array: &Array, len: usize) -> Option<usize> {
    match *array.kind.as_ref().ok()? {
        Kind::Values(width) | Kind::RunEnds(width) => Some(values_bytes(width, len)),
        Kind::Bytes(width) | Kind::List(width) => Some(values_bytes(width, len.saturating_add(1))),
        Kind::Views => Some(values_bytes(VIEW_WIDTH, len)),
        Kind::Repeat(_) | Kind::Runs => None,
    }
}

impl Output {
    fn allocate<'a>(
        read: &Read,
        array: &Array,
        parts: impl Iterator<Item = &'a Part> + Clone,
    ) -> Result<Self> {
        let gpu = read.context.gpu();
        let len = total(parts.clone().map(|part| part.len));
        if isize::try_from(len).is_err() {
            return Err(read.context.source.place().corrupt("impossible array length"));
        }
        let bytes = matches!(array.kind, Ok(Kind::Bytes(_)))
            .then(|| total(parts.clone().map(|part| part.data()[1].size)));
        let buffers = first_buffer_bytes(array, len)
            .into_iter()
            .chain(bytes)
            .map(|size| gpu.allocate_result(size));
        let validity = parts
            .clone()
            .any(|part| part.has_validity)
            .then(|| gpu.allocate_result(len.div_ceil(8)));
        Ok(Self {
            validity: validity.transpose()?,
            buffers: buffers.try_collect()?,
            len: 0,
            inner_len: 0,
            nulls: 0,
        })
    }

    /// `parent_end` is where the parent's rows end, in its batch and in its output.
    fn append(
        &mut self,
        read: &Read,
        array: &Array,
        source: &Source,
        parent_end: (u64, u64),
        queue: &mut Queue,
        copies: &mut Vec<Append>,
    ) -> Result<()> {
        let ([from, to], [low, high]) = (source.extent.own, source.extent.inner);
        let (validity, data) = source.buffers.split_at(source.part.has_validity.into());
        let rows = Append {
            from,
            at: self.len,
            count: to - from,
            tally: source.tally,
            is_text: array.is_text().into(),
            ..Append::default()
        };
        if let Some(target) = &self.validity {
            queue.borrow(target);
            copies.push(Append {
                kind: kind::BITS,
                target: target.address(),
                source: validity.first().copied().unwrap_or_default(),
                ..rows
            });
        }
        let inner_at = self.inner_len;
        (self.len, self.inner_len) = (self.len + rows.count, inner_at + (high - low));
        let Some(target) = self.buffers.first() else { return Ok(()) };
        queue.borrow(target);
        let rows = Append { target: target.address(), source: data[0], ..rows };
        let bytes = |target: &DeviceBuffer, source, from, at, count| Append {
            kind: kind::BYTES,
            target: target.address(),
            source,
            from,
            at,
            count,
            ..rows
        };
        match *array.kind.as_ref().expect("the type is served") {
            Kind::Values(0) => {
                copies.push(Append { kind: kind::BITS, tally: DevicePtr::default(), ..rows })
            }
            Kind::Values(width) => {
                let [from, at, count] =
                    [rows.from, rows.at, rows.count].map(|rows| rows * width as u64);
                if data[0] != target.address().offset(at as usize) {
                    copies.push(bytes(target, data[0], from, at, count));
                }
            }
            Kind::RunEnds(width) => {
                let (high, shift) =
                    (parent_end.0 as i64, parent_end.1 as i64 - parent_end.0 as i64);
                copies.push(Append {
                    kind: kind::RUN_ENDS,
                    width: width as u16,
                    high,
                    shift,
                    ..rows
                });
                // A damaged end can make the runs after it look unused, so those are checked too.
                let count = source.part.len as u64 - to;
                copies.push(Append {
                    kind: kind::RUN_ENDS,
                    width: width as u16,
                    target: DevicePtr::default(),
                    from: to,
                    count,
                    ..rows
                });
            }
            Kind::Bytes(width) | Kind::List(width) => {
                let (data, shift) =
                    (data.get(1).copied().unwrap_or_default(), inner_at as i64 - low as i64);
                copies.push(Append {
                    kind: kind::OFFSETS,
                    width: width as u16,
                    data,
                    low: low as i64,
                    high: high as i64,
                    shift,
                    ..rows
                });
                if let Some(target) = self.buffers.get(1) {
                    queue.borrow(target);
                    copies.push(bytes(target, data, low, inner_at, high - low));
                }
            }
            Kind::Views => {
                let sizes = source.part.data()[1..].iter().map(|stored| stored.size as u64);
                let table = data[1..]
                    .iter()
                    .zip(sizes)
                    .map(|(address, size)| [address.0, size])
                    .collect_vec();
                let (high, shift) = (table.len() as i64, self.buffers.len() as i64 - 1);
                copies.push(Append {
                    kind: kind::VIEWS,
                    data: queue.table(&table)?,
                    high,
                    shift,
                    ..rows
                });
                for [address, size] in table {
                    let target =
                        self.buffers.push_mut(read.context.gpu().allocate_result(size as usize)?);
                    queue.borrow(target);
                    // Only what views point to must be text.
                    copies.push(Append {
                        is_text: 0,
                        ..bytes(target, DevicePtr(address), 0, 0, size)
                    });
                }
            }
            Kind::Repeat(_) | Kind::Runs => {}
        }
        Ok(())
    }
}
