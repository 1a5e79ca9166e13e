//! Reads, uploads, decompresses and decodes, all overlapped.
//!
//! A *pass* turns some row groups or record batches into one array per column. It cuts their bytes
//! into *pieces*, which the backend's threads load and upload. The calling thread gathers loaded
//! pieces into *waves*, and launches the kernels for a whole wave together while later pieces are
//! still on their way.

mod budget;
mod context;
pub(crate) mod ipc;
pub(crate) mod job;
pub(crate) mod parquet;
mod pass;
mod ranges;
mod schedule;

use arrow_array::ArrayRef;
use arrow_schema::SchemaRef;
use itertools::Itertools;

pub(crate) use budget::wave_share;
pub use context::Routing;
pub(crate) use context::{Context, Destination, Settings};
pub(crate) use pass::WAVE_BYTES;

use crate::describe::types::plain_type;
use crate::error::without_panic;
use crate::{DeviceBatch, Limits, Plan, Report, Result};
use pass::{Load, Work};
use schedule::{Pipeline, Waiting};

/// What the caller asked of a file of one format.
pub(crate) trait Format: Clone {
    fn stored_schema(&self) -> &SchemaRef;
    /// Reads only these top-level columns, in this order.
    fn choose_columns(&mut self, columns: Vec<usize>);

    fn plan(self, settings: Settings, destination: Destination) -> Result<Box<dyn Planned>>;
}

/// A read whose routes are chosen.
pub(crate) trait Planned {
    fn schema(&self) -> SchemaRef;
    fn summary(&self) -> Plan;
    fn start(self: Box<Self>, size: PassSize) -> Box<dyn Passes>;
}

/// Yields each pass's batches in order. A filter may leave a pass with none.
pub(crate) trait Passes: Iterator<Item = Result<Vec<DeviceBatch>>> + Send {
    fn report(&self) -> &Report;
    /// Ends the read.
    fn stop(&mut self);
}

/// The most that a pass takes, unless its rows cannot be cut. A row group is cut only for its bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PassSize {
    pub rows: usize,
    pub bytes: usize,
}

impl PassSize {
    pub const WHOLE: Self = Self { rows: usize::MAX, bytes: usize::MAX };
}

/// Sizes from a file can be anything.
pub(crate) fn total(sizes: impl Iterator<Item = usize>) -> usize {
    sizes.fold(0, usize::saturating_add)
}

/// One array, unless its offsets, run ends or dictionary keys would overflow, or there is no room for
/// a copy.
fn concatenated(arrays: Vec<ArrayRef>) -> Vec<ArrayRef> {
    let sizes = arrays.iter().map(|array| array.to_data().get_slice_memory_size().unwrap_or(0));
    // Arrays may share a dictionary, which is then not copied.
    if let [first, _, ..] = &arrays[..]
        && plain_type(first.data_type()) == *first.data_type()
        && Limits::check_all_available(total(sizes)).is_err()
    {
        return arrays;
    }
    let whole = without_panic(|| {
        arrow_select::concat::concat(&arrays.iter().map(AsRef::as_ref).collect_vec())
    });
    whole.map_or(arrays, |whole| vec![whole])
}
