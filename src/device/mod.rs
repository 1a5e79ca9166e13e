//! Memory, streams and kernels, on a CUDA GPU or on the emulator.
//!
//! Memory is freed only once the host has seen all work on it finish. Whatever queues work holds
//! on to the buffers involved, and waits for that work when it is dropped.

mod cache;
pub(crate) mod cuda;
mod driver;
#[cfg(feature = "emulator")]
pub(crate) mod emulator;
mod foreign;
mod host;
mod kernel;
mod memory;
mod pinned;
mod profile;
mod queue;
mod reaper;
mod transfer;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::ThreadPool;

pub use driver::{DevicePtr, Stream};
pub(crate) use driver::{Driver, Event};
#[cfg(feature = "emulator")]
pub use emulator::{Call, emulated_thread};
pub(crate) use kernel::kernels;
pub use kernel::{EmulatorEntry, Kernel, Module};
pub use memory::{Allocator, DeviceBuffer, RawAllocation};
pub(crate) use pinned::{PinnedBlock, SLOT_BYTES};
pub use profile::{Profile, Span, Stage};
pub use queue::Queue;
pub(crate) use queue::ReadBack;
pub(crate) use transfer::Upload;

use crate::process::Process;
use crate::{Limits, Result};
use cache::BlockCache;
use foreign::SharedPool;
#[cfg(feature = "object-store")]
pub(crate) use host::HostBlock;
pub(crate) use host::HostPool;
use pinned::{Ring, TablePool};
use profile::Recorder;
use reaper::Reaper;

/// Waves that may be in flight at once, each on a stream of its own.
pub(crate) const WAVE_STREAMS: usize = 6;
/// The streams for memory, uploads and waves fill CUDA's eight hardware queues. The last one is for
/// downloads.
pub(crate) const STREAMS: usize = 2 + WAVE_STREAMS + 1;

/// A device with the streams and pools that all reads of one backend share.
pub(crate) struct Gpu {
    driver: Arc<dyn Driver>,
    result_allocator: Arc<dyn Allocator>,
    /// In front of the allocator, for scratch memory.
    cache: Option<Arc<BlockCache>>,
    process: Process,
    isolate_buffers: bool,
    threads: Arc<ThreadPool>,
    limits: Limits,
    ring: Ring,
    tables: TablePool,
    downloads: HostPool,
    shared: Arc<SharedPool>,
    reaper: Arc<Reaper>,
    recorder: Recorder,
    waves: AtomicUsize,
}

impl Gpu {
    pub fn new(
        driver: Arc<dyn Driver>,
        allocator: Option<Arc<dyn Allocator>>,
        keeps_scratch: bool,
        isolate_buffers: bool,
        threads: Arc<ThreadPool>,
        limits: Limits,
    ) -> Self {
        // Each thread fills one slot while its last one is in flight.
        let slots = (limits.staging_bytes / SLOT_BYTES).clamp(1, 2 * threads.current_num_threads());
        let is_cached = keeps_scratch && !isolate_buffers;
        let allocator = allocator.unwrap_or_else(|| driver.clone());
        Self {
            cache: is_cached
                .then(|| Arc::new(BlockCache::new(allocator.clone(), limits.working_bytes))),
            process: Process::current(),
            result_allocator: allocator,
            ring: Ring::new(driver.clone(), slots),
            tables: TablePool::new(driver.clone()),
            downloads: HostPool::new(limits.streaming_bytes / 2),
            shared: Arc::new(SharedPool::new(driver.clone())),
            reaper: Arc::default(),
            recorder: Recorder::default(),
            driver,
            isolate_buffers,
            threads,
            limits,
            waves: AtomicUsize::new(0),
        }
    }

    pub fn threads(&self) -> Result<&ThreadPool> {
        self.process.check().map(|()| self.threads.as_ref())
    }

    /// Gives back the device memory that nothing uses.
    fn release_device_memory(&self) -> Result<()> {
        self.reaper.drain();
        self.cache.iter().for_each(|cache| cache.clear());
        // Memory is freed in the order of its stream.
        self.driver.streams().iter().try_for_each(|&stream| self.driver.synchronize(stream))?;
        self.driver.trim()
    }

    pub fn release_memory(&self) -> Result<()> {
        self.process.check()?;
        self.release_device_memory()?;
        self.ring.clear();
        self.tables.clear();
        self.downloads.clear();
        Ok(())
    }

    pub fn driver(&self) -> &Arc<dyn Driver> {
        &self.driver
    }

    /// A caller may give fewer streams than there are roles, which then share them.
    fn stream(&self, role: usize) -> Stream {
        let streams = self.driver.streams();
        streams[role % streams.len()]
    }

    /// Results are allocated and freed here, where no other work delays that.
    fn memory_stream(&self) -> Stream {
        self.stream(0)
    }

    /// Only one: the copy engine serves a stream until that runs dry, and would starve a second.
    fn upload_stream(&self) -> Stream {
        self.stream(1)
    }

    fn wave_stream(&self) -> Stream {
        self.stream(2 + self.waves.fetch_add(1, Ordering::Relaxed) % WAVE_STREAMS)
    }

    fn download_stream(&self) -> Stream {
        self.stream(STREAMS - 1)
    }

    /// The event after which the results allocated so far may be used.
    pub fn after_allocations(&self) -> Result<Event> {
        self.record(self.memory_stream())
    }

    fn record(&self, stream: Stream) -> Result<Event> {
        Event::record(&self.driver, stream)
    }

    /// Queues work and returns the event of its end. After an error, none of it is still running.
    fn fenced(&self, stream: Stream, enqueue: impl FnOnce() -> Result<()>) -> Result<Event> {
        enqueue().and_then(|()| self.record(stream)).inspect_err(|_| {
            // If even this fails, the context is dead and runs nothing.
            let _ = self.driver.synchronize(stream);
        })
    }
}
