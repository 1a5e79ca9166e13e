//! The launches for a group of loaded pieces.
//!
//! The first submission decompresses, and finds which rows and bytes each array uses. Once those
//! extents have been read back, a second validates them and appends them to the pass's arrays.
//! A flat column's values need neither, and are mostly decompressed straight to their place.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use itertools::izip;

use super::Read;
use super::load::{Item, Loaded};
use super::output::{Outputs, Source};
use super::plan::Part;
use crate::Result;
use crate::describe::ipc::{Array, Kind};
use crate::device::{DevicePtr, Queue, ReadBack, kernels};
use crate::encodings::append::append;
use crate::registry::{Compressed, Decompression, Fault, Tally};

kernels!("extents"; FIND = extents_find(32));

/// Mirrors kernels/extents.cu.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Extent {
    integers: DevicePtr,
    factor: u64,
    length: u64,
    inner_limit: u64,
    parent: u32,
    mapping: u32,
    width: u64,
    /// The array's rows that its column uses.
    pub own: [u64; 2],
    /// Its children's rows, or its bytes, that those use.
    pub inner: [u64; 2],
}

const REPEAT: u32 = 0;
const OFFSETS: u32 = 1;
const RUN_ENDS: u32 = 2;

pub(super) struct Wave {
    /// Each with the range of its arrays in the tables below.
    items: Vec<(Item, Range<usize>)>,
    /// Per array, its decompressed buffers.
    buffers: Vec<Vec<DevicePtr>>,
    extents: ReadBack<Extent>,
    tally_table: DevicePtr,
    tallies: ReadBack<Tally>,
}

impl Wave {
    pub fn launch(
        read: &Read,
        queue: &mut Queue,
        pieces: Vec<Loaded>,
        outputs: &mut Outputs,
    ) -> Result<Self> {
        let count =
            pieces.iter().flat_map(|piece| &piece.items).map(|item| item.parts(read).len()).sum();
        let tally_table = queue.table(&vec![Tally::default(); count])?;
        let (mut items, mut buffers, mut extents) =
            (Vec::new(), Vec::with_capacity(count), Vec::with_capacity(count));
        let mut compressed = Decompression::default();
        for Loaded { items: loaded, buffers: addresses, uploads, .. } in &pieces {
            uploads.iter().for_each(|upload| queue.after_upload(upload.clone()));
            let mut addresses = addresses.iter();
            for &item in loaded {
                let (parts, first) = (item.parts(read), buffers.len());
                for part in parts {
                    let status = tally_table.offset(buffers.len() * size_of::<Tally>());
                    let decompressed = part.buffers.iter().zip(&mut addresses).map(
                        |(stored, &(input, ref outline))| {
                            let Some((codec, outline)) =
                                read.batches[item.batch].codec.zip(outline.as_ref())
                            else {
                                return Ok(input);
                            };
                            let output = match item
                                .place_of_values(read)
                                .filter(|_| std::ptr::eq(stored, &part.data()[0]))
                            {
                                Some(at) => outputs.values(read, item.column, queue)?.offset(at),
                                None => queue.scratch(stored.size)?,
                            };
                            let (input_len, output_len) = (stored.len(), stored.size);
                            compressed.push(
                                codec,
                                Compressed {
                                    input,
                                    input_len,
                                    output,
                                    output_len,
                                    status,
                                    notes: &outline.notes,
                                },
                            );
                            Ok(output)
                        },
                    );
                    buffers.push(decompressed.collect::<Result<Vec<_>>>()?);
                }
                let arrays = &read.arrays[read.columns[item.column].arrays.clone()];
                extents
                    .extend((0..parts.len()).map(|at| {
                        Extent::new(&arrays[at..], &parts[at..], &buffers[first + at..])
                    }));
                items.push((item, first..buffers.len()));
            }
        }
        let table = queue.table(&extents)?;
        queue.after_allocations()?;
        // SAFETY: the plan checked that the buffers hold their rows, and the queue owns them.
        let wave = unsafe {
            compressed.enqueue(read.context.backend.registry(), queue)?;
            queue.launch(
                &FIND,
                count.div_ceil(FIND.threads as usize),
                [table.0, tally_table.0, count as u64],
            )?;
            Self {
                items,
                buffers,
                extents: queue.read_back(table, count)?,
                tally_table,
                tallies: queue.read_back(tally_table, count)?,
            }
        };
        queue.submit().map(|_| wave)
    }

    /// Waits for the last submission, and turns the first fault in it into an error.
    pub fn check(&self, read: &Read, queue: &Queue) -> Result<Vec<Tally>> {
        let tallies = queue.answer(&self.tallies)?;
        for (item, arrays) in &self.items {
            if let Some(tally) = tallies[arrays.clone()].iter().find(|tally| tally.fault != 0) {
                return Err(Fault::error(tally.fault, item.place(read)));
            }
        }
        Ok(tallies)
    }

    /// Submits the copies. Waves must do this in order.
    pub fn append(&mut self, read: &Read, queue: &mut Queue, outputs: &mut Outputs) -> Result<()> {
        let (extents, mut copies) = (queue.answer(&self.extents)?, Vec::new());
        for (item, arrays) in &self.items {
            let sources = item.parts(read).iter().zip(arrays.clone()).map(|(part, index)| Source {
                part,
                buffers: &self.buffers[index],
                extent: &extents[index],
                tally: self.tally_table.offset(index * size_of::<Tally>()),
            });
            outputs.append(read, item.column, sources.collect(), queue, &mut copies)?;
        }
        queue.after_allocations()?;
        // SAFETY: extents lie within their buffers, and the outputs were sized for whole buffers.
        unsafe {
            append(queue, &copies)?;
            self.tallies = queue.read_back(self.tally_table, extents.len())?;
        }
        queue.submit().map(drop)
    }

    /// Kernels count the nulls in the rows that are used. Any others make up the rest.
    pub fn count_nulls(&self, read: &Read, queue: &Queue, outputs: &mut Outputs) -> Result<()> {
        let (tallies, extents) = (self.check(read, queue)?, queue.answer(&self.extents)?);
        for (item, arrays) in &self.items {
            let nulls = tallies[arrays.clone()].iter().map(|tally| tally.nulls as usize);
            for (part, nulls, extent) in
                izip!(item.parts(read), nulls.clone(), &extents[arrays.clone()])
            {
                let unused = part.len - (extent.own[1] - extent.own[0]) as usize;
                if part.has_validity && !(nulls..=nulls + unused).contains(&part.nulls) {
                    return Err(item
                        .place(read)
                        .corrupt("the null count differs from the bitmap's"));
                }
            }
            outputs.add_nulls(item.column, nulls);
        }
        Ok(())
    }
}

impl Extent {
    /// Each slice starts with the array's own entry, and goes on with those below it.
    fn new(arrays: &[Array], parts: &[Part], buffers: &[Vec<DevicePtr>]) -> Self {
        let first_buffer = |at: usize| buffers[at][usize::from(parts[at].has_validity)];
        let shortest_child = arrays[0].children.iter().map(|&child| parts[child].len).min();
        let (mapping, integers, factor, width) =
            match (&arrays[0].kind, arrays.get(1).map(|child| &child.kind)) {
                (&Ok(Kind::Bytes(width) | Kind::List(width)), _) => {
                    (OFFSETS, first_buffer(0), 0, width)
                }
                (Ok(Kind::Runs), Some(&Ok(Kind::RunEnds(width)))) => {
                    (RUN_ENDS, first_buffer(1), parts[1].len, width)
                }
                (&Ok(Kind::Repeat(factor)), _) if shortest_child.is_some() => {
                    (REPEAT, DevicePtr::default(), factor, 0)
                }
                _ => (REPEAT, DevicePtr::default(), 0, 0),
            };
        Self {
            integers,
            factor: factor as u64,
            length: parts[0].len as u64,
            inner_limit: shortest_child
                .or(parts[0].data().get(1).map(|bytes| bytes.size))
                .unwrap_or(0) as u64,
            parent: arrays[0].parent as u32,
            mapping,
            width: width as u64,
            ..Self::default()
        }
    }
}
