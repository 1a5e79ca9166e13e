//! Expands the sequences that a codec's kernels have listed. Mirrors kernels/sequences.cu and
//! kernels/include/sequences.cuh.

use bytemuck::{Pod, Zeroable};
use itertools::Itertools;

use super::{MAX_STREAM, largest_first};
use crate::Result;
use crate::device::{DevicePtr, Queue, kernels};
use crate::registry::Compressed;

kernels!("sequences";
    EXPAND = sequences_expand(512),
    LINK = sequences_link(512),
    RESOLVE = sequences_resolve(256),
);

const TILE: usize = 4096;
const TILE_START_BYTES: usize = 20;
const LINKS_PER_BLOCK: usize = 1024;

/// A slab's links fit in the GPU's cache. The fuzzer's inputs are small.
const SLAB: usize = if cfg!(fuzzing) { 4 * TILE } else { 8 << 20 };
/// One block finishes a shorter fragment while other work keeps the GPU busy.
const SHORTEST_FOR_SLABS: usize = SLAB / 2;
/// How much sooner the whole GPU finishes a stream by slabs than one block does.
const SLAB_SPEEDUP: usize = 8;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Listing {
    literals: DevicePtr,
    output: DevicePtr,
    sequences: DevicePtr,
    tiles: DevicePtr,
    status: DevicePtr,
    size: u32,
    /// A multiple of the tile.
    pub fragment: u32,
    offset_bits: u32,
    unused: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Slab {
    listing: DevicePtr,
    links: DevicePtr,
    begin: u32,
    end: u32,
}

pub(super) fn scratch_bytes(sequences: usize, output_len: usize) -> usize {
    let links = if output_len >= SHORTEST_FOR_SLABS { link_bytes(output_len) } else { 0 };
    sequences * size_of::<u64>() + tile_bytes(output_len) + links
}

fn tile_bytes(output_len: usize) -> usize {
    (output_len.div_ceil(TILE) + 1) * TILE_START_BYTES
}

fn link_bytes(output_len: usize) -> usize {
    output_len.min(SLAB).next_multiple_of(TILE) * size_of::<u32>()
}

impl Listing {
    /// What offsets leave of 40 bits must span the sources of one tile's literals.
    pub fn new(
        queue: &mut Queue,
        buffer: &Compressed,
        literals: DevicePtr,
        most_sequences: usize,
        offset_bits: u32,
    ) -> Result<Self> {
        Ok(Self {
            literals,
            output: buffer.output,
            sequences: queue.scratch(most_sequences * size_of::<u64>())?,
            tiles: queue.scratch(tile_bytes(buffer.output_len))?,
            status: buffer.status,
            size: buffer.output_len as u32,
            fragment: MAX_STREAM as u32,
            offset_bits,
            unused: 0,
        })
    }

    /// The most that one block would expand.
    fn span(&self) -> usize {
        self.size.min(self.fragment) as usize
    }
}

/// # Safety
///
/// `table` holds `listings`, whose sequences are listed by then unless their status is set.
pub(super) unsafe fn expand(
    queue: &mut Queue,
    listings: &[Listing],
    table: DevicePtr,
) -> Result<()> {
    let order = largest_first(listings.iter().map(|listing| listing.span() as u32));
    let longest_first =
        order.iter().map(|&index| (index as usize, &listings[index as usize])).collect_vec();
    let (by_slabs, by_blocks) = longest_first.split_at(count_for_slabs(&longest_first));
    let fragments = by_blocks.iter().flat_map(|&(index, listing)| {
        (0..listing.size).step_by(listing.fragment as usize).map(move |begin| [index as u32, begin])
    });
    let fragments = fragments.collect_vec();
    let args = [table, queue.table(&fragments)?];
    // SAFETY: passed on to the caller.
    unsafe { queue.launch(&EXPAND, fragments.len(), args)? };

    let Some(largest) = by_slabs.iter().map(|(_, listing)| listing.size).max() else {
        return Ok(());
    };
    let links = queue.scratch(link_bytes(largest as usize))?;
    for &(index, &Listing { size, .. }) in by_slabs {
        for begin in (0..size).step_by(SLAB) {
            let (listing, len) =
                (table.offset(index * size_of::<Listing>()), SLAB.min((size - begin) as usize));
            let slab = Slab { listing, links, begin, end: begin + len as u32 };
            // SAFETY: there is a link for each byte of the slab's tiles.
            unsafe {
                queue.launch(&LINK, len.div_ceil(TILE), slab)?;
                queue.launch(&RESOLVE, len.div_ceil(LINKS_PER_BLOCK), slab)?;
            }
        }
    }
    Ok(())
}

/// Slabs run one after another, while blocks take as long as the longest of them.
fn count_for_slabs(longest_first: &[(usize, &Listing)]) -> usize {
    let span = |count: usize| longest_first.get(count).map_or(0, |(_, listing)| listing.span());
    let mut slab_time = 0;
    let times = (0..=longest_first.len())
        .take_while_inclusive(|&count| span(count) >= SHORTEST_FOR_SLABS)
        .map(|count| {
            let time = slab_time + span(count);
            slab_time +=
                longest_first.get(count).map_or(0, |(_, next)| next.size as usize) / SLAB_SPEEDUP;
            time
        });
    times.position_min().unwrap_or(0)
}
