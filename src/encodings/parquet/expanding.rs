//! Encodings whose one kernel expands a page to `PLAIN`. See kernels/include/expansion.cuh.

use parquet::basic::Type;

use super::plain;
use crate::device::{Kernel, Queue};
use crate::registry::{Encoding, Layout, Pages, Shape};
use crate::{Reason, Result};

pub(super) struct Expanding {
    pub id: &'static str,
    pub types: &'static [Type],
    pub kernel: &'static Kernel,
    /// A block per page, and not a warp per tile.
    pub takes_whole_pages: bool,
}

pub(super) fn expanded_bytes(layout: &Layout, values: usize) -> usize {
    let width = if layout.stored_width == 0 { layout.width } else { layout.stored_width };
    (values * width).next_multiple_of(size_of::<u32>())
}

// SAFETY: each kernel checks a page before it reads it, and expands all its values or fails it.
unsafe impl Encoding for Expanding {
    fn serves(&self, layout: &Layout) -> Result<(), Reason> {
        match self.types.contains(&layout.physical) {
            true => Ok(()),
            false => Err(Reason::Encoding(self.id.to_owned())),
        }
    }

    fn index_bytes(&self, layout: &Layout, values: usize, _size: usize) -> usize {
        expanded_bytes(layout, values)
    }

    unsafe fn decode(&self, queue: &mut Queue, _shape: Shape, pages: Pages) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe {
            match self.takes_whole_pages {
                true => queue.launch(self.kernel, pages.count(), pages)?,
                false => queue.launch_warps(self.kernel, pages.tasks(), pages)?,
            }
            plain::place(queue, pages, true)
        }
    }
}
