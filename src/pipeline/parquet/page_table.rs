//! Describes a wave's pages to the kernels, and gives each its scratch memory.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::Read;
use super::load::{Loaded, LoadedPage, PageId};
use super::output::Outputs;
use crate::Result;
use crate::device::{DevicePtr, Queue};
use crate::encodings::parquet::run_index_bytes;
use crate::registry::{Compressed, Decompression, Encoding, Outcome, Page, Shape, tile_count};

/// Pages with one encoding and shape, which share their launches.
pub(super) struct Group {
    pub encoding: Arc<dyn Encoding>,
    pub shape: Shape,
    pub slots: Range<usize>,
}

/// What the host remembers of a page.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub id: PageId,
    /// Its position in the table on the device.
    pub slot: usize,
    /// Zero for a dictionary page.
    pub rows: usize,
}

/// The latest dictionary page, and where its description is on the device.
#[derive(Clone, Copy)]
pub(super) struct DictionaryPage {
    id: PageId,
    address: DevicePtr,
}

pub(super) struct PageTable {
    /// In the file's order.
    pub entries: Vec<Entry>,
    /// In the order of launch: dictionaries come before the pages that use them.
    pub groups: Vec<Group>,
    /// By slot.
    pub pages: Vec<Page>,
    pub outcomes: DevicePtr,

    pub dictionary: Option<DictionaryPage>,
    /// Whether `dictionary` is still the one from an earlier wave.
    pub inherits_dictionary: bool,
    /// Whether some page refers to the one from an earlier wave.
    pub needs_earlier_wave: bool,
    address: DevicePtr,
}

impl PageTable {
    pub fn build<'a>(
        read: &Read,
        queue: &mut Queue,
        pieces: &'a [Loaded],
        compressed: &mut Decompression<'a>,
        outputs: &mut Outputs,
        dictionary: Option<DictionaryPage>,
    ) -> Result<Self> {
        let pages =
            pieces.iter().flat_map(|piece| piece.pages.iter().map(move |page| (piece, page)));
        let pages = pages.filter(|(_, page)| outputs.is_on_gpu(page.id.column)).collect_vec();
        let (groups, membership) = group(read, pages.iter().map(|(_, page)| *page));
        let mut next_slots = groups.iter().map(|group| group.slots.start).collect_vec();
        let mut table = Self {
            entries: Vec::with_capacity(pages.len()),
            groups,
            pages: vec![Page::default(); pages.len()],
            outcomes: queue.table(&vec![Outcome::default(); pages.len()])?,

            dictionary,
            inherits_dictionary: true,
            needs_earlier_wave: false,
            address: queue.scratch(pages.len() * size_of::<Page>())?,
        };
        for ((piece, page), group) in pages.into_iter().zip(membership) {
            let slot = next_slots[group];
            next_slots[group] += 1;
            let mut described = table.describe_input(read, queue, piece, page, slot, compressed)?;
            described.dictionary = table.link_dictionary(read, page, slot, group)?;
            describe_output(read, queue, page, outputs, &mut described)?;
            let index_bytes = table.groups[group].encoding.index_bytes(
                read.layout(page.id.column),
                page.rows,
                page.size,
            );
            if index_bytes > 0 {
                described.index = queue.scratch(index_bytes)?;
            }
            table.pages[slot] = described;
            let rows = if page.is_dictionary { 0 } else { page.rows };
            table.entries.push(Entry { id: page.id, slot, rows });
        }
        // SAFETY: the scratch memory was allocated above for this many pages.
        unsafe { queue.write_table(table.address, &table.pages)? };
        Ok(table)
    }

    pub fn address(&self, slot: usize) -> DevicePtr {
        self.address.offset(slot * size_of::<Page>())
    }

    fn describe_input<'a>(
        &self,
        read: &Read,
        queue: &mut Queue,
        piece: &Loaded,
        page: &'a LoadedPage,
        slot: usize,
        compressed: &mut Decompression<'a>,
    ) -> Result<Page> {
        let layout = read.layout(page.id.column);
        // An outcome starts with its fault, which is a codec's status word.
        let outcome = self.outcomes.offset(slot * size_of::<Outcome>());
        let mut values = piece.address(page.body);
        if let Some((codec, outline)) = &page.codec {
            let input = std::mem::replace(&mut values, queue.scratch(page.size)?);
            let buffer = Compressed {
                input,
                input_len: page.body.len,
                output: values,
                output_len: page.size,
                status: outcome,
                notes: &outline.notes,
            };
            compressed.push(codec, buffer);
        }
        Ok(Page {
            values,
            levels: page.levels.map(|levels| piece.address(levels)).unwrap_or_default(),
            outcome,
            first_row: page.first_row as u64,
            rows: page.rows as u32,
            count: if layout.nullable { page.most_values } else { page.rows } as u32,
            size: page.size as u32,
            levels_size: page.levels.unwrap_or_default().len as u32,
            stored_width: layout.stored_width as u32,
            width: layout.width as u32,
            conversion: layout.conversion as u32,
            ..Page::default()
        })
    }

    /// Notes a dictionary page, or returns the one that a data page needs.
    fn link_dictionary(
        &mut self,
        read: &Read,
        page: &LoadedPage,
        slot: usize,
        group: usize,
    ) -> Result<DevicePtr> {
        let chunk = |id: PageId| (id.column, id.row_group);
        // A row group may be read twice in a row, and its page numbers then start again.
        let own = self
            .dictionary
            .filter(|known| chunk(known.id) == chunk(page.id) && known.id.number < page.id.number);
        let corrupt = |problem| Err(page.id.place(read).corrupt(problem));
        match (page.is_dictionary, self.groups[group].encoding.uses_dictionary(), own) {
            (true, _, Some(_)) => return corrupt("the column chunk has a second dictionary page"),
            (true, _, None) => {
                self.dictionary = Some(DictionaryPage { id: page.id, address: self.address(slot) });
                self.inherits_dictionary = false;
            }
            (false, true, None) => {
                return corrupt("the page needs a dictionary, and its column chunk has none");
            }
            (false, true, Some(own)) => {
                self.needs_earlier_wave |= self.inherits_dictionary;
                return Ok(own.address);
            }
            (false, false, _) => {}
        }
        Ok(DevicePtr::default())
    }
}

fn describe_output(
    read: &Read,
    queue: &mut Queue,
    page: &LoadedPage,
    outputs: &mut Outputs,
    described: &mut Page,
) -> Result<()> {
    let layout = read.layout(page.id.column);
    let tiles = tile_count(page.first_row, page.rows);
    match (page.is_dictionary, layout.shape()) {
        (true, Shape::Bytes) => return Ok(()),
        (true, _) => described.output = queue.scratch(layout.output_bytes(page.rows))?,
        (false, shape) => {
            let output = outputs.for_writing(read, page.id.column, queue)?;
            described.output = output.values.address();
            if let Some(validity) = output.validity.as_ref().filter(|_| page.rows > 0) {
                described.validity = validity.address();
                described.level_index = queue.scratch(run_index_bytes(page.rows))?;
                described.tile_values = queue.scratch(tiles * size_of::<u32>())?;
            }
            if shape == Shape::Bytes {
                described.tile_bytes = queue.scratch((tiles + 1) * size_of::<u64>())?;
            }
        }
    }
    described.tiles = tiles as u32;
    Ok(())
}

/// The groups, and each page's.
fn group<'a>(read: &Read, pages: impl Iterator<Item = &'a LoadedPage>) -> (Vec<Group>, Vec<usize>) {
    let encoding =
        |id| read.context.backend.registry().encoding(id).expect("loading found the encoding");
    let keys = pages.map(|page| (page.encoding, read.layout(page.id.column).shape())).collect_vec();
    let mut distinct = keys.iter().copied().dedup().unique().collect_vec();
    distinct.sort_by_key(|&(id, _)| encoding(id).uses_dictionary());
    let membership =
        keys.iter().filter_map(|key| distinct.iter().position(|other| other == key)).collect_vec();
    let mut end = 0;
    let groups = distinct.iter().enumerate().map(|(index, &(id, shape))| {
        let start = end;
        end += membership.iter().filter(|&&group| group == index).count();
        Group { encoding: encoding(id).clone(), shape, slots: start..end }
    });
    (groups.collect(), membership)
}
