//! `PLAIN`.

use bytemuck::{Pod, Zeroable};

use crate::device::{Queue, kernels};
use crate::registry::{ByteTasks, Encoding, Layout, Pages, Shape, TASK_THREADS};
use crate::{Reason, Result};

kernels!("plain";
    INDEX = plain_index(256),
    DECODE = plain_decode(TASK_THREADS),
    MEASURE_BYTES = plain_measure_bytes(TASK_THREADS),
    WRITE_BYTES = plain_write_bytes(32),
);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PlainPages {
    pages: Pages,
    are_expanded: u64,
}

/// Converts values of one width and places them among the nulls.
///
/// # Safety
///
/// As for [`Encoding::decode`]. Pages of byte arrays are indexed, unless they are expanded.
pub(super) unsafe fn place(queue: &mut Queue, pages: Pages, are_expanded: bool) -> Result<()> {
    let args = PlainPages { pages, are_expanded: are_expanded.into() };
    // SAFETY: passed on to the caller.
    unsafe { queue.launch_warps(&DECODE, pages.tasks(), args) }
}

/// A dictionary page of byte arrays with offsets is only indexed: its entries are read in place.
pub(super) struct Plain;

// SAFETY: the kernels check each page's size, and each length in it, before they read a value.
unsafe impl Encoding for Plain {
    fn serves(&self, _layout: &Layout) -> Result<(), Reason> {
        Ok(())
    }

    fn index_bytes(&self, layout: &Layout, values: usize, size: usize) -> usize {
        match layout.shape() {
            Shape::Fixed => 0,
            Shape::BytesToFixed | Shape::Bytes => {
                (values.min(size / size_of::<u32>()) + 1) * size_of::<u32>()
            }
        }
    }

    unsafe fn decode(&self, queue: &mut Queue, shape: Shape, pages: Pages) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe {
            if shape != Shape::Fixed {
                queue.launch(&INDEX, pages.count(), pages)?;
            }
            match shape {
                Shape::Bytes => queue.launch_warps(&MEASURE_BYTES, pages.tasks(), pages),
                Shape::Fixed | Shape::BytesToFixed => place(queue, pages, false),
            }
        }
    }

    unsafe fn write_bytes(&self, queue: &mut Queue, tasks: ByteTasks) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { queue.launch_warps(&WRITE_BYTES, tasks.tasks(), tasks) }
    }
}
