//! The offsets and nulls of the nodes from a column down to one leaf, while kernels write them.

use std::ops::Range;
use std::sync::Arc;

use itertools::{Itertools, chain, izip};

use super::Read;
use super::byte_data::fitted;
use super::load::PageId;
use crate::describe::nesting::Nesting;
use crate::device::{DeviceBuffer, Gpu};
use crate::encodings::parquet::nesting::{LeafOutput, Node, Totals};
use crate::registry::Fault;
use crate::{Decoder, DeviceArray, Result};

struct Buffers {
    validity: Option<DeviceBuffer>,
    offsets: Option<DeviceBuffer>,
}

pub(super) struct Nested {
    nodes: Vec<Buffers>,
    totals: DeviceBuffer,
    rows: usize,
    entries_left: usize,
    /// The stretch of the last page that was launched.
    launched: Option<Range<usize>>,
    /// The last page whose rows were counted, with what is left of its stretch.
    counted: Option<(PageId, Range<usize>)>,
}

impl Nested {
    pub fn new(gpu: &Arc<Gpu>, nesting: &Nesting, rows: usize, entries: usize) -> Result<Self> {
        let nodes = nesting.0.iter().map(|node| -> Result<_> {
            let slots = if node.depth == 0 { rows } else { entries };
            let bits = || gpu.allocate_filled(slots.div_ceil(8), u8::MAX);
            let offsets =
                |width: usize| gpu.allocate_result(slots.saturating_add(1).saturating_mul(width));
            Ok(Buffers {
                validity: (node.is_own && node.has_validity).then(bits).transpose()?,
                offsets: node.offset_width.filter(|_| node.is_own).map(offsets).transpose()?,
            })
        });
        let words = Totals::words(nesting.leaf().depth + 1, nesting.0.len());
        Ok(Self {
            nodes: nodes.try_collect()?,
            totals: gpu.allocate_filled(words * size_of::<u64>(), 0)?,
            rows,
            entries_left: entries,
            launched: None,
            counted: None,
        })
    }

    pub fn leaf_validity(&self) -> Option<DeviceBuffer> {
        self.nodes.last()?.validity.clone()
    }

    pub fn buffers(&self) -> impl Iterator<Item = &DeviceBuffer> {
        self.nodes
            .iter()
            .flat_map(|node| chain(&node.validity, &node.offsets))
            .chain([&self.totals])
    }

    pub fn describe(&self, nesting: &Nesting) -> LeafOutput {
        let address = |buffer: &Option<DeviceBuffer>| {
            buffer.as_ref().map(DeviceBuffer::address).unwrap_or_default()
        };
        let nodes = nesting.0.iter().zip(&self.nodes).map(|(node, buffers)| Node {
            validity: address(&buffers.validity),
            offsets: address(&buffers.offsets),
            defined: node.defined as u32,
            offset_width: node.offset_width.unwrap_or(0) as u32,
        });
        LeafOutput {
            nodes: nodes.collect(),
            totals: self.totals.address(),
            most_rows: self.rows,
            highest: nesting.highest_levels().map(|level| level as u32),
        }
    }

    /// Makes sure of room for the next page's entries, and returns whether it starts its stretch.
    pub fn admit(
        &mut self,
        read: &Read,
        page: PageId,
        entries: usize,
        stretch: &Range<usize>,
    ) -> Result<bool> {
        let too_many =
            || page.place(read).corrupt("the pages hold more values than the footer says");
        self.entries_left = self.entries_left.checked_sub(entries).ok_or_else(too_many)?;
        Ok(self.launched.replace(stretch.clone()).as_ref() != Some(stretch))
    }

    /// Takes the rows that kernels found in the next page.
    pub fn count(
        &mut self,
        read: &Read,
        page: PageId,
        rows: usize,
        stretch: &Range<usize>,
    ) -> Result<()> {
        if self.counted.as_ref().is_none_or(|(_, left)| left.end != stretch.end) {
            self.check_rows_before(read, stretch.start, Some(page))?;
            self.counted = Some((page, stretch.clone()));
        }
        let (last, left) = self.counted.as_mut().expect("it was set");
        if rows > left.len() {
            return Err(page.place(read).corrupt(Fault::TooManyRows));
        }
        (*last, left.start) = (page, left.start + rows);
        Ok(())
    }

    /// Blames the last page that was counted, or else the next.
    fn check_rows_before(&self, read: &Read, row: usize, next: Option<PageId>) -> Result<()> {
        let (last, reached) = self.counted.as_ref().map(|(page, left)| (*page, left.start)).unzip();
        match last.or(next).filter(|_| reached.unwrap_or(0) != row) {
            Some(page) => {
                Err(read.leaf_place(page.leaf, page.row_group).corrupt(super::TOO_FEW_ROWS))
            }
            None => Ok(()),
        }
    }

    /// An array with the nulls and offsets of each node that is the leaf's own.
    pub fn finish(
        self,
        read: &Read,
        decoder: &Decoder,
        nesting: &Nesting,
    ) -> Result<Vec<DeviceArray>> {
        self.check_rows_before(read, self.rows, None)?;
        let (gpu, words) = (read.context.gpu(), self.totals.to_host()?);
        let totals = Totals::new(words.typed_data(), nesting.leaf().depth + 1);
        if totals.slots[0] != self.rows as u64 {
            return Err(decoder.place().corrupt(super::TOO_FEW_ROWS));
        }
        let own = izip!(&nesting.0, self.nodes, totals.nulls).filter(|(node, ..)| node.is_own);
        let arrays = own.map(|(node, buffers, &nulls)| {
            if nulls > 0 && node.is_optional && !node.field.is_nullable() {
                return Err(decoder.place().corrupt("a map has a null key"));
            }
            let len = totals.slots[node.depth] as usize;
            let offsets = buffers.offsets.zip(node.offset_width);
            let offsets = offsets.map(|(offsets, width)| fitted(gpu, offsets, (len + 1) * width));
            let validity = buffers.validity.filter(|_| nulls > 0);
            let data_type = node.field.data_type().clone();
            Ok(DeviceArray {
                null_count: Some(nulls as usize),
                validity: validity.map(|bits| fitted(gpu, bits, len.div_ceil(8))).transpose()?,
                ..DeviceArray::of_buffers(data_type, len, offsets.into_iter().try_collect()?)
            })
        });
        arrays.collect()
    }
}
