//! Pinned host memory. Pinning is slow, so blocks are made on demand and then reused.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use super::{DevicePtr, Driver, Event};
use crate::Result;

pub(crate) const SLOT_BYTES: usize = 4 << 20;
const SMALLEST_TABLE_BLOCK: usize = 256 << 10;

pub(crate) struct PinnedBlock {
    driver: Arc<dyn Driver>,
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the block owns its bytes, as a `Box<[u8]>` does.
unsafe impl Send for PinnedBlock {}
// SAFETY: as for `Send`.
unsafe impl Sync for PinnedBlock {}

impl PinnedBlock {
    pub fn zeroed(driver: &Arc<dyn Driver>, len: usize) -> Result<Self> {
        let start = driver.allocate_pinned(len.max(1))?;
        // SAFETY: these bytes were just allocated.
        unsafe { start.write_bytes(0, len) };
        Ok(Self { driver: driver.clone(), start, len })
    }

    pub(super) fn address(&self) -> DevicePtr {
        DevicePtr::of_host(self.start.as_ptr())
    }
}

impl Deref for PinnedBlock {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, and whoever lets the device write them waits for it.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for PinnedBlock {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and the borrow is unique.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl AsRef<[u8]> for PinnedBlock {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for PinnedBlock {
    fn drop(&mut self) {
        // SAFETY: whoever queued work on the block waited for it before dropping it.
        unsafe { self.driver.free_pinned(self.start, self.len.max(1)) }
    }
}

/// A bounded set of equal slots through which data passes to and from the device.
pub(super) struct Ring {
    driver: Arc<dyn Driver>,
    state: Mutex<RingState>,
    returned: Condvar,
    slots: usize,
}

struct RingState {
    /// Oldest first.
    slots: VecDeque<Slot>,
    unmade: usize,
}

pub(super) struct Slot {
    pub block: PinnedBlock,
    /// The end of the last copy that uses the block.
    pub busy_until: Option<Event>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.busy_until.iter().for_each(Event::wait_quietly);
    }
}

/// Gives a slot back, or the right to make one, however its use ends.
struct Lease<'a>(&'a Ring, Option<Slot>);

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        match self.1.take() {
            Some(slot) => state.slots.push_back(slot),
            None => state.unmade += 1,
        }
        self.0.returned.notify_one();
    }
}

impl Ring {
    pub fn new(driver: Arc<dyn Driver>, slots: usize) -> Self {
        let state = Mutex::new(RingState { slots: VecDeque::new(), unmade: slots });
        Self { driver, slots, state, returned: Condvar::new() }
    }

    /// Lends an idle slot, waiting for one if need be. `work` must not ask for another.
    pub fn with_slot<T>(&self, work: impl FnOnce(&mut Slot) -> Result<T>) -> Result<T> {
        let mut lease = self.lease()?;
        let slot = match &mut lease.1 {
            Some(slot) => slot,
            none => none.insert(Slot {
                block: PinnedBlock::zeroed(&self.driver, SLOT_BYTES)?,
                busy_until: None,
            }),
        };
        slot.busy_until.take().map_or(Ok(()), |copied| copied.wait())?;
        work(slot)
    }

    /// Frees the slots that nobody has.
    pub fn clear(&self) {
        let mut state = self.state.lock();
        let idle = std::mem::take(&mut state.slots);
        state.unmade += idle.len();
        drop(state);
    }

    fn lease(&self) -> Result<Lease<'_>> {
        let mut state = self.state.lock();
        self.returned.wait_while(&mut state, |state| state.slots.is_empty() && state.unmade == 0);
        if state.unmade > 0 {
            let oldest_is_idle = match state.slots.front() {
                Some(slot) => slot.busy_until.as_ref().map_or(Ok(true), Event::has_happened)?,
                None => false,
            };
            // Once half are made, reads are large: pin the rest now, not one at a time in later reads.
            if !oldest_is_idle || state.unmade <= self.slots / 2 {
                state.unmade -= 1;
                return Ok(Lease(self, None));
            }
        }
        Ok(Lease(self, state.slots.pop_front()))
    }
}

/// Small blocks for the tables that describe work to kernels, and for their answers.
pub(super) struct TablePool {
    driver: Arc<dyn Driver>,
    idle: Mutex<Vec<PinnedBlock>>,
}

impl TablePool {
    pub fn new(driver: Arc<dyn Driver>) -> Self {
        Self { driver, idle: Mutex::default() }
    }

    pub fn take(&self, bytes: usize) -> Result<PinnedBlock> {
        let len = bytes.next_power_of_two().max(SMALLEST_TABLE_BLOCK);
        let mut idle = self.idle.lock();
        if let Some(index) = idle.iter().rposition(|block| block.len == len) {
            return Ok(idle.swap_remove(index));
        }
        drop(idle);
        PinnedBlock::zeroed(&self.driver, len)
    }

    pub fn clear(&self) {
        self.idle.lock().clear();
    }

    /// The device must have finished with the blocks.
    pub fn give_back(&self, blocks: impl IntoIterator<Item = PinnedBlock>) {
        self.idle.lock().extend(blocks);
    }
}
