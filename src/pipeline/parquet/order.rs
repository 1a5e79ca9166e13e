//! The order in which a pass's column chunks cross the link.
//!
//! Whatever comes last is decoded while the link idles. So the leaves that take the kernels longest
//! for their size go first, and the others follow as the file has them.

use std::ops::Range;

use itertools::{Itertools, chain};

use super::Read;
use super::coverage::Segments;
use super::cut::Segment;
use super::leaf::Leaf;
use crate::pipeline::context::SMALLEST_PIECE;
use crate::registry::Shape;

/// Pages that compress less than this are mostly one literal, which needs no kernel.
const LEAST_EFFORT: f64 = 1.1;
/// Byte arrays are measured before they are written.
const BYTE_ARRAY_EFFORT: f64 = 0.5;
/// From pinned memory, each segment that leaves its place is one more copy, which costs the link about
/// five microseconds. So only the row groups of about this many last segments are reordered.
const MOST_PINNED_SEGMENTS: usize = 112;

/// Takes each leaf's segments, which stay in order. It is lazy, so that loading starts at once however
/// many there are.
pub(super) fn for_loading(
    read: &Read,
    leaves: Vec<Segments>,
    parts: usize,
) -> impl Iterator<Item = Segment> + Send + use<> {
    let count = leaves.iter().map(|segments| segments.list.len()).sum::<usize>();
    let most = if read.context.is_pinned { MOST_PINNED_SEGMENTS.min(count) } else { count };
    let in_order = parts - most.saturating_mul(parts).div_ceil(count.max(1)).min(parts);
    let efforts = leaves.iter().zip(&read.leaves).map(|(own, leaf)| effort(own, leaf)).enumerate();
    let slow = efforts.filter(|&(_, effort)| effort > 0.0);
    let slow = slow.sorted_by(|(_, one), (_, other)| other.total_cmp(one));

    // Each turn is a leaf's, up to and including a part.
    let by_part = |parts: Range<usize>| parts.cartesian_product(0..leaves.len());
    let slow = slow.map(move |(leaf, _)| (parts, leaf));
    let mut turns = chain!(by_part(0..in_order), slow, by_part(in_order..parts)).peekable();
    let mut leaves = leaves.into_iter().map(|own| own.list.into_iter().peekable()).collect_vec();
    std::iter::from_fn(move || {
        loop {
            let &(last, leaf) = turns.peek()?;
            match leaves[leaf].next_if(|&(part, _)| part <= last) {
                Some((_, segment)) => return Some(segment),
                None => turns.next(),
            };
        }
    })
}

/// Zero if the leaf is light, or if its segments are too small to be copied one by one.
fn effort(Segments { list, stored, decompressed }: &Segments, leaf: &Leaf) -> f64 {
    let extra = if leaf.layout.shape() == Shape::Bytes { BYTE_ARRAY_EFFORT } else { 0.0 };
    let effort = *decompressed as f64 / (*stored).max(1) as f64 + extra;
    if effort > LEAST_EFFORT && *stored > list.len() * SMALLEST_PIECE { effort } else { 0.0 }
}
