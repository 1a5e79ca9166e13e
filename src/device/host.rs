//! Host memory for downloads. It is recycled, since faulting fresh pages in takes many times longer
//! than the copy that fills them.

use std::alloc::{self, Layout};
use std::panic::AssertUnwindSafe;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use arrow_buffer::Buffer;

use super::cache::{BlockCache, SMALLEST_BLOCK};
use super::{Allocator, DevicePtr, Stream};
use crate::{Error, Result};

/// One fault fills it sooner than hundreds fill its small pages.
const HUGE_PAGE: usize = 2 << 20;
const NO_STREAM: Stream = Stream(0);

/// The global allocator. Its memory is zeroed, and aligned for any Arrow type.
pub(super) struct Heap;

fn layout(bytes: usize) -> Result<Layout> {
    Layout::from_size_align(bytes.max(1), 16).map_err(|_| Error::OutOfMemory { bytes })
}

// SAFETY: the memory is fresh and aligned. Its "device" is the host.
unsafe impl Allocator for Heap {
    fn allocate(&self, bytes: usize, _stream: Stream) -> Result<DevicePtr> {
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout(bytes)?) });
        let start = start.ok_or(Error::OutOfMemory { bytes })?.as_ptr();
        let skipped = start.align_offset(HUGE_PAGE);
        if let Some(len @ HUGE_PAGE..) = bytes.checked_sub(skipped) {
            // SAFETY: the range is within the allocation, and the advice changes none of its bytes.
            unsafe {
                libc::madvise(start.add(skipped).cast(), len - len % HUGE_PAGE, libc::MADV_HUGEPAGE)
            };
        }
        Ok(DevicePtr::of_host(start))
    }

    unsafe fn deallocate(&self, address: DevicePtr, bytes: usize, _stream: Stream) {
        // SAFETY: passed on to the caller.
        unsafe { alloc::dealloc(on_host(address), layout(bytes).expect("it was allocated")) }
    }
}

pub(super) fn on_host(address: DevicePtr) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address.0 as usize)
}

pub(crate) struct HostPool(Arc<BlockCache>);

/// Its bytes are initialised, though not to anything in particular.
pub(crate) struct HostBlock {
    source: AssertUnwindSafe<Arc<dyn Allocator>>,
    address: DevicePtr,
    len: usize,
}

impl HostBlock {
    pub fn start(&self) -> NonNull<u8> {
        NonNull::new(on_host(self.address)).expect("it was allocated")
    }
}

impl AsRef<[u8]> for HostBlock {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the block has these bytes. Whoever writes them holds it meanwhile.
        unsafe { std::slice::from_raw_parts(self.start().as_ptr(), self.len) }
    }
}

impl Drop for HostBlock {
    fn drop(&mut self) {
        // SAFETY: the block came from its source with this size, and nothing borrows it.
        unsafe { self.source.deallocate(self.address, self.len, NO_STREAM) }
    }
}

impl HostPool {
    pub fn new(capacity: usize) -> Self {
        Self(Arc::new(BlockCache::new(Arc::new(Heap), capacity)))
    }

    pub fn clear(&self) {
        self.0.clear();
    }

    pub fn block(&self, len: usize) -> Result<HostBlock> {
        let source: Arc<dyn Allocator> =
            if len < SMALLEST_BLOCK / 2 { Arc::new(Heap) } else { self.0.clone() };
        let allocate = || source.allocate(len, NO_STREAM);
        let address = allocate().inspect_err(|_| self.clear()).or_else(|_| allocate())?;
        Ok(HostBlock { source: AssertUnwindSafe(source), address, len })
    }

    /// A buffer of `len` bytes, all of which `fill` overwrites.
    pub fn buffer(&self, len: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Buffer> {
        let block = self.block(len)?;
        // SAFETY: the block has `len` bytes, and is ours alone until the buffer takes it over.
        unsafe {
            fill(std::slice::from_raw_parts_mut(block.start().as_ptr(), len))?;
            Ok(Buffer::from_custom_allocation(block.start(), len, Arc::new(block)))
        }
    }
}
