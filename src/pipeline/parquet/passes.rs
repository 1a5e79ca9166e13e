//! Groups small row groups into passes, and cuts large ones.

use std::sync::Arc;

use itertools::Itertools;

use super::Read;
use super::boundaries::{Boundaries, Search};
use super::indexes::Chunk;
use super::leaf::Leaf;
use super::plan::{Column, stored_leaves};
use super::rows::{Part, Split};
use crate::Result;
use crate::describe::footer;
use crate::describe::types::least_row_bytes;
use crate::pipeline::{PassSize, total};
use crate::registry::Shape;
use crate::source::Source;

impl Read {
    pub fn take_parts(&mut self) -> Vec<Part> {
        std::mem::take(&mut self.parts)
    }

    pub fn passes(
        &self,
        parts: Vec<Part>,
        size @ PassSize { rows, bytes }: PassSize,
    ) -> Vec<Vec<Part>> {
        if size == PassSize::WHOLE && !parts.is_empty() {
            return vec![parts];
        }
        let sized = parts.into_iter().map(|part| {
            let (rows, pass) = (part.len, vec![part]);
            (self.output_bytes(&pass), rows, pass)
        });
        let passes = sized.coalesce(|mut pass, next| {
            let (pass_bytes, pass_rows) = (pass.0.saturating_add(next.0), pass.1 + next.1);
            if pass_rows > rows || pass_bytes > bytes {
                return Err((pass, next));
            }
            pass.2.extend(next.2);
            Ok((pass_bytes, pass_rows, pass.2))
        });
        passes.map(|(.., parts)| parts).collect()
    }

    /// An estimate of the size of the parts' row groups, or their share of one, once they are decoded.
    pub(super) fn output_bytes(&self, parts: &[Part]) -> usize {
        share_of(parts, total(self.columns.iter().map(|column| self.column_bytes(column, parts))))
    }

    /// The part of that which is a leaf's byte arrays.
    pub(super) fn byte_array_bytes(&self, leaf: &Leaf, parts: &[Part]) -> usize {
        share_of(parts, self.data_bytes(&[leaf.stored], parts))
    }

    fn data_bytes(&self, stored: &[usize], parts: &[Part]) -> usize {
        let size =
            |chunk| footer::byte_array_size(chunk).unwrap_or(footer::decompressed_size(chunk));
        total(self.chunks(stored, parts).map(size))
    }

    fn column_bytes(&self, column: &Column, parts: &[Part]) -> usize {
        let leaves = (0..column.stored.len()).map(|leaf| self.leaf_bytes(column, leaf, parts));
        let rows = parts.iter().map(|part| part.len).sum::<usize>();
        let least = if column.is_on_gpu() { 0 } else { least_row_bytes(column.field.data_type()) };
        total(leaves).max(rows.saturating_mul(least))
    }

    /// Of the leaf at this position in a column.
    fn leaf_bytes(&self, column: &Column, position: usize, parts: &[Part]) -> usize {
        let rows = parts.iter().map(|part| part.len).sum::<usize>();
        let stored = &column.stored[position..=position];
        let Some(leaf) = self.leaves[column.leaves.clone()].get(position) else {
            let slots = self.chunks(stored, parts).map(|chunk| {
                footer::entries(chunk).saturating_mul(footer::slot_bytes(chunk.column_descr()))
            });
            return total(slots).max(self.data_bytes(stored, parts));
        };
        let (slots, offsets) = match leaf.nesting.is_repeated() {
            true => (total(self.chunks(stored, parts).map(footer::entries)), rows),
            false => (rows, 0),
        };
        let has_data = leaf.layout.shape() == Shape::Bytes;
        let data = if has_data { self.data_bytes(stored, parts) } else { 0 };
        let offsets = offsets.saturating_mul(size_of::<i32>());
        total([leaf.layout.output_bytes(slots), data, offsets].into_iter())
    }
}

fn share_of(parts: &[Part], bytes: usize) -> usize {
    match parts {
        [Part { split: Some(split), .. }] => (bytes as f64 * split.share) as usize,
        _ => bytes,
    }
}

/// A remote row group's chunks, unless each pass can ask for its own pages. Without an offset index every
/// header would be a request, and the CPU takes whole chunks.
fn fetch_whole(read: &Read, part: &Part) -> Result<Option<Arc<Source>>> {
    if !part.source(read).is_remote() {
        return Ok(None);
    }
    let for_filter = read.filter_columns()?;
    let leaves = stored_leaves(&read.columns).chain(stored_leaves(&for_filter));
    let chunks = leaves.map(|(column, leaf)| Chunk { read, column, leaf, part });
    let has_ranges =
        |chunk: Chunk| chunk.column.is_on_gpu() && chunk.metadata().offset_index_range().is_some();
    if chunks.clone().all(has_ranges) {
        return Ok(None);
    }
    let ranges: Vec<_> =
        chunks.unique_by(|chunk| chunk.leaf).map(|chunk| chunk.range()).try_collect()?;
    part.source(read).ask_for(ranges.into_iter()).wait().map(Some)
}

/// Cuts a pass that is one row group of more than `most_bytes`.
///
/// Pages that straddle a cut are decoded for both sides. Passes are kept at least as large as those can
/// be, so that no row group costs more than twice its work.
pub(super) fn split(read: &Read, parts: Vec<Part>, most_bytes: usize) -> Result<Vec<Vec<Part>>> {
    let [part] = &parts[..] else { return Ok(vec![parts]) };
    let all_bytes = if most_bytes == usize::MAX { 0 } else { read.output_bytes(&parts) };
    if all_bytes <= most_bytes {
        return Ok(vec![parts]);
    }
    let part = &Part { fetched: fetch_whole(read, part)?, ..part.clone() };
    let find = |column| Boundaries::find(read, column, part, Search::Thorough);
    let boundaries: Arc<[_]> = read.context.map(read.columns.iter().collect(), true, find)?.into();

    // The end and the output of each stretch between boundaries that has wanted rows.
    let (mut stretches, mut straddling) = (Vec::new(), 0.0);
    for (column, leaves) in read.columns.iter().zip(boundaries.iter()) {
        // Leaves that are cut at different rows are copied to fit together.
        let copies = if column.leaves.len() > 1 { 2.0 } else { 1.0 };
        for (position, boundaries) in leaves.iter().enumerate() {
            let bytes = copies * read.leaf_bytes(column, position, &parts) as f64;
            let wanted = boundaries.shares().filter(|(rows, _)| part.rows.any_within(rows.clone()));
            let own = wanted.map(|(rows, share)| (rows.end, share * bytes)).collect_vec();
            straddling += own.iter().map(|&(_, bytes)| bytes).fold(0.0, f64::max);
            stretches.extend(own);
        }
    }
    stretches.sort_by_key(|&(end, _)| end);

    // A share may be half of the truth.
    let (enough, mut start, mut bytes) = (straddling.max(most_bytes as f64 / 2.0), 0, 0.0);
    let mut passes = Vec::new();
    let mut cut = |end: usize, bytes: f64| {
        let rows = part.rows.clipped(std::mem::replace(&mut start, end)..end);
        let share = ((bytes + straddling) / all_bytes as f64).min(1.0);
        let split = Some(Split { boundaries: boundaries.clone(), share });
        passes.extend(part.with_rows(rows).map(|part| vec![Part { split, ..part }]));
    };
    for together in stretches.chunk_by(|one, next| one.0 == next.0) {
        bytes += together.iter().map(|&(_, bytes)| bytes).sum::<f64>();
        if bytes >= enough {
            cut(together[0].0, std::mem::take(&mut bytes));
        }
    }
    cut(part.len, bytes);
    Ok(passes)
}
