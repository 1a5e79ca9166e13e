//! Work for one stream, with the memory that it needs.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::memory::SLACK;
use super::{
    DeviceBuffer, DevicePtr, Event, Gpu, Kernel, PinnedBlock, Stage, Stream, Upload, kernels,
};
use crate::{Error, Result};

kernels!("transfer"; TRANSFER = transfer_tables(256));

const ALIGNMENT: usize = 16;
const SMALLEST_ARENA: usize = 4 << 20;
const LARGEST_ARENA: usize = 32 << 20;
const MAX_TRANSFERS: usize = 16;

/// Mirrors kernels/transfer.cu.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Transfer {
    target: DevicePtr,
    source: DevicePtr,
    blocks_of_16: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Transfers {
    list: [Transfer; MAX_TRANSFERS],
    count: u64,
}

enum Command {
    Wait(Event),
    Copy { to: DevicePtr, from: DevicePtr, bytes: usize },
    Zero { at: DevicePtr, bytes: usize },
    Launch { kernel: &'static Kernel, blocks: u32, args: Vec<u8>, stage: Stage },
}

/// Collects launches for one stream, and owns the scratch memory and tables that they use.
///
/// Nothing runs until the pipeline submits the queue. All its tables then reach the device
/// together, before the first launch. The memory lives until the last launch has finished.
pub struct Queue {
    gpu: Arc<Gpu>,
    stream: Stream,
    tables: Vec<Transfer>,
    commands: Vec<Command>,
    answers: Vec<Transfer>,
    finished: Option<Event>,
    launches: usize,
    /// That of the launches which are added.
    pub(crate) stage: Stage,
    /// The unused end of the newest scratch buffer.
    arena: (DevicePtr, usize),
    scratch: Vec<DeviceBuffer>,
    uploads: Vec<Arc<Upload>>,
    borrowed: Vec<DeviceBuffer>,
    pinned: Vec<PinnedBlock>,
    pinned_used: usize,
}

/// A table that was read back.
pub(crate) struct ReadBack<T>(InPinned<T>);

/// Where a table lies in its queue's pinned memory.
struct InPinned<T> {
    block: usize,
    offset: usize,
    count: usize,
    item: PhantomData<T>,
}

/// A table whose items are set one by one, straight in its queue's pinned memory.
pub(crate) struct Unwritten<T> {
    pub address: DevicePtr,
    place: InPinned<T>,
}

impl Queue {
    pub(crate) fn new(gpu: &Arc<Gpu>) -> Self {
        Self::on(gpu, gpu.wave_stream())
    }

    /// For work on finished results, which must not wait behind a wave that waits for its uploads.
    pub(crate) fn apart(gpu: &Arc<Gpu>) -> Self {
        Self::on(gpu, gpu.download_stream())
    }

    fn on(gpu: &Arc<Gpu>, stream: Stream) -> Self {
        Self {
            gpu: gpu.clone(),
            stream,
            tables: Vec::new(),
            commands: Vec::new(),
            answers: Vec::new(),
            finished: None,
            launches: 0,
            stage: Stage::Decode,
            arena: Default::default(),
            scratch: Vec::new(),
            uploads: Vec::new(),
            borrowed: Vec::new(),
            pinned: Vec::new(),
            pinned_used: 0,
        }
    }

    /// Uninitialised device memory, aligned to 16 bytes and with 16 spare bytes after its end.
    pub fn scratch(&mut self, bytes: usize) -> Result<DevicePtr> {
        let taken = bytes.saturating_add(SLACK + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
        if self.gpu.isolate_buffers || taken > LARGEST_ARENA / 4 {
            return self.allocate(bytes);
        }
        if taken > self.arena.1 {
            let grown = SMALLEST_ARENA << self.scratch.len().min(8);
            let size = grown.clamp(taken.next_power_of_two(), LARGEST_ARENA);
            self.arena = (self.allocate(size - SLACK)?, size);
        }
        let (address, left) = self.arena;
        self.arena = (address.offset(taken), left - taken);
        Ok(address)
    }

    fn allocate(&mut self, bytes: usize) -> Result<DevicePtr> {
        let buffer = self.gpu.allocate(bytes, self.stream)?;
        Ok(self.scratch.push_mut(buffer).address())
    }

    /// A copy of `items` in scratch memory.
    pub fn table<T: Pod>(&mut self, items: &[T]) -> Result<DevicePtr> {
        let table = self.unwritten_table(items.len())?;
        self.set(&table, 0, items);
        Ok(table.address)
    }

    pub(crate) fn zeroed_table<T: Pod>(&mut self, count: usize) -> Result<DevicePtr> {
        let bytes = count * size_of::<T>();
        let address = self.scratch(bytes)?;
        self.tables.push(Transfer::new(address, DevicePtr::default(), bytes));
        Ok(address)
    }

    /// Each item must be set before the next submission.
    pub(crate) fn unwritten_table<T: Pod>(&mut self, count: usize) -> Result<Unwritten<T>> {
        let bytes = count * size_of::<T>();
        let (address, (block, offset)) = (self.scratch(bytes)?, self.reserve_pinned(bytes)?);
        self.tables.push(Transfer::new(
            address,
            self.pinned[block].address().offset(offset),
            bytes,
        ));
        Ok(Unwritten { address, place: InPinned { block, offset, count, item: PhantomData } })
    }

    pub(crate) fn set<T: Pod>(
        &mut self,
        Unwritten { place, .. }: &Unwritten<T>,
        first: usize,
        items: &[T],
    ) {
        let bytes = &mut self.pinned[place.block][place.offset..][..place.count * size_of::<T>()];
        bytes[first * size_of::<T>()..][..size_of_val(items)]
            .copy_from_slice(bytemuck::cast_slice(items));
    }

    /// Copies a table to the host after the launches of the next submission.
    ///
    /// # Safety
    ///
    /// `source` is this queue's scratch memory, of `count` items.
    pub(crate) unsafe fn read_back<T: Pod>(
        &mut self,
        source: DevicePtr,
        count: usize,
    ) -> Result<ReadBack<T>> {
        let bytes = count * size_of::<T>();
        let (block, offset) = self.reserve_pinned(bytes)?;
        self.answers.push(Transfer::new(
            self.pinned[block].address().offset(offset),
            source,
            bytes,
        ));
        Ok(ReadBack(InPinned { block, offset, count, item: PhantomData }))
    }

    /// Waits for what was submitted, and returns a table that it read back.
    pub(crate) fn answer<T: Pod>(&self, ReadBack(table): &ReadBack<T>) -> Result<Vec<T>> {
        self.wait()?;
        let bytes = &self.pinned[table.block][table.offset..][..table.count * size_of::<T>()];
        Ok(bytemuck::cast_slice(bytes).to_vec())
    }

    fn reserve_pinned(&mut self, bytes: usize) -> Result<(usize, usize)> {
        let bytes = bytes.next_multiple_of(ALIGNMENT);
        if self.pinned.last().is_none_or(|block| self.pinned_used + bytes > block.len()) {
            self.pinned.push(self.gpu.tables.take(bytes)?);
            self.pinned_used = 0;
        }
        self.pinned_used += bytes;
        Ok((self.pinned.len() - 1, self.pinned_used - bytes))
    }

    /// Adds a launch of `blocks` blocks, unless that is zero.
    ///
    /// # Safety
    ///
    /// `args` has the layout of the kernel's parameter, and the kernel touches only this queue's
    /// memory and what the pipeline gave to the decoder.
    pub unsafe fn launch<A: Pod>(
        &mut self,
        kernel: &'static Kernel,
        blocks: usize,
        args: A,
    ) -> Result<()> {
        let blocks = i32::try_from(blocks).map_err(|_| {
            Error::Device(format!("{blocks} blocks are too many for {}", kernel.name))
        })?;
        if blocks > 0 {
            let args = bytemuck::bytes_of(&args).to_vec();
            self.commands.push(Command::Launch {
                kernel,
                blocks: blocks as u32,
                args,
                stage: self.stage,
            });
            self.launches += 1;
        }
        Ok(())
    }

    /// Adds a launch with at least `warps` warps.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    pub unsafe fn launch_warps<A: Pod>(
        &mut self,
        kernel: &'static Kernel,
        warps: usize,
        args: A,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.launch(kernel, warps.div_ceil(kernel.threads as usize / 32), args) }
    }

    /// Copies all of `from` to the start of `to`.
    pub(crate) fn copy(&mut self, to: &DeviceBuffer, from: &DeviceBuffer) {
        let (to, bytes) = (to.slice(0, from.len()), from.len());
        self.commands.push(Command::Copy { to: to.address(), from: from.address(), bytes });
        self.borrowed.extend([to, from.clone()]);
    }

    pub(crate) fn zero(&mut self, buffer: &DeviceBuffer) {
        self.commands.push(Command::Zero { at: buffer.address(), bytes: buffer.len() });
        self.borrow(buffer);
    }

    /// Makes the commands that follow wait for `event`.
    pub(crate) fn after(&mut self, event: &Event) {
        self.commands.push(Command::Wait(event.clone()));
    }

    /// Makes the commands that follow wait for the results allocated so far.
    pub(crate) fn after_allocations(&mut self) -> Result<()> {
        self.after(&self.gpu.after_allocations()?);
        Ok(())
    }

    /// Keeps an upload alive, and makes the commands that follow wait for it.
    pub(crate) fn after_upload(&mut self, upload: Arc<Upload>) {
        upload.arrived().inspect(|event| self.after(event));
        self.uploads.push(upload);
    }

    /// Keeps a buffer alive for this queue's work.
    pub(crate) fn borrow(&mut self, buffer: &DeviceBuffer) {
        self.borrowed.push(buffer.clone());
    }

    /// The scratch memory and uploads so far, for a later queue to borrow.
    pub(crate) fn own_memory(&self) -> Vec<DeviceBuffer> {
        self.scratch
            .iter()
            .chain(self.uploads.iter().map(|upload| upload.buffer()))
            .cloned()
            .collect()
    }

    pub(crate) fn launches(&self) -> usize {
        self.launches
    }

    /// Starts all that was added since the last submission, and returns the event of its end.
    pub(crate) fn submit(&mut self) -> Result<Event> {
        let (driver, stream) = (&self.gpu.driver, self.stream);
        let transfer = |transfers: &[Transfer]| {
            transfers.chunks(MAX_TRANSFERS).try_for_each(|list| {
                let (blocks, args) = Transfers::new(list);
                // SAFETY: both sides are this queue's memory, with room to round up to 16 bytes.
                unsafe { driver.launch(&TRANSFER, blocks, bytemuck::bytes_of(&args), stream) }
            })
        };
        let run = |command: &Command| match *command {
            Command::Wait(ref event) => event.hold_back(stream),
            // SAFETY: the queue has borrowed both buffers, and waits before it lets go.
            Command::Copy { to, from, bytes } => unsafe { driver.copy(to, from, bytes, stream) },
            // SAFETY: as for a copy.
            Command::Zero { at, bytes } => unsafe { driver.fill(at, 0, bytes, stream) },
            Command::Launch { kernel, blocks, ref args, stage } => {
                // SAFETY: whoever added the launch vouched for it, and the queue waits before it is gone.
                let launch = || unsafe { driver.launch(kernel, blocks, args, stream) };
                self.gpu.timed(stage, kernel.name, stream, launch)
            }
        };
        let (tables, commands, answers) = (
            std::mem::take(&mut self.tables),
            std::mem::take(&mut self.commands),
            std::mem::take(&mut self.answers),
        );
        let enqueue = || {
            transfer(&tables)?;
            commands.iter().try_for_each(run)?;
            transfer(&answers)
        };
        let finished = self
            .gpu
            .timed_on_host(Stage::Schedule, "submit", || self.gpu.fenced(stream, enqueue))?;
        Ok(self.finished.insert(finished).clone())
    }

    /// The end of the last submission.
    pub(crate) fn finished(&self) -> Option<&Event> {
        self.finished.as_ref()
    }

    pub(crate) fn is_idle(&self) -> Result<bool> {
        self.finished().map_or(Ok(true), Event::has_happened)
    }

    pub(crate) fn wait(&self) -> Result<()> {
        self.finished().map_or(Ok(()), Event::wait)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.finished.iter().for_each(Event::wait_quietly);
        self.gpu.tables.give_back(self.pinned.drain(..));
    }
}

impl Transfer {
    fn new(target: DevicePtr, source: DevicePtr, bytes: usize) -> Self {
        Self { target, source, blocks_of_16: bytes.div_ceil(ALIGNMENT) as u64 }
    }
}

impl Transfers {
    /// Enough blocks that a thread seldom crosses the link twice.
    fn new(list: &[Transfer]) -> (u32, Self) {
        let longest = list.iter().map(|transfer| transfer.blocks_of_16).max().unwrap_or(0);
        let blocks_each = longest.div_ceil(TRANSFER.threads.into()).clamp(1, 32);
        let mut args = Self { count: list.len() as u64, ..Self::zeroed() };
        args.list[..list.len()].copy_from_slice(list);
        ((blocks_each * args.count) as u32, args)
    }
}
