//! A device that runs the real kernels on the CPU.
//!
//! A stream's work runs only when something waits for it, so a missing wait gives wrong results.

mod block;

use std::collections::{BTreeMap, VecDeque};
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use block::emulated_thread;

use super::driver::{RawEvent, Stamp};
use super::host::{Heap, on_host};
use super::{Allocator, DevicePtr, Driver, Kernel, STREAMS, Stream};
use crate::{Error, Result};

/// Buffers are filled with junk, so the host must really have what is allocated.
const LARGEST_ALLOCATION: usize = 8 << 30;

/// What is asked of the emulator. Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Call {
    /// Device memory.
    Allocate(usize),
    /// This cannot fail.
    Free(usize),
    /// Pinned memory.
    Pin(usize),
    /// This cannot fail.
    Unpin(usize),
    /// A copy, a fill or a launch is queued.
    Enqueue,
}

pub(crate) type Observer = Arc<dyn Fn(Call) -> bool + Send + Sync>;

enum Work {
    Wait(RawEvent),
    Run(Box<dyn FnOnce() -> Result<(), String> + Send>),
}

#[derive(Default)]
struct State {
    /// Per stream: how much work has run, and what is left.
    streams: [(usize, VecDeque<Work>); STREAMS],
    /// As on a GPU, the first fault ends all later work.
    fault: Option<String>,
}

/// An event is a stream and an amount of work on it.
fn unpack(event: RawEvent) -> (usize, usize) {
    (event.0 as usize % STREAMS, event.0 as usize / STREAMS)
}

impl State {
    fn check(&self) -> Result<()> {
        self.fault.clone().map_or(Ok(()), |fault| Err(Error::Device(fault)))
    }

    fn run_until(&mut self, event: RawEvent) -> Result<()> {
        let (stream, amount) = unpack(event);
        while self.fault.is_none() && self.streams[stream].0 < amount {
            match self.streams[stream].1.pop_front().expect("events mark queued work") {
                Work::Wait(other) => self.run_until(other)?,
                Work::Run(work) => self.fault = work().err(),
            }
            self.streams[stream].0 += 1;
        }
        self.check()
    }
}

pub(crate) struct Emulator {
    streams: [Stream; STREAMS],
    state: Mutex<State>,
    /// Start and end of each pinned allocation.
    pinned: Mutex<BTreeMap<usize, usize>>,
    observer: Option<Observer>,
}

impl Emulator {
    pub fn new(observer: Option<Observer>) -> Self {
        Self {
            observer,
            streams: std::array::from_fn(Stream),
            state: Mutex::default(),
            pinned: Mutex::default(),
        }
    }

    fn allows(&self, call: Call) -> bool {
        self.observer.as_ref().is_none_or(|allows| allows(call))
    }

    fn memory(&self, bytes: usize, call: Call) -> Result<DevicePtr> {
        if bytes > LARGEST_ALLOCATION || !self.allows(call) {
            return Err(Error::OutOfMemory { bytes });
        }
        Heap.allocate(bytes, Stream(0))
    }

    fn push(&self, stream: Stream, work: Work) -> Result<()> {
        if matches!(work, Work::Run(_)) && !self.allows(Call::Enqueue) {
            return Err(Error::Device("the observer refused the work".to_owned()));
        }
        let mut state = self.state.lock();
        state.streams[stream.0].1.push_back(work);
        state.check()
    }

    fn defer(&self, stream: Stream, work: impl FnOnce() + Send + 'static) -> Result<()> {
        let run = || {
            work();
            Ok(())
        };
        self.push(stream, Work::Run(Box::new(run)))
    }
}

// SAFETY: the emulator's device memory is the host's heap.
unsafe impl Allocator for Emulator {
    fn allocate(&self, bytes: usize, _stream: Stream) -> Result<DevicePtr> {
        self.memory(bytes, Call::Allocate(bytes))
    }

    unsafe fn deallocate(&self, address: DevicePtr, bytes: usize, stream: Stream) {
        self.allows(Call::Free(bytes));
        // SAFETY: passed on to the caller.
        unsafe { Heap.deallocate(address, bytes, stream) }
    }
}

impl Driver for Emulator {
    fn description(&self) -> String {
        "emulator".to_owned()
    }

    fn cuda_ordinal(&self) -> Option<usize> {
        None
    }

    fn streams(&self) -> &[Stream] {
        &self.streams
    }

    fn trim(&self) -> Result<()> {
        Ok(())
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<NonNull<u8>> {
        let start = NonNull::new(on_host(self.memory(bytes, Call::Pin(bytes))?))
            .expect("allocations are not null");
        self.pinned.lock().insert(start.addr().get(), start.addr().get() + bytes);
        Ok(start)
    }

    unsafe fn free_pinned(&self, address: NonNull<u8>, bytes: usize) {
        self.pinned.lock().remove(&address.addr().get());
        self.allows(Call::Unpin(bytes));
        // SAFETY: passed on to the caller.
        unsafe { Heap.deallocate(DevicePtr::of_host(address.as_ptr()), bytes, Stream(0)) }
    }

    fn is_pinned(&self, start: DevicePtr, bytes: usize) -> bool {
        let start = start.0 as usize;
        let pinned = self.pinned.lock();
        pinned.range(..=start).next_back().is_some_and(|(_, &end)| start + bytes <= end)
    }

    unsafe fn copy(&self, to: DevicePtr, from: DevicePtr, bytes: usize, on: Stream) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.defer(on, move || unsafe {
            on_host(to).copy_from_nonoverlapping(on_host(from), bytes)
        })
    }

    unsafe fn fill(&self, to: DevicePtr, byte: u8, bytes: usize, on: Stream) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.defer(on, move || unsafe { on_host(to).write_bytes(byte, bytes) })
    }

    unsafe fn launch(
        &self,
        kernel: &'static Kernel,
        blocks: u32,
        args: &[u8],
        on: Stream,
    ) -> Result<()> {
        let entry = kernel
            .emulated
            .ok_or_else(|| Error::Device(format!("{} has no emulator entry", kernel.name)))?;
        let args = args.to_vec();
        let run = move || {
            // SAFETY: passed on to the caller.
            unsafe { block::run_grid(entry, &args, blocks, kernel.threads) }
                .map_err(|fault| format!("{}: {fault}", kernel.name))
        };
        self.push(on, Work::Run(Box::new(run)))
    }

    fn synchronize(&self, stream: Stream) -> Result<()> {
        self.wait_on_host(self.record(stream)?)
    }

    fn synchronize_context(&self) -> Result<()> {
        // After a fault, nothing runs.
        self.streams.iter().for_each(|&stream| _ = self.synchronize(stream));
        Ok(())
    }

    fn record(&self, stream: Stream) -> Result<RawEvent> {
        let state = self.state.lock();
        let (done, left) = &state.streams[stream.0];
        Ok(RawEvent(((done + left.len()) * STREAMS + stream.0) as u64))
    }

    fn has_happened(&self, event: RawEvent) -> Result<bool> {
        let (state, (stream, amount)) = (self.state.lock(), unpack(event));
        state.check().map(|()| state.streams[stream].0 >= amount)
    }

    fn wait_on_host(&self, event: RawEvent) -> Result<()> {
        self.state.lock().run_until(event)
    }

    fn wait_on_stream(&self, event: RawEvent, stream: Stream) -> Result<()> {
        self.push(stream, Work::Wait(event))
    }

    fn release(&self, _event: RawEvent) {}

    fn stamp(self: Arc<Self>, stream: Stream) -> Result<Box<dyn Stamp>> {
        let reached = Arc::new(OnceLock::new());
        let noted = reached.clone();
        self.defer(stream, move || _ = noted.set(Instant::now()))?;
        Ok(Box::new(Moment { event: self.record(stream)?, emulator: self, reached }))
    }
}

struct Moment {
    emulator: Arc<Emulator>,
    event: RawEvent,
    reached: Arc<OnceLock<Instant>>,
}

impl Stamp for Moment {
    fn since(&self, origin: &dyn Stamp) -> Result<Duration> {
        self.emulator.wait_on_host(self.event)?;
        Ok(*self.reached.wait() - *origin.as_own::<Self>().reached.wait())
    }
}
