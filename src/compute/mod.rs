//! What is done to decoded arrays on the device before they are handed out.

pub(crate) mod distinct;
mod extents;
pub(crate) mod matching;
pub(crate) mod split;
pub(crate) mod take;

use crate::{Error, Reason};

/// Why kernels did not finish an array.
pub(crate) enum Unfinished {
    Failed(Error),
    /// The CPU may still succeed.
    Unserved(Reason),
}

impl From<Error> for Unfinished {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// The warps of a kernel that takes `rows` rows by strips; see kernels/include/extent.cuh.
fn strips(rows: usize) -> usize {
    rows.div_ceil(1024)
}
