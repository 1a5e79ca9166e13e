//! The levels of nested columns. kernels/nesting.cu explains the steps and the fields.

use bytemuck::{Pod, Zeroable};

use super::run_index_bytes;
use crate::Result;
use crate::device::{DevicePtr, Queue, kernels};
use crate::registry::{TASK_THREADS, first_tasks};

kernels!("nesting";
    INDEX = nesting_index(TASK_THREADS),
    COUNT = nesting_count(TASK_THREADS),
    SCAN = nesting_scan(TASK_THREADS),
    PLACE = nesting_place(TASK_THREADS),
    WRITE = nesting_write(TASK_THREADS),
);

const SPAN_ENTRIES: usize = 1024;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Node {
    pub validity: DevicePtr,
    pub offsets: DevicePtr,
    pub defined: u32,
    pub offset_width: u32,
}

/// What kernels are told of a leaf, but for its pages.
pub(crate) struct LeafOutput {
    pub nodes: Vec<Node>,
    /// [`Totals`], zero at first.
    pub totals: DevicePtr,
    pub most_rows: usize,
    /// The highest repetition and definition levels.
    pub highest: [u32; 2],
}

/// What kernels add up over all of a leaf's pages.
pub(crate) struct Totals<'a> {
    /// At each depth.
    pub slots: &'a [u64],
    /// Of each node.
    pub nulls: &'a [u64],
}

impl<'a> Totals<'a> {
    pub fn words(depths: usize, nodes: usize) -> usize {
        1 + depths + nodes
    }

    pub fn new(words: &'a [u64], depths: usize) -> Self {
        let (slots, nulls) = words[1..].split_at(depths);
        Self { slots, nulls }
    }
}

/// A data page with at least one entry.
pub(crate) struct Levels {
    /// Its `Page` on the device.
    pub page: DevicePtr,
    /// Repetition and definition levels with their sizes, if they are apart from the page's body.
    pub apart: Option<[(DevicePtr, usize); 2]>,
    pub entries: usize,
    /// Whether no row can have begun before it.
    pub starts_row: bool,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Leaf {
    nodes: DevicePtr,
    totals: DevicePtr,
    most_rows: u64,
    node_count: u32,
    depths: u32,
    highest: [u32; 2],
    first_page: u32,
    page_count: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct NestedPage {
    page: DevicePtr,
    leaf: DevicePtr,
    levels: [DevicePtr; 2],
    checkpoints: [DevicePtr; 2],
    counts: DevicePtr,
    starts: DevicePtr,
    sizes: [u32; 2],
    entries: u32,
    starts_row: u32,
    found_by_kernels: [u32; 2],
}

const _: () =
    assert!(size_of::<Node>() == 24 && size_of::<Leaf>() == 48 && size_of::<NestedPage>() == 88);

/// A wave's pages of nested columns.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct NestedPages {
    pages: DevicePtr,
    leaves: DevicePtr,
    first_tasks: DevicePtr,
    count: u32,
    tasks: u32,
    leaf_count: u64,
}

impl NestedPages {
    /// Each leaf comes once, with its pages in order.
    pub fn new(queue: &mut Queue, all: &[(LeafOutput, Vec<Levels>)]) -> Result<Self> {
        let table = queue.unwritten_table(all.len())?;
        let address = table.address;
        let (mut leaves, mut pages) = (Vec::new(), Vec::new());
        for (output, levels) in all {
            let (leaf, depths) =
                (address.offset(leaves.len() * size_of::<Leaf>()), output.highest[0] as usize + 1);
            leaves.push(Leaf {
                nodes: queue.table(&output.nodes)?,
                totals: output.totals,
                most_rows: output.most_rows as u64,
                node_count: output.nodes.len() as u32,
                depths: depths as u32,
                highest: output.highest,
                first_page: pages.len() as u32,
                page_count: levels.len() as u32,
            });
            for &Levels { page, apart, entries, starts_row } in levels {
                let (apart, spans) = (apart.unwrap_or_default(), entries.div_ceil(SPAN_ENTRIES));
                let index_bytes = run_index_bytes(entries);
                pages.push(NestedPage {
                    page,
                    leaf,
                    levels: apart.map(|(address, _)| address),
                    checkpoints: [queue.scratch(index_bytes)?, queue.scratch(index_bytes)?],
                    counts: queue.scratch((depths + 1) * (spans + 1) * size_of::<u32>())?,
                    starts: queue.scratch(depths * size_of::<u64>())?,
                    sizes: apart.map(|(_, size)| size as u32),
                    entries: entries as u32,
                    starts_row: starts_row.into(),
                    found_by_kernels: [0; 2],
                });
            }
        }
        queue.set(&table, 0, &leaves);
        let spans = pages.iter().map(|page| u64::from(page.entries).div_ceil(SPAN_ENTRIES as u64));
        let (first_tasks, count, tasks) = first_tasks(queue, spans)?;
        Ok(Self {
            pages: queue.table(&pages)?,
            leaves: address,
            first_tasks,
            count,
            tasks,
            leaf_count: leaves.len() as u64,
        })
    }

    /// Checks the levels, and counts each page's slots and values.
    ///
    /// # Safety
    ///
    /// The pages are well described, and decompressed by then.
    pub unsafe fn count(self, queue: &mut Queue) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe {
            queue.launch_warps(&INDEX, self.count as usize, self)?;
            queue.launch_warps(&COUNT, self.tasks as usize, self)?;
            queue.launch_warps(&SCAN, self.count as usize, self)
        }
    }

    /// Gives each page its place in the output.
    ///
    /// # Safety
    ///
    /// The pages are counted, and those of earlier waves are placed. Buffers at depth zero have room
    /// for `most_rows` slots, and the others for a slot per entry.
    pub unsafe fn place(self, queue: &mut Queue) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { queue.launch_warps(&PLACE, self.leaf_count as usize, self) }
    }

    /// Writes offsets and nulls.
    ///
    /// # Safety
    ///
    /// The pages are placed.
    pub unsafe fn write(self, queue: &mut Queue) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { queue.launch_warps(&WRITE, self.tasks as usize, self) }
    }
}
