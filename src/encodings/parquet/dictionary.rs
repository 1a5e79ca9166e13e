//! `RLE_DICTIONARY` and `PLAIN_DICTIONARY`.

use super::run_index_bytes;
use crate::device::{Queue, kernels};
use crate::registry::{ByteTasks, Encoding, Layout, Pages, Shape, TASK_THREADS};
use crate::{Reason, Result};

kernels!("dictionary";
    INDEX = dictionary_index(TASK_THREADS),
    DECODE = dictionary_decode(TASK_THREADS),
    MEASURE_BYTES = dictionary_measure_bytes(TASK_THREADS),
    WRITE_BYTES = dictionary_write_bytes(32),
);

pub(super) struct Dictionary;

// SAFETY: the runs are checked before they are read, and each code before it is followed.
unsafe impl Encoding for Dictionary {
    fn serves(&self, _layout: &Layout) -> Result<(), Reason> {
        Ok(())
    }

    fn uses_dictionary(&self) -> bool {
        true
    }

    fn index_bytes(&self, _layout: &Layout, values: usize, _size: usize) -> usize {
        run_index_bytes(values)
    }

    unsafe fn decode(&self, queue: &mut Queue, shape: Shape, pages: Pages) -> Result<()> {
        let kernel = if shape == Shape::Bytes { &MEASURE_BYTES } else { &DECODE };
        // SAFETY: passed on to the caller.
        unsafe {
            queue.launch_warps(&INDEX, pages.count(), pages)?;
            queue.launch_warps(kernel, pages.tasks(), pages)
        }
    }

    unsafe fn write_bytes(&self, queue: &mut Queue, tasks: ByteTasks) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { queue.launch_warps(&WRITE_BYTES, tasks.tasks(), tasks) }
    }
}
