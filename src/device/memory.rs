//! Device allocations, and shared views of them.

use std::fmt;
use std::sync::Arc;

use arrow_buffer::Buffer;

use super::{DevicePtr, Event, Gpu, Stream};
use crate::Result;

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

pub(super) struct Allocation {
    pub gpu: Arc<Gpu>,
    allocator: Arc<dyn Allocator>,
    address: DevicePtr,
    bytes: usize,
    stream: Stream,
    junk_written: Option<Event>,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.junk_written.iter().for_each(Event::wait_quietly);
        // SAFETY: this is the last owner, and queued work keeps an owner until it has run.
        unsafe { self.allocator.deallocate(self.address, self.bytes, self.stream) }
    }
}

impl Gpu {
    /// Memory that work on `stream` may use at once, and other streams after waiting for it.
    pub(super) fn allocate(self: &Arc<Self>, len: usize, stream: Stream) -> Result<DeviceBuffer> {
        self.allocate_from(self.scratch_allocator.clone(), len, stream)
    }

    fn allocate_from(
        self: &Arc<Self>,
        allocator: Arc<dyn Allocator>,
        len: usize,
        stream: Stream,
    ) -> Result<DeviceBuffer> {
        let bytes = self.limits.check_buffer(len)? + SLACK;
        let address = allocator.allocate(bytes, stream)?;
        let mut allocation =
            Allocation { gpu: self.clone(), allocator, address, bytes, stream, junk_written: None };
        if self.isolate_buffers {
            // SAFETY: the allocation waits for the event before it is freed.
            let fill = || unsafe { self.driver.fill(address, JUNK, bytes, stream) };
            allocation.junk_written = Some(self.fenced(stream, fill)?);
        }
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
        let padded = len.checked_next_multiple_of(RESULT_PADDING).unwrap_or(len);
        Ok(self
            .allocate_from(self.result_allocator.clone(), padded, self.memory_stream())?
            .slice(0, len))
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
