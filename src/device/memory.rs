//! Device allocations, and shared views of them.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow_buffer::Buffer;

use super::{DevicePtr, Event, Gpu, Stream};
use crate::{Error, Result};

/// Kernels load whole aligned words, and so read up to this far past a buffer's end.
pub(super) const SLACK: usize = 16;
/// Arrow recommends this padding, and cuDF relies on it for bitmaps.
const RESULT_PADDING: usize = 64;
const JUNK: u8 = 0xa5;

/// A stream-ordered source of device memory, such as `cudaMallocAsync`, RMM or PyTorch's cache.
///
/// # Safety
///
/// `allocate` must return memory of the backend's device that is aligned to 16 bytes, that work
/// queued on `stream` afterwards may use, and that nothing else uses until it is deallocated.
pub unsafe trait Allocator: Send + Sync {
    /// Allocates at least one byte.
    fn allocate(&self, bytes: usize, stream: Stream) -> Result<DevicePtr>;

    /// Takes memory back. The library's own work on it has finished.
    ///
    /// # Safety
    ///
    /// The arguments are those of one successful `allocate`, and the memory is not used again.
    unsafe fn deallocate(&self, address: DevicePtr, bytes: usize, stream: Stream);
}

/// Memory that has been taken over from the library, as [`Allocator::allocate`] gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RawAllocation {
    /// Its start, which may lie before the buffer's.
    pub address: DevicePtr,
    /// The size that was asked for.
    pub bytes: usize,
    /// The stream that it was allocated on.
    pub stream: Stream,
}

/// Gives memory back when it is dropped.
struct Owned {
    allocator: Arc<dyn Allocator>,
    raw: Option<RawAllocation>,
    filled: Option<Event>,
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.filled.iter().for_each(Event::wait_quietly);
        if let Some(RawAllocation { address, bytes, stream }) = self.raw {
            // SAFETY: this is the last owner, and queued work keeps an owner until it has run.
            unsafe { self.allocator.deallocate(address, bytes, stream) }
        }
    }
}

pub(super) struct Allocation {
    pub gpu: Arc<Gpu>,
    owned: Option<Owned>,
    /// Whether work that the library does not know of may use it.
    is_lent: AtomicBool,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let owned = self.owned.take();
        if *self.is_lent.get_mut() {
            self.gpu.reaper.park(&self.gpu.driver, None, Box::new((owned, self.gpu.clone())));
        }
    }
}

impl Gpu {
    /// Memory that work on `stream` may use at once, and other streams after waiting for it.
    pub(super) fn allocate(self: &Arc<Self>, len: usize, stream: Stream) -> Result<DeviceBuffer> {
        let allocator: Arc<dyn Allocator> = match &self.cache {
            Some(cache) => cache.clone(),
            None => self.result_allocator.clone(),
        };
        self.allocate_from(allocator, len, stream, self.junk())
    }

    fn junk(&self) -> Option<u8> {
        // Tests of shared buffers read their slack too.
        (self.isolate_buffers || cfg!(all(feature = "emulator", debug_assertions))).then_some(JUNK)
    }

    pub(super) fn allocate_from(
        self: &Arc<Self>,
        allocator: Arc<dyn Allocator>,
        len: usize,
        stream: Stream,
        fill: Option<u8>,
    ) -> Result<DeviceBuffer> {
        self.process.check()?;
        let bytes = self.limits.check_buffer(len)? + SLACK;
        let address = match allocator.allocate(bytes, stream) {
            Err(Error::OutOfMemory { .. }) => {
                self.release_device_memory().and_then(|()| allocator.allocate(bytes, stream))
            }
            result => result,
        }?;
        let mut owned =
            Owned { allocator, raw: Some(RawAllocation { address, bytes, stream }), filled: None };
        if let Some(byte) = fill {
            // SAFETY: the owner waits for the event before it frees the memory.
            let fill = || unsafe { self.driver.fill(address, byte, bytes, stream) };
            owned.filled = Some(self.fenced(stream, fill)?);
        }
        let allocation =
            Allocation { gpu: self.clone(), owned: Some(owned), is_lent: false.into() };
        Ok(DeviceBuffer(Storage::Device { allocation: Arc::new(allocation), address, len }))
    }

    /// The same bytes on this device.
    pub fn adopt(self: &Arc<Self>, buffer: &DeviceBuffer) -> Result<DeviceBuffer> {
        match buffer.gpu() {
            Some(gpu) if Arc::ptr_eq(gpu, self) => Ok(buffer.clone()),
            _ => self.upload_result(buffer.to_host()?),
        }
    }

    /// Many results at the cost of one allocation, each with the usual slack after it.
    pub fn allocate_results(self: &Arc<Self>, lengths: &[usize]) -> Result<Vec<DeviceBuffer>> {
        let padded = |len: &usize| (len + SLACK).next_multiple_of(RESULT_PADDING);
        let total = lengths.iter().map(padded).sum();
        if self.isolate_buffers || self.limits.check_buffer(total).is_err() {
            return lengths.iter().map(|&len| self.allocate_result(len)).collect();
        }
        let (all, mut end) = (self.allocate_result(total)?, 0);
        let parts = lengths.iter().map(|len| {
            end += padded(len);
            all.slice(end - padded(len), *len)
        });
        Ok(parts.collect())
    }

    /// A buffer to hand to the caller, allocated on the memory stream.
    pub fn allocate_result(self: &Arc<Self>, len: usize) -> Result<DeviceBuffer> {
        self.allocate_padded(len, self.junk())
    }

    /// The same, full of `byte` for work that waits for the allocation.
    pub fn allocate_filled(self: &Arc<Self>, len: usize, byte: u8) -> Result<DeviceBuffer> {
        self.allocate_padded(len, Some(byte))
    }

    fn allocate_padded(self: &Arc<Self>, len: usize, fill: Option<u8>) -> Result<DeviceBuffer> {
        let padded = len.checked_next_multiple_of(RESULT_PADDING).unwrap_or(len);
        let allocator = self.result_allocator.clone();
        Ok(self.allocate_from(allocator, padded, self.memory_stream(), fill)?.slice(0, len))
    }
}

/// Shared, immutable bytes in GPU memory or in host memory.
#[derive(Clone)]
pub struct DeviceBuffer(pub(super) Storage);

#[derive(Clone)]
pub(super) enum Storage {
    Host(Buffer),
    Device { allocation: Arc<Allocation>, address: DevicePtr, len: usize },
}

impl DeviceBuffer {
    /// The address of the first byte, valid while a clone of this buffer lives.
    pub fn address(&self) -> DevicePtr {
        match &self.0 {
            Storage::Host(buffer) => DevicePtr::of_host(buffer.as_ptr()),
            Storage::Device { address, .. } => *address,
        }
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        match &self.0 {
            Storage::Host(buffer) => buffer.len(),
            Storage::Device { len, .. } => *len,
        }
    }

    /// Whether the length is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The device that holds the bytes, unless that is the host.
    pub(crate) fn gpu(&self) -> Option<&Arc<Gpu>> {
        match &self.0 {
            Storage::Host(_) => None,
            Storage::Device { allocation, .. } => Some(&allocation.gpu),
        }
    }

    /// Whether the bytes are in ordinary host memory.
    pub fn is_on_host(&self) -> bool {
        self.gpu().is_none()
    }

    /// The ordinal of the CUDA GPU that holds the bytes, if one does.
    pub fn cuda_ordinal(&self) -> Option<usize> {
        self.gpu()?.driver.cuda_ordinal()
    }

    /// Declares that work of the caller's may still be queued when the last clone is dropped. The
    /// memory is then freed only after all that the CUDA context has queued, which nobody waits for.
    pub fn lend(&self) {
        if let Storage::Device { allocation, .. } = &self.0 {
            allocation.is_lent.store(true, Ordering::Relaxed);
        }
    }

    /// Takes the memory over, unless it is on the host, shared with another buffer, or lent. The caller
    /// then frees it through the backend's [`Allocator`] or, without one, with `cuMemFreeAsync`.
    pub fn into_raw(mut self) -> Result<RawAllocation, Self> {
        let Storage::Device { allocation, .. } = &mut self.0 else { return Err(self) };
        let own = Arc::get_mut(allocation).filter(|own| !own.is_lent.load(Ordering::Relaxed));
        own.and_then(|own| own.owned.as_mut()?.raw.take()).ok_or(self)
    }

    /// A part of this buffer, without a copy.
    ///
    /// # Panics
    ///
    /// If the part reaches past the end.
    #[must_use]
    pub fn slice(&self, offset: usize, len: usize) -> Self {
        assert!(offset.saturating_add(len) <= self.len(), "slice reaches past the buffer's end");
        Self(match &self.0 {
            Storage::Host(buffer) => Storage::Host(buffer.slice_with_length(offset, len)),
            Storage::Device { allocation, address, .. } => Storage::Device {
                allocation: allocation.clone(),
                address: address.offset(offset),
                len,
            },
        })
    }

    /// The bytes in host memory, copied if they are not there already.
    pub fn to_host(&self) -> Result<Buffer> {
        match &self.0 {
            Storage::Host(buffer) => Ok(buffer.clone()),
            Storage::Device { allocation, .. } => allocation.gpu.download(self),
        }
    }
}

impl From<Buffer> for DeviceBuffer {
    /// Bytes in host memory, which decoders upload as they need them.
    fn from(buffer: Buffer) -> Self {
        Self(Storage::Host(buffer))
    }
}

impl fmt::Debug for DeviceBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceBuffer({} bytes at {:#x})", self.len(), self.address().0)
    }
}
