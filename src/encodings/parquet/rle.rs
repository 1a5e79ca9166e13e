//! `RLE` booleans.

use super::run_index_bytes;
use crate::device::{Queue, kernels};
use crate::registry::{Conversion, Encoding, Layout, Pages, Shape, TASK_THREADS, ids};
use crate::{Reason, Result};

kernels!("rle";
    INDEX = rle_index(TASK_THREADS),
    DECODE = rle_decode(TASK_THREADS),
);

pub(super) struct Rle;

// SAFETY: the runs are checked before they are read.
unsafe impl Encoding for Rle {
    fn serves(&self, layout: &Layout) -> Result<(), Reason> {
        match layout.conversion {
            Conversion::Boolean => Ok(()),
            _ => Err(Reason::Encoding(ids::RLE.to_owned())),
        }
    }

    fn index_bytes(&self, _layout: &Layout, values: usize, _size: usize) -> usize {
        run_index_bytes(values)
    }

    unsafe fn decode(&self, queue: &mut Queue, _shape: Shape, pages: Pages) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe {
            queue.launch_warps(&INDEX, pages.count(), pages)?;
            queue.launch_warps(&DECODE, pages.tasks(), pages)
        }
    }
}
