//! `DELTA_BYTE_ARRAY` and `DELTA_LENGTH_BYTE_ARRAY`.

use bytemuck::{Pod, Zeroable};
use parquet::basic::Type;

use super::expanding::expanded_bytes;
use super::plain;
use crate::device::{Queue, kernels};
use crate::registry::{ByteTasks, Encoding, Layout, Pages, Shape, TASK_THREADS, ids};
use crate::{Reason, Result};

kernels!("delta_bytes";
    INDEX = delta_bytes_index(256),
    MEASURE = delta_bytes_measure(TASK_THREADS),
    WRITE = delta_bytes_write(32),
    RESTORE = delta_bytes_restore(TASK_THREADS),
);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct DeltaPages {
    pages: Pages,
    has_prefixes: u64,
}

pub(super) struct DeltaBytes {
    pub has_prefixes: bool,
}

// SAFETY: the first kernel checks all lengths against the page, and each prefix against its source.
unsafe impl Encoding for DeltaBytes {
    fn serves(&self, layout: &Layout) -> Result<(), Reason> {
        match (layout.physical, self.has_prefixes) {
            (Type::BYTE_ARRAY, _) | (Type::FIXED_LEN_BYTE_ARRAY, true) => Ok(()),
            (_, true) => Err(Reason::Encoding(ids::DELTA_BYTE_ARRAY.to_owned())),
            (_, false) => Err(Reason::Encoding(ids::DELTA_LENGTH_BYTE_ARRAY.to_owned())),
        }
    }

    fn index_bytes(&self, layout: &Layout, values: usize, _size: usize) -> usize {
        let expanded = if layout.shape() == Shape::Bytes { 0 } else { values };
        expanded_bytes(layout, expanded) + (3 * values + 1) * size_of::<u32>()
    }

    unsafe fn decode(&self, queue: &mut Queue, shape: Shape, pages: Pages) -> Result<()> {
        let args = DeltaPages { pages, has_prefixes: self.has_prefixes.into() };
        // SAFETY: passed on to the caller.
        unsafe {
            queue.launch(&INDEX, pages.count(), args)?;
            match shape {
                Shape::Bytes => queue.launch_warps(&MEASURE, pages.tasks(), pages),
                Shape::Fixed | Shape::BytesToFixed => plain::place(queue, pages, true),
            }
        }
    }

    unsafe fn write_bytes(&self, queue: &mut Queue, tasks: ByteTasks) -> Result<()> {
        let restoring = if self.has_prefixes { tasks.tasks() } else { 0 };
        // SAFETY: passed on to the caller.
        unsafe {
            queue.launch_warps(&WRITE, tasks.tasks(), tasks)?;
            queue.launch_warps(&RESTORE, restoring, tasks)
        }
    }
}
