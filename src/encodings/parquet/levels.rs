//! The definition levels of flat columns.

use crate::Result;
use crate::device::{Queue, kernels};
use crate::registry::{Pages, TASK_THREADS};

kernels!("levels"; DECODE = levels_decode(TASK_THREADS));

/// Writes the validity of the nullable pages, and finds their values.
///
/// # Safety
///
/// The pages are well described, and decompressed by then.
pub(crate) unsafe fn decode(queue: &mut Queue, pages: Pages) -> Result<()> {
    // SAFETY: passed on to the caller.
    unsafe { queue.launch_warps(&DECODE, pages.count(), pages) }
}
