//! Loads a piece: uploads its buffers, after outlining the compressed ones or decompressing them.

use std::ops::Range;

use bytes::Bytes;
use itertools::Itertools;

use super::Read;
use super::plan::{Part, Stored};
use crate::device::{DevicePtr, Upload};
use crate::pipeline::total;
use crate::registry::{Outline, Prepared};
use crate::{Place, Reason, Result};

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

    /// Whether its codec has no kernels, so that its compressed bytes are not uploaded.
    fn is_for_host(self, read: &Read) -> bool {
        let registry = read.context.backend.registry();
        read.batches[self.batch].codec.is_some_and(|id| !registry.has_kernels_for(id))
    }

    pub fn upload_bytes(self, read: &Read) -> usize {
        let on_host = self.is_for_host(read);
        total(self.buffers(read).map(|stored| if on_host { stored.size } else { stored.len() }))
    }

    pub fn working_bytes(self, read: &Read) -> usize {
        let decompressed = self.buffers(read).filter(|stored| stored.is_compressed);
        total(decompressed.map(|stored| stored.size).chain([self.upload_bytes(read)]))
    }
}

impl Stored {
    pub fn len(&self) -> usize {
        (self.bytes.end - self.bytes.start) as usize
    }
}

pub(super) struct Loaded {
    pub items: Vec<Item>,
    /// Of each buffer of each part of each item, with an outline if kernels must decompress it.
    pub buffers: Vec<(DevicePtr, Option<Outline>)>,
    pub uploads: Vec<Upload>,
    /// Columns of which the host decompressed something.
    pub on_host: Vec<(usize, Reason)>,
}

pub(super) fn load(read: &Read, items: Vec<Item>) -> Result<Loaded> {
    let (source, gpu) = (&read.context.source, read.context.gpu());
    let all = items.iter().flat_map(|&item| item.buffers(read).map(move |stored| (item, stored)));
    let all = all.collect_vec();
    let mut ranges = Vec::<Range<u64>>::new();
    // Per buffer: its upload, its offset there and its outline. Per range: the buffers in it.
    let (mut positions, mut members) = (vec![(0, 0, None); all.len()], Vec::<Vec<usize>>::new());
    let (mut inflated, mut inflated_len, mut on_host) = (Vec::<Bytes>::new(), 0, Vec::new());
    let mut prepare = |index: usize, input: &[u8], offset: usize| {
        let ((item, stored), backend) = (all[index], &read.context.backend);
        let Some(id) = read.batches[item.batch].codec.filter(|_| stored.is_compressed) else {
            return Ok((0, offset, None));
        };
        let codec = backend.registry().codec(id).expect("the plan found the codec");
        Ok(match codec.prepare(id, input, stored.size, backend.limits(), || item.place(read))? {
            Prepared::Verbatim => (0, offset + input.len() - stored.size, None),
            Prepared::ForKernels(outline) => (0, offset, Some(outline)),
            Prepared::Decompressed(bytes, reason) => {
                on_host.push((item.column, reason));
                inflated_len += inflated.push_mut(bytes.into()).len();
                (1, inflated_len - stored.size, None)
            }
        })
    };

    let mut uploaded = 0;
    for (index, &(item, stored)) in all.iter().enumerate() {
        if stored.is_compressed && item.is_for_host(read) {
            let input =
                source.read(stored.bytes.clone()).map_err(|error| item.place(read).io(error))?;
            positions[index] = prepare(index, &input, 0)?;
            continue;
        }
        if ranges
            .last()
            .is_none_or(|last| !(last.end..=last.end + LARGEST_GAP).contains(&stored.bytes.start))
        {
            ranges.push(stored.bytes.start..stored.bytes.start);
            members.push(Vec::new());
        }
        let last = ranges.len() - 1;
        uploaded += (stored.bytes.end - std::mem::replace(&mut ranges[last].end, stored.bytes.end))
            as usize;
        positions[index].1 = uploaded - stored.len();
        members[last].push(index);
    }
    let place = |range: usize| all[members[range][0]].0.place(read);
    let mut uploads = vec![match all.iter().any(|(_, stored)| stored.is_compressed) {
        false => source.upload(gpu, &ranges, place)?,
        true => source.upload_inspected(gpu, &ranges, place, |range, bytes| {
            for &index in &members[range] {
                let stored = all[index].1;
                let input =
                    &bytes[(stored.bytes.start - ranges[range].start) as usize..][..stored.len()];
                positions[index] = prepare(index, input, positions[index].1)?;
            }
            Ok(())
        })?,
    }];
    if !inflated.is_empty() {
        uploads.push(gpu.upload(inflated)?);
    }
    let buffers = positions.into_iter().map(|(upload, offset, outline)| {
        (uploads[upload].buffer().address().offset(offset), outline)
    });
    Ok(Loaded { buffers: buffers.collect(), items, uploads, on_host })
}
