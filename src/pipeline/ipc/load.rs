//! Loads a piece: uploads its buffers, after decompressing those that kernels cannot.

use std::ops::Range;

use bytes::Bytes;

use super::Read;
use super::plan::{Part, Storage, Stored};
use crate::device::{DevicePtr, Upload};
use crate::pipeline::total;
use crate::{Place, Result};

/// Uploading the padding between buffers is cheaper than another copy.
const LARGEST_GAP: u64 = 1024;

/// One column of one batch.
#[derive(Clone, Copy)]
pub(super) struct Item {
    pub batch: usize,
    pub column: usize,
}

impl Item {
    pub fn parts(self, read: &Read) -> &[Part] {
        &read.batches[self.batch].columns[self.column]
    }

    pub fn place(self, read: &Read) -> Place {
        read.batch_place(self.batch).in_column(read.columns[self.column].field.name())
    }

    fn buffers(self, read: &Read) -> impl Iterator<Item = &Stored> {
        self.parts(read).iter().flat_map(|part| &part.buffers)
    }

    pub fn upload_bytes(self, read: &Read) -> usize {
        total(self.buffers(read).map(|stored| {
            if stored.storage == Storage::ForKernels { stored.len() } else { stored.size }
        }))
    }

    /// A codec's index may take twice its input.
    pub fn working_bytes(self, read: &Read) -> usize {
        total(self.buffers(read).map(|stored| {
            stored.size + if stored.storage == Storage::ForKernels { 3 * stored.len() } else { 0 }
        }))
    }
}

impl Stored {
    pub fn len(&self) -> usize {
        (self.bytes.end - self.bytes.start) as usize
    }
}

pub(super) struct Loaded {
    pub items: Vec<Item>,
    /// Of each buffer of each part of each item.
    pub addresses: Vec<DevicePtr>,
    pub uploads: Vec<Upload>,
}

pub(super) fn load(read: &Read, items: Vec<Item>) -> Result<Loaded> {
    let (source, gpu) = (&read.context.source, read.context.gpu());
    let (mut ranges, mut inflated) = (Vec::<Range<u64>>::new(), Vec::<Bytes>::new());
    // Per upload, its size so far; per buffer, its upload and its offset there.
    let (mut sizes, mut positions) = ([0; 2], Vec::new());
    for (item, stored) in
        items.iter().flat_map(|item| item.buffers(read).map(move |stored| (item, stored)))
    {
        if matches!(stored.storage, Storage::ForHost(_)) {
            positions.push((1, sizes[1]));
            sizes[1] += inflated.push_mut(inflate(read, *item, stored)?).len();
            continue;
        }
        match ranges
            .last_mut()
            .filter(|last| (last.end..=last.end + LARGEST_GAP).contains(&stored.bytes.start))
        {
            Some(last) => {
                sizes[0] +=
                    (stored.bytes.end - std::mem::replace(&mut last.end, stored.bytes.end)) as usize
            }
            None => {
                ranges.push(stored.bytes.clone());
                sizes[0] += stored.len();
            }
        }
        positions.push((0, sizes[0] - stored.len()));
    }
    let mut uploads = vec![source.upload(gpu, &ranges, || read.batch_place(items[0].batch))?];
    if !inflated.is_empty() {
        uploads.push(gpu.upload(inflated)?);
    }
    let addresses = positions
        .into_iter()
        .map(|(upload, offset)| uploads[upload].buffer().address().offset(offset))
        .collect();
    Ok(Loaded { items, addresses, uploads })
}

fn inflate(read: &Read, item: Item, stored: &Stored) -> Result<Bytes> {
    let id = read.batches[item.batch].codec.expect("the buffer is compressed");
    let codec = read.context.backend.registry().codec(id).expect("the plan found the codec");
    let input = read
        .context
        .source
        .read(stored.bytes.clone())
        .map_err(|error| item.place(read).io(error))?;
    let mut output = read.context.backend.limits().zeroed(stored.size)?;
    codec
        .decompress(&input, &mut output)
        .map_err(|error| item.place(read).corrupt(format!("{id}: {error}")))?;
    Ok(output.into())
}
