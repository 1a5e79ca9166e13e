//! A leaf's buffers while kernels write them.

use std::sync::Arc;

use arrow_schema::DataType;
use itertools::chain;
use smallvec::SmallVec;

use super::Read;
use super::byte_data::{ByteData, fitted, joined};
use super::leaf::Leaf;
use super::nested::Nested;
use super::rows::Part;
use crate::compute::Unfinished;
use crate::compute::distinct::{Coded, NO_CODE, unify};
use crate::describe::footer;
use crate::device::{DeviceBuffer, DevicePtr, Gpu, Queue};
use crate::pipeline::total;
use crate::registry::{Shape, VIEW_BUFFER_BYTES};
use crate::{Decoder, DeviceArray, Result};

/// A column's arrays without their children, each before those.
pub(super) type Nodes = SmallVec<DeviceArray, 1>;

pub(super) struct Output {
    /// The rows or, within lists, the most that there can be.
    slots: usize,
    /// Values, offsets or views. A dictionary array has them only if some page has no codes.
    values: Option<DeviceBuffer>,
    pub validity: Option<DeviceBuffer>,
    /// Unless it is nested.
    pub nulls: usize,
    pub data: Option<ByteData>,
    pub nested: Option<Box<Nested>>,
    codes: Option<Box<Codes>>,
}

/// For a dictionary array.
struct Codes {
    buffer: DeviceBuffer,
    dictionaries: Vec<DeviceBuffer>,
    entries: usize,
    /// The most rows that have values instead.
    uncoded: usize,
}

/// A wide file's small bitmaps share allocations, which else take as long as all its pages.
pub(super) struct Bitmaps {
    unallocated: usize,
    spare: Vec<DeviceBuffer>,
}

impl Bitmaps {
    const TOGETHER: usize = 32;
    const LARGEST_SHARED: usize = 64 << 10;

    pub fn new(read: &Read) -> Self {
        let unallocated = read.leaves.iter().filter(|leaf| leaf.layout.nullable).count();
        Self { unallocated, spare: Vec::new() }
    }

    fn take(&mut self, gpu: &Arc<Gpu>, len: usize) -> Result<DeviceBuffer> {
        if self.spare.is_empty()
            && self.unallocated >= Self::TOGETHER
            && len <= Self::LARGEST_SHARED
        {
            self.spare = gpu.allocate_results(&[len; Self::TOGETHER])?;
            self.unallocated -= Self::TOGETHER;
        }
        self.spare.pop_if(|spare| spare.len() == len).map_or_else(|| gpu.allocate_result(len), Ok)
    }
}

impl Output {
    pub fn new(
        read: &Read,
        leaf: &Leaf,
        parts: &[Part],
        rows: usize,
        slots: usize,
        bitmaps: &mut Bitmaps,
    ) -> Result<Self> {
        let (gpu, layout, stored) = (read.context.gpu(), &leaf.layout, [leaf.stored]);

        let data = (layout.shape() == Shape::Bytes).then(|| {
            // Views of a dictionary's entries share their bytes.
            let sizes = read.chunks(&stored, parts).map(footer::byte_array_size);
            let recorded = sizes.collect::<Option<Vec<_>>>().filter(|_| !layout.has_views());
            let recorded = recorded.map(|sizes| total(sizes.into_iter()));
            ByteData::new(slots, recorded, read.byte_array_bytes(leaf, parts))
        });
        let codes = leaf.keeps_codes().then(|| -> Result<_> {
            let buffer = gpu.allocate_filled(slots.saturating_mul(size_of::<u32>()), NO_CODE)?;
            Ok(Codes { buffer, dictionaries: Vec::new(), entries: 0, uncoded: 0 })
        });
        let nested =
            (!leaf.nesting.is_flat()).then(|| Nested::new(gpu, &leaf.nesting, rows, slots));
        let nested = nested.transpose()?.map(Box::new);
        let validity = match &nested {
            Some(nested) => nested.leaf_validity(),
            None if layout.nullable && leaf.has_values() => {
                Some(bitmaps.take(gpu, rows.div_ceil(8))?)
            }
            None => None,
        };
        Ok(Self {
            slots,
            values: None,
            validity,
            nulls: 0,
            data,
            nested,
            codes: codes.transpose()?.map(Box::new),
        })
    }

    pub fn buffers(&self) -> impl Iterator<Item = &DeviceBuffer> {
        let nested = self.nested.iter().flat_map(|nested| nested.buffers());
        chain!(&self.values, &self.validity, self.codes.iter().map(|codes| &codes.buffer), nested)
    }

    /// Where a data page of this many rows goes, which the queue borrows if it is new.
    pub fn target(
        &mut self,
        read: &Read,
        leaf: &Leaf,
        queue: &mut Queue,
        has_codes: bool,
        rows: usize,
    ) -> Result<DevicePtr> {
        match &mut self.codes {
            Some(codes) if has_codes => return Ok(codes.buffer.address()),
            Some(codes) => codes.uncoded += rows,
            None => {}
        }
        if self.values.is_none() && leaf.has_values() {
            let values =
                read.context.gpu().allocate_result(leaf.layout.output_bytes(self.slots))?;
            queue.borrow(self.values.insert(values));
        }
        Ok(self.values.as_ref().map(DeviceBuffer::address).unwrap_or_default())
    }

    /// Where a dictionary page's entries go, and the code of the first.
    pub fn dictionary_target(
        &mut self,
        read: &Read,
        leaf: &Leaf,
        queue: &mut Queue,
        entries: usize,
    ) -> Result<(DevicePtr, usize)> {
        let bytes = leaf.layout.output_bytes(entries);
        let Some(codes) = &mut self.codes else { return Ok((queue.scratch(bytes)?, 0)) };
        let buffer = codes.dictionaries.push_mut(read.context.gpu().allocate_result(bytes)?);
        queue.borrow(buffer);
        codes.entries += entries;
        Ok((buffer.address(), codes.entries - entries))
    }

    /// Adds the nodes that this is the first leaf of.
    pub fn finish(
        self,
        read: &Read,
        decoder: &mut Decoder,
        leaf: &Leaf,
        nodes: &mut Nodes,
    ) -> Result<(), Unfinished> {
        let (gpu, layout) = (read.context.gpu(), &leaf.layout);
        match self.nested {
            Some(nested) => nodes.extend(nested.finish(read, decoder, &leaf.nesting)?),
            None => nodes.extend(leaf.nesting.0.iter().filter(|node| node.is_own).map(|node| {
                DeviceArray::of_buffers(node.field.data_type().clone(), self.slots, Vec::new())
            })),
        }
        let array = nodes.last_mut().expect("the leaf is its own");
        if !leaf.has_values() {
            (array.null_count, array.validity) = (Some(0), None);
            return Ok(());
        }
        if self.nulls > 0 {
            (array.null_count, array.validity) = (Some(self.nulls), self.validity);
        }
        let data = match self.data.map(|data| data.finish(gpu)).transpose()? {
            Some(data) if layout.has_views() => view_buffers(&data).collect(),
            data => Vec::from_iter(data),
        };
        // No page wrote even the first offset of an empty array.
        let values = match self.values.filter(|_| array.len > 0) {
            Some(values) => fitted(gpu, values, layout.output_bytes(array.len))?,
            None => gpu.upload_result(vec![0u8; layout.output_bytes(0)].into())?,
        };
        array.buffers = chain([values], data.clone()).collect();

        if let Some(Codes { buffer, dictionaries, entries, uncoded }) =
            self.codes.map(|codes| *codes)
        {
            let plain = match layout.has_views() {
                true => DataType::BinaryView,
                false => DataType::FixedSizeBinary(layout.width as i32),
            };
            let buffers = chain([joined(gpu, &dictionaries)?], data).collect();
            let column = Coded {
                entries: DeviceArray::of_buffers(plain.clone(), entries, buffers),
                width: layout.width,
                codes: buffer,
                rows: DeviceArray { data_type: plain, ..array.clone() },
                uncoded,
            };
            let is_required = !leaf.nesting.leaf().field.is_nullable();
            // SAFETY: each page wrote checked codes, or else values.
            *array = unsafe { unify(decoder, column, leaf.data_type(), is_required)? };
        }
        Ok(())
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
