//! `PLAIN`.

use crate::device::{Queue, kernels};
use crate::registry::{ByteTasks, Encoding, Layout, Pages, Shape, TASK_THREADS};
use crate::{Reason, Result};

kernels!("plain";
    INDEX = plain_index(256),
    DECODE = plain_decode(TASK_THREADS),
    MEASURE_BYTES = plain_measure_bytes(TASK_THREADS),
    WRITE_BYTES = plain_write_bytes(32),
);

/// A dictionary page of byte arrays is only indexed: the dictionary kernels read it in place.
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
                (values.min(layout.most_plain_values(size)) + 1) * size_of::<u32>()
            }
        }
    }

    unsafe fn decode(&self, queue: &mut Queue, shape: Shape, pages: Pages) -> Result<()> {
        let kernel = if shape == Shape::Bytes { &MEASURE_BYTES } else { &DECODE };
        // SAFETY: passed on to the caller.
        unsafe {
            if shape != Shape::Fixed {
                queue.launch(&INDEX, pages.count(), pages)?;
            }
            queue.launch_warps(kernel, pages.tasks(), pages)
        }
    }

    unsafe fn write_bytes(&self, queue: &mut Queue, tasks: ByteTasks) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { queue.launch_warps(&WRITE_BYTES, tasks.tasks(), tasks) }
    }
}
