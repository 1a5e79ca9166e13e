//! The tables by which kernels see pages. kernels/include/page.cuh and bytes.cuh explain the fields.

use bytemuck::{Pod, Zeroable};

use crate::device::{DevicePtr, Queue};
use crate::{Error, Result};

pub(crate) const TILE_ROWS: usize = 512;
pub(crate) const TASK_THREADS: u32 = 128;
pub(crate) const WINDOW_BYTES: u64 = 1 << 15;
pub(crate) const VIEW_BUFFER_BYTES: usize = 1 << 30;

pub(crate) fn tile_count(first_row: usize, rows: usize) -> usize {
    if rows == 0 { 0 } else { (first_row % TILE_ROWS + rows).div_ceil(TILE_ROWS) }
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Page {
    pub values: DevicePtr,
    pub levels: DevicePtr,
    pub output: DevicePtr,
    pub validity: DevicePtr,
    pub dictionary: DevicePtr,
    pub outcome: DevicePtr,
    pub level_index: DevicePtr,
    pub index: DevicePtr,
    pub tile_values: DevicePtr,
    pub tile_bytes: DevicePtr,
    pub first_row: u64,
    pub rows: u32,
    pub count: u32,
    pub size: u32,
    pub levels_size: u32,
    pub stored_width: u32,
    pub width: u32,
    pub conversion: u32,
    pub tiles: u32,
    pub first_code: u32,
    pub unused: u32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Outcome {
    pub fault: u32,
    pub values: u32,
    pub bytes: u64,
    pub out_of_range: u32,
    pub non_ascii: u32,
    pub rows: u32,
    pub unused: u32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Sink {
    pub data: DevicePtr,
    pub start: u64,
}

const _: () = assert!(size_of::<Page>() == 128 && size_of::<Outcome>() == 32);

/// The table by which a warp finds the item that its task belongs to, with the numbers of items and
/// of tasks.
pub(crate) fn first_tasks(
    queue: &mut Queue,
    tasks: impl Iterator<Item = u64>,
) -> Result<(DevicePtr, u32, u32)> {
    let mut total = 0;
    let firsts: Vec<u32> = tasks
        .map(|count| {
            total += count;
            (total - count) as u32
        })
        .collect();
    let too_many = |_| Error::Device(format!("{total} tasks are too many for a launch"));
    Ok((queue.table(&firsts)?, firsts.len() as u32, u32::try_from(total).map_err(too_many)?))
}

/// Pages that share a launch, each with a number of tasks. Pass it to a kernel as its `Pages`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Pages {
    pages: DevicePtr,
    first_tasks: DevicePtr,
    count: u32,
    tasks: u32,
}

impl Pages {
    /// For kernels that take a page at a time.
    pub(crate) fn without_tasks(pages: DevicePtr, count: usize) -> Self {
        Self { pages, first_tasks: DevicePtr::default(), count: count as u32, tasks: 0 }
    }

    pub(crate) fn new(
        queue: &mut Queue,
        pages: DevicePtr,
        tasks: impl Iterator<Item = u64>,
    ) -> Result<Self> {
        let (first_tasks, count, tasks) = first_tasks(queue, tasks)?;
        Ok(Self { pages, first_tasks, count, tasks })
    }

    /// The number of pages.
    pub fn count(&self) -> usize {
        self.count as usize
    }

    /// The number of tasks in all pages. Each takes one warp.
    pub fn tasks(&self) -> usize {
        self.tasks as usize
    }
}

/// Measured pages of byte arrays, with their destinations. Pass it to a kernel as its `ByteTasks`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ByteTasks {
    pub(crate) pages: Pages,
    pub(crate) sinks: DevicePtr,
}

impl ByteTasks {
    /// The number of tasks in all pages. Each takes one warp.
    pub fn tasks(&self) -> usize {
        self.pages.tasks()
    }
}
