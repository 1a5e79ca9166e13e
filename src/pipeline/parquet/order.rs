//! The order in which a pass's column chunks cross the link.
//!
//! Whatever comes last is decoded while the link idles. So the leaves that take the kernels longest
//! for their size go first, and the others follow as the file has them.

use itertools::Itertools;

use super::Read;
use super::coverage::Segments;
use super::cut::Segment;
use crate::pipeline::context::SMALLEST_PIECE;
use crate::pipeline::total;
use crate::registry::Shape;

/// Pages that compress less than this are mostly one literal, which needs no kernel.
const LEAST_EFFORT: f64 = 1.1;
/// Byte arrays are measured before they are written.
const BYTE_ARRAY_EFFORT: f64 = 0.5;
/// From pinned memory, each segment that leaves its place is one more copy, which costs the link about
/// five microseconds. So only the row groups of about this many last segments are reordered.
const MOST_PINNED_SEGMENTS: usize = 112;

/// Takes each column's segments. Those of one leaf stay in order.
pub(super) fn for_loading(read: &Read, columns: Vec<Segments>) -> Vec<Segment> {
    let efforts = efforts(read, &columns);
    let count = columns.iter().map(Segments::len).sum();
    let mut all = Vec::with_capacity(count);
    let most = if read.context.is_pinned { MOST_PINNED_SEGMENTS } else { usize::MAX };
    let (mut in_order, first_free) = (0, count.saturating_sub(most));
    let (mut columns, mut part) = (columns.iter().map(|column| &column[..]).collect_vec(), 0);
    while !columns.is_empty() {
        if all.len() <= first_free {
            in_order = all.len();
        }
        columns.retain_mut(|rest| {
            let count = rest.iter().take_while(|(own, _)| *own == part).count();
            all.extend(rest[..count].iter().map(|(_, segment)| segment.clone()));
            *rest = &rest[count..];
            !rest.is_empty()
        });
        part += 1;
    }
    if efforts.iter().any(|&effort| effort > 0.0) {
        all[in_order..].sort_by(|one, other| efforts[other.leaf].total_cmp(&efforts[one.leaf]));
    }
    all
}

/// Of each leaf. Zero if it is light, or if its segments are too small to be copied one by one.
fn efforts(read: &Read, columns: &[Segments]) -> Vec<f64> {
    let mut sums = vec![[0; 3]; read.leaves.len()];
    for (_, segment) in columns.iter().flatten() {
        let [count, stored, decompressed] = &mut sums[segment.leaf];
        (*count, *stored) = (*count + 1, total([*stored, segment.len()].into_iter()));
        *decompressed = total([*decompressed, segment.decompressed].into_iter());
    }
    let efforts = sums.iter().zip(&read.leaves).map(|(&[count, stored, decompressed], leaf)| {
        let extra = if leaf.layout.shape() == Shape::Bytes { BYTE_ARRAY_EFFORT } else { 0.0 };
        let effort = decompressed as f64 / stored.max(1) as f64 + extra;
        if effort > LEAST_EFFORT && stored > count * SMALLEST_PIECE { effort } else { 0.0 }
    });
    efforts.collect()
}
