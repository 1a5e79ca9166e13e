//! The steps of writing byte arrays that are the same for every encoding.

use crate::Result;
use crate::device::{Queue, kernels};
use crate::registry::{ByteTasks, Pages, TASK_THREADS};

kernels!("bytes";
    SCAN = bytes_scan(TASK_THREADS),
    CHECK_UTF8 = bytes_check_utf8(TASK_THREADS),
);

/// Adds up the tiles of each page of byte arrays.
///
/// # Safety
///
/// The pages are well described, and measured by then.
pub(crate) unsafe fn scan(queue: &mut Queue, pages: Pages) -> Result<()> {
    // SAFETY: passed on to the caller.
    unsafe { queue.launch_warps(&SCAN, pages.count(), pages) }
}

/// # Safety
///
/// There is one task per window of each page's bytes, which are written by then.
pub(crate) unsafe fn check_utf8(queue: &mut Queue, windows: ByteTasks) -> Result<()> {
    // SAFETY: passed on to the caller.
    unsafe { queue.launch_warps(&CHECK_UTF8, windows.tasks(), windows) }
}
