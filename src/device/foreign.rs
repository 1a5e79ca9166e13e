//! Memory and events that cross to or from other libraries.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::driver::RawEvent;
use super::host::on_host;
use super::{Allocator, DeviceBuffer, DevicePtr, Driver, Gpu, PinnedBlock, Stream};
use crate::Result;

const BLOCK_BYTES: usize = 64 << 10;

/// Small pieces of pinned memory. Blocks are kept, since freeing one waits for the whole device.
pub(super) struct SharedPool {
    driver: Arc<dyn Driver>,
    blocks: Mutex<Vec<PinnedBlock>>,
    /// By size.
    idle: Mutex<HashMap<usize, Vec<DevicePtr>>>,
}

impl SharedPool {
    pub fn new(driver: Arc<dyn Driver>) -> Self {
        Self { driver, blocks: Mutex::default(), idle: Mutex::default() }
    }
}

// SAFETY: kernels can use pinned memory at once, and each piece is aligned to its size.
unsafe impl Allocator for SharedPool {
    fn allocate(&self, bytes: usize, _stream: Stream) -> Result<DevicePtr> {
        let (mut idle, size) = (self.idle.lock(), bytes.next_power_of_two());
        let idle = idle.entry(size).or_default();
        if idle.is_empty() {
            let block = PinnedBlock::zeroed(&self.driver, size.max(BLOCK_BYTES))?;
            idle.extend((0..block.len()).step_by(size).map(|at| block.address().offset(at)));
            self.blocks.lock().push(block);
        }
        Ok(idle.pop().expect("a block has a piece"))
    }

    unsafe fn deallocate(&self, address: DevicePtr, bytes: usize, _stream: Stream) {
        self.idle.lock().entry(bytes.next_power_of_two()).or_default().push(address);
    }
}

impl Gpu {
    /// A copy of `bytes` that both the host and the device can read.
    pub fn share_with_host(self: &Arc<Self>, bytes: &[u8]) -> Result<DeviceBuffer> {
        let buffer =
            self.allocate_from(self.shared.clone(), bytes.len(), self.memory_stream(), None)?;
        // SAFETY: the memory is pinned, of this size, and not yet shared.
        unsafe { on_host(buffer.address()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(buffer)
    }

    /// Keeps buffers until what `stream` has queued has run.
    pub fn drop_after(&self, stream: Stream, buffers: Vec<DeviceBuffer>) {
        self.reaper.park(&self.driver, self.record(stream).ok(), Box::new(buffers));
    }

    /// # Safety
    ///
    /// `event` is a live `CUevent`.
    pub unsafe fn wait_for_foreign(&self, event: u64) -> Result<()> {
        self.driver.wait_on_host(RawEvent(event))
    }

    /// Copies bytes into a new result buffer, and waits for that.
    ///
    /// # Safety
    ///
    /// They are readable, on any device or on the host.
    pub unsafe fn copy_foreign(
        self: &Arc<Self>,
        from: DevicePtr,
        len: usize,
    ) -> Result<DeviceBuffer> {
        let (buffer, stream) = (self.allocate_result(len)?, self.wave_stream());
        if len > 0 {
            self.after_allocations()?.hold_back(stream)?;
            // SAFETY: the copy is waited for. The rest is passed on to the caller.
            self.fenced(stream, || unsafe {
                self.driver.copy(buffer.address(), from, len, stream)
            })?
            .wait()?;
        }
        Ok(buffer)
    }
}
