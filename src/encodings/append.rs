//! Copies of parts of Arrow buffers, which validate what they copy. Mirrors kernels/append.cu.

use bytemuck::{Pod, Zeroable};

use crate::Result;
use crate::device::{DevicePtr, Queue, kernels};
use crate::registry::{TASK_THREADS, first_tasks};

kernels!("append"; COPY = append_copies(TASK_THREADS));

const TASK_ITEMS: u64 = 1024;

pub(crate) mod kind {
    pub const BYTES: u32 = 0;
    /// Without a source, writes ones. Counts zeros as nulls, if there is a tally.
    pub const BITS: u32 = 1;
    /// `count` rows, whose offsets must rise within `low..=high`. For text, `data` is their bytes.
    pub const OFFSETS: u32 = 2;
    /// `data` is a table of `high` addresses and sizes, and `shift` is added to buffer indices.
    pub const VIEWS: u32 = 3;
    /// They must rise and reach `high`, where they are cut. Without a target, only validates.
    pub const RUN_ENDS: u32 = 4;
}

/// `count` items from number `from` of the source go to number `at` of the target, plus `shift`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Append {
    pub target: DevicePtr,
    pub source: DevicePtr,
    pub data: DevicePtr,
    pub tally: DevicePtr,
    pub from: u64,
    pub at: u64,
    pub count: u64,
    pub shift: i64,
    pub low: i64,
    pub high: i64,
    pub kind: u32,
    pub width: u16,
    pub is_text: u16,
}

impl Append {
    fn tasks(&self) -> u64 {
        // A misaligned range reaches into one more block or word.
        let items = match self.kind {
            _ if self.count == 0 => (self.kind == kind::OFFSETS).into(),
            kind::BYTES => self.count / 16 + 2,
            kind::BITS => self.count / 32 + 2,
            _ => self.count,
        };
        items.div_ceil(TASK_ITEMS)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Copies {
    copies: DevicePtr,
    first_tasks: DevicePtr,
    count: u32,
    tasks: u32,
}

/// # Safety
///
/// Each range lies within its buffers, which live as long as the queue.
pub(crate) unsafe fn append(queue: &mut Queue, copies: &[Append]) -> Result<()> {
    let (first_tasks, count, tasks) = first_tasks(queue, copies.iter().map(Append::tasks))?;
    let args = Copies { copies: queue.table(copies)?, first_tasks, count, tasks };
    // SAFETY: passed on to the caller.
    unsafe { queue.launch_warps(&COPY, tasks as usize, args) }
}
