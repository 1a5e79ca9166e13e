//! What a device must be able to do.

use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use super::{Allocator, Kernel};
use crate::Result;

/// An address that kernels can use: a `CUdeviceptr`. The default is null.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct DevicePtr(pub u64);

impl DevicePtr {
    /// The address `bytes` further on.
    #[must_use]
    pub fn offset(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }

    /// The address of a bit, as kernels take it: eight times the byte's, plus the bit.
    pub(crate) fn bit(self, bit: usize) -> u64 {
        self.0 * 8 + bit as u64
    }

    /// With unified addressing, pinned memory has the same address on the host and the device.
    pub(crate) fn of_host(address: *const u8) -> Self {
        Self(address.expose_provenance() as u64)
    }
}

/// A `CUstream`, as an integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream(pub usize);

/// The unsafe methods queue work: the memory that it names must stay valid until it has run.
pub(crate) trait Driver: Allocator {
    fn description(&self) -> String;
    fn cuda_ordinal(&self) -> Option<usize>;
    /// Never empty.
    fn streams(&self) -> &[Stream];

    /// Gives the device memory whose freeing has finished back to the system.
    fn trim(&self) -> Result<()>;

    fn allocate_pinned(&self, bytes: usize) -> Result<NonNull<u8>>;
    unsafe fn free_pinned(&self, address: NonNull<u8>, bytes: usize);
    /// Whether one pinned allocation holds this range of the host's memory.
    fn is_pinned(&self, start: DevicePtr, bytes: usize) -> bool;

    /// Either side is device memory or pinned.
    unsafe fn copy(&self, to: DevicePtr, from: DevicePtr, bytes: usize, on: Stream) -> Result<()>;
    unsafe fn fill(&self, to: DevicePtr, byte: u8, bytes: usize, on: Stream) -> Result<()>;
    unsafe fn launch(
        &self,
        kernel: &'static Kernel,
        blocks: u32,
        args: &[u8],
        on: Stream,
    ) -> Result<()>;
    fn synchronize(&self, stream: Stream) -> Result<()>;

    /// Waits for all that anyone has queued. Only the reaper's thread may do so.
    fn synchronize_context(&self) -> Result<()>;

    fn record(&self, stream: Stream) -> Result<RawEvent>;
    fn has_happened(&self, event: RawEvent) -> Result<bool>;
    fn wait_on_host(&self, event: RawEvent) -> Result<()>;
    fn wait_on_stream(&self, event: RawEvent, stream: Stream) -> Result<()>;
    fn release(&self, event: RawEvent);

    fn stamp(self: Arc<Self>, stream: Stream) -> Result<Box<dyn Stamp>>;
}

/// A point in a stream that notes when it is reached.
pub(crate) trait Stamp: Any + Send {
    /// Waits for this point. `origin` is an earlier one of the same driver's, which has been reached.
    fn since(&self, origin: &dyn Stamp) -> Result<Duration>;
}

impl dyn Stamp {
    pub(super) fn as_own<T: Stamp>(&self) -> &T {
        (self as &dyn Any).downcast_ref().expect("the stamps are of one driver")
    }
}

#[derive(Clone, Copy)]
pub(crate) struct RawEvent(pub u64);

/// A point in a stream.
#[derive(Clone)]
pub(crate) struct Event(Arc<Recorded>);

struct Recorded {
    driver: Arc<dyn Driver>,
    raw: RawEvent,
    seen: AtomicBool,
}

impl Event {
    pub(super) fn record(driver: &Arc<dyn Driver>, stream: Stream) -> Result<Self> {
        let raw = driver.record(stream)?;
        Ok(Self(Arc::new(Recorded { driver: driver.clone(), raw, seen: AtomicBool::new(false) })))
    }

    pub fn raw(&self) -> u64 {
        self.0.raw.0
    }

    fn was_seen(&self) -> bool {
        self.0.seen.load(Ordering::Acquire)
    }

    pub fn has_happened(&self) -> Result<bool> {
        if !self.was_seen() && self.0.driver.has_happened(self.0.raw)? {
            self.0.seen.store(true, Ordering::Release);
        }
        Ok(self.was_seen())
    }

    pub fn wait(&self) -> Result<()> {
        if !self.was_seen() {
            self.0.driver.wait_on_host(self.0.raw)?;
            self.0.seen.store(true, Ordering::Release);
        }
        Ok(())
    }

    /// For `Drop`. Waiting fails only if the context is dead, and then nothing is running.
    pub(super) fn wait_quietly(&self) {
        let _ = self.wait();
    }

    pub(super) fn hold_back(&self, stream: Stream) -> Result<()> {
        if self.was_seen() { Ok(()) } else { self.0.driver.wait_on_stream(self.0.raw, stream) }
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        self.driver.release(self.raw);
    }
}
