//! Keeps working memory between waves. CUDA's pool takes tens of microseconds for each request, one
//! thread at a time, which is as long as a piece takes to cross the link.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Allocator, DevicePtr, Stream};
use crate::Result;

pub(super) const SMALLEST_BLOCK: usize = 256 << 10;
const LARGEST_BLOCK: usize = 64 << 20;

pub(super) struct BlockCache {
    source: Arc<dyn Allocator>,
    idle: Mutex<Idle>,
}

struct Idle {
    by_size: HashMap<usize, Vec<(DevicePtr, Stream)>>,
    room: usize,
}

/// Four sizes to each doubling, so that little is wasted and a fitting block is likely to be idle.
fn block_size(bytes: usize) -> usize {
    if bytes > LARGEST_BLOCK {
        return bytes;
    }
    let bytes = bytes.max(SMALLEST_BLOCK);
    bytes.next_multiple_of(bytes.next_power_of_two() / 8)
}

impl BlockCache {
    pub fn new(source: Arc<dyn Allocator>, capacity: usize) -> Self {
        Self { source, idle: Mutex::new(Idle { by_size: HashMap::new(), room: capacity }) }
    }

    pub fn clear(&self) {
        let mut idle = self.idle.lock();
        let by_size = std::mem::take(&mut idle.by_size);
        idle.room += by_size.iter().map(|(size, blocks)| size * blocks.len()).sum::<usize>();
        // The source may wait for a thread that waits for this lock.
        drop(idle);
        for (size, blocks) in by_size {
            for (address, stream) in blocks {
                // SAFETY: the block came from the source with this size, and is idle.
                unsafe { self.source.deallocate(address, size, stream) };
            }
        }
    }
}

// SAFETY: blocks come back only when all work on them has finished, so any stream may reuse them.
unsafe impl Allocator for BlockCache {
    fn allocate(&self, bytes: usize, stream: Stream) -> Result<DevicePtr> {
        let size = block_size(bytes);
        let mut idle = self.idle.lock();
        if let Some((address, _)) = idle.by_size.get_mut(&size).and_then(Vec::pop) {
            idle.room += size;
            return Ok(address);
        }
        drop(idle);
        self.source.allocate(size, stream)
    }

    unsafe fn deallocate(&self, address: DevicePtr, bytes: usize, stream: Stream) {
        let size = block_size(bytes);
        let mut idle = self.idle.lock();
        if size <= idle.room.min(LARGEST_BLOCK) {
            idle.room -= size;
            return idle.by_size.entry(size).or_default().push((address, stream));
        }
        drop(idle);
        // SAFETY: the block came from the source with this size. The rest is passed on to the caller.
        unsafe { self.source.deallocate(address, size, stream) }
    }
}

impl Drop for BlockCache {
    fn drop(&mut self) {
        self.clear();
    }
}
