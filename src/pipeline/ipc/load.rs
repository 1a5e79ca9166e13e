//! Loads a piece: uploads its buffers, after outlining the compressed ones or decompressing them.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use itertools::{Itertools, izip};

use super::Read;
use super::plan::{Part, Stored};
use crate::describe::ipc::Kind;
use crate::device::{DevicePtr, Upload};
use crate::pipeline::ranges::Ranges;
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
    /// Counted from the pass's first.
    pub first_row: usize,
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

    /// Where the column's output has this batch's values, if codecs can write them straight there.
    pub fn place_of_values(self, read: &Read) -> Option<usize> {
        const ALIGNMENT: usize = 16;
        let Ok(Kind::Values(width @ 1..)) =
            read.arrays[read.columns[self.column].arrays.start].kind
        else {
            return None;
        };
        let (part, at) = (&self.parts(read)[0], self.first_row.checked_mul(width)?);
        let size = part.data()[0].size;
        (size == part.len * width && (at | size).is_multiple_of(ALIGNMENT)).then_some(at)
    }

    pub fn upload_bytes(self, read: &Read) -> usize {
        let on_host = self.is_for_host(read);
        total(self.buffers(read).map(|stored| if on_host { stored.size } else { stored.len() }))
    }

    pub fn working_bytes(self, read: &Read) -> usize {
        let in_scratch = if self.place_of_values(read).is_some() {
            self.parts(read)[0].has_validity.into()
        } else {
            usize::MAX
        };
        let decompressed =
            self.buffers(read).take(in_scratch).filter(|stored| stored.is_compressed);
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
    pub uploads: Vec<Arc<Upload>>,
    /// Columns of which the host decompressed something.
    pub on_host: Vec<(usize, Reason)>,
}

/// Items, and where their stored bytes go.
pub(super) struct Piece {
    items: Vec<Item>,
    ranges: Ranges,
    /// Per buffer of each item, unless it is only for the host.
    spots: Vec<Option<Spot>>,
}

#[derive(Clone, Copy)]
struct Spot {
    range: usize,
    in_range: usize,
    in_upload: usize,
}

impl Piece {
    pub fn new(read: &Read, items: Vec<Item>) -> Result<Self> {
        let (mut ranges, mut uploaded) = (Vec::<Range<u64>>::new(), 0);
        let spot = |(item, stored): (Item, &Stored)| {
            if stored.is_compressed && item.is_for_host(read) {
                return None;
            }
            let Range { start, end } = stored.bytes;
            if ranges
                .last()
                .is_none_or(|last| !(last.end..=last.end + LARGEST_GAP).contains(&start))
            {
                ranges.push(start..start);
            }
            let range = ranges.len() - 1;
            uploaded += (end - std::mem::replace(&mut ranges[range].end, end)) as usize;
            Some(Spot {
                range,
                in_range: (start - ranges[range].start) as usize,
                in_upload: uploaded - stored.len(),
            })
        };
        let spots = buffers_of(read, &items).map(spot).collect();
        let ranges = Ranges::new(ranges.into_iter().map(|range| (&read.context.source, range)));
        Ok(Self { ranges: ranges.started(&read.context)?, spots, items })
    }

    pub fn load(mut self, read: &Read) -> Result<Loaded> {
        let (context, all) = (&read.context, buffers_of(read, &self.items).collect_vec());
        let mut prepared = all.iter().map(|_| Prepared::Verbatim).collect_vec();
        let mut prepare = |index: usize, input: &[u8]| -> Result<()> {
            let (item, stored) = all[index];
            if let Some(id) = read.batches[item.batch].codec.filter(|_| stored.is_compressed) {
                let codec = context.backend.registry().codec(id).expect("the plan found the codec");
                prepared[index] =
                    codec.prepare(id, input, stored.size, context.backend.limits(), || {
                        item.place(read)
                    })?;
            }
            Ok(())
        };
        for index in self.spots.iter().positions(Option::is_none) {
            let (item, stored) = all[index];
            prepare(
                index,
                &context
                    .source
                    .read(stored.bytes.clone())
                    .map_err(|error| item.place(read).io(error))?,
            )?;
        }
        let spots =
            || self.spots.iter().enumerate().filter_map(|(index, spot)| Some((index, (*spot)?)));
        let place = |range| {
            all[spots().find(|(_, spot)| spot.range == range).map_or(0, |(index, _)| index)]
                .0
                .place(read)
        };
        let mut unseen = spots().peekable();
        let stored = match all.iter().any(|(_, stored)| stored.is_compressed) {
            false => self.ranges.upload(context, place)?,
            true => self.ranges.upload_inspected(context, place, |range, bytes| {
                let mut own = unseen.peeking_take_while(|(_, spot)| spot.range == range);
                own.try_for_each(|(index, spot)| {
                    prepare(index, &bytes[spot.in_range..][..all[index].1.len()])
                })
            })?,
        };

        let (mut inflated, mut on_host) = (Vec::<Bytes>::new(), Vec::new());
        for ((item, _), prepared) in all.iter().zip(&mut prepared) {
            if let Prepared::Decompressed(bytes, reason) = prepared {
                inflated.push(std::mem::take(bytes).into());
                on_host.push((item.column, reason.clone()));
            }
        }
        let inflated =
            (!inflated.is_empty()).then(|| context.gpu().upload(inflated)).transpose()?;
        let mut next_inflated =
            inflated.as_ref().map(|upload| upload.buffer().address()).unwrap_or_default();
        let buffers = izip!(&all, &self.spots, prepared).map(|((_, buffer), spot, prepared)| {
            let input = stored.buffer().address().offset(spot.map_or(0, |spot| spot.in_upload));
            match prepared {
                Prepared::Verbatim => (input.offset(buffer.len() - buffer.size), None),
                Prepared::ForKernels(outline) => (input, Some(outline)),
                Prepared::Decompressed(..) => {
                    let address = next_inflated;
                    next_inflated = address.offset(buffer.size);
                    (address, None)
                }
            }
        });
        let buffers = buffers.collect();
        Ok(Loaded {
            buffers,
            items: self.items,
            uploads: [stored].into_iter().chain(inflated).map(Arc::new).collect(),
            on_host,
        })
    }
}

fn buffers_of<'a>(read: &'a Read, items: &[Item]) -> impl Iterator<Item = (Item, &'a Stored)> {
    items.iter().flat_map(move |&item| item.buffers(read).map(move |stored| (item, stored)))
}
