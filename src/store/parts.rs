//! One buffer that several requests fill at once.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::Result;
use crate::device::{HostBlock, HostPool};

pub(super) struct Part {
    block: Arc<HostBlock>,
    /// No other part has any of it.
    range: Range<usize>,
}

impl Part {
    /// Their bytes are those of earlier downloads.
    pub fn of_buffer(pool: &HostPool, len: usize, part_len: usize) -> Result<Vec<Self>> {
        let block = Arc::new(pool.block(len)?);
        let ranges = (0..len).step_by(part_len).map(|start| start..len.min(start + part_len));
        Ok(ranges.map(|range| Self { block: block.clone(), range }).collect())
    }

    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the range is within the block, which is read only when no part is left.
        unsafe {
            let start = self.block.start().add(self.range.start);
            std::slice::from_raw_parts_mut(start.as_ptr(), self.range.len())
        }
    }

    /// Takes all of a buffer's parts.
    pub fn join(parts: Vec<Self>) -> Bytes {
        let block = parts.into_iter().find_map(|part| Arc::into_inner(part.block));
        block.map_or_default(Bytes::from_owner)
    }
}
