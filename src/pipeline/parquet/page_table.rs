//! Describes a wave's pages to the kernels, and gives each its scratch memory.

use std::collections::BTreeMap;
use std::iter::repeat_n;
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::Read;
use super::columns::Outputs;
use super::load::{Loaded, LoadedPage, PageId};
use super::output::Output;
use crate::Result;
use crate::device::{DeviceBuffer, DevicePtr, Queue};
use crate::encodings::parquet::nesting::{Levels, NestedPages};
use crate::encodings::parquet::run_index_bytes;
use crate::registry::{
    Compressed, Conversion, Decompression, Encoding, Layout, Outcome, Page, Shape, TILE_ROWS,
    tile_count,
};

/// Pages with one encoding and shape, which share their launches.
pub(super) struct Group {
    pub encoding: Arc<dyn Encoding>,
    pub shape: Shape,
    /// It copies views, which the wave's second submission writes.
    pub is_late: bool,
    pub slots: Range<usize>,
}

/// What the host remembers of a page.
pub(super) struct Entry {
    pub id: PageId,
    /// Its position in the table on the device.
    pub slot: usize,
    /// The entries of its levels. Zero for a dictionary page.
    pub entries: usize,
    pub stretch: Range<usize>,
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
    pub nested: Option<NestedPages>,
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
        let pages = pages.filter(|(_, page)| outputs.is_on_gpu(read, page.id.leaf)).collect_vec();
        let (groups, membership) = group(read, pages.iter().map(|(_, page)| *page));
        let mut next_slots = groups.iter().map(|group| group.slots.start).collect_vec();
        let mut table = Self {
            entries: Vec::with_capacity(pages.len()),
            groups,
            pages: vec![Page::default(); pages.len()],
            outcomes: queue.table(&vec![Outcome::default(); pages.len()])?,
            nested: None,
            dictionary,
            inherits_dictionary: true,
            needs_earlier_wave: false,
            address: queue.scratch(pages.len() * size_of::<Page>())?,
        };
        let mut nested = BTreeMap::new();
        for ((piece, page), group) in pages.into_iter().zip(membership) {
            let slot = next_slots[group];
            next_slots[group] += 1;
            let (leaf, encoding) =
                (&read.leaves[page.id.leaf], table.groups[group].encoding.as_ref());
            let layout = leaf.layout_for(encoding);
            let mut described =
                table.describe_input(&layout, queue, piece, page, slot, compressed)?;
            let output = outputs.for_writing(read, page.id.leaf, queue)?;
            describe_output(read, queue, page, &layout, output, &mut described)?;
            described.dictionary = table.link_dictionary(read, page, slot, group)?;
            let entries = if page.is_dictionary { 0 } else { page.entries };
            if let Some(output) = output.nested.as_mut().filter(|_| entries > 0) {
                let levels = Levels {
                    page: table.address(slot),
                    apart: page.levels.map(|both| both.map(|span| (piece.address(span), span.len))),
                    entries,
                    starts_row: output.admit(read, page.id, entries, &page.stretch)?,
                };
                let known = nested.entry(page.id.leaf);
                known
                    .or_insert_with(|| (output.describe(&leaf.nesting), Vec::new()))
                    .1
                    .push(levels);
            }
            table.pages[slot] = described;
            table.entries.push(Entry { id: page.id, slot, entries, stretch: page.stretch.clone() });
        }
        if !nested.is_empty() {
            table.nested = Some(NestedPages::new(queue, &nested.into_values().collect_vec())?);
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
        layout: &Layout,
        queue: &mut Queue,
        piece: &Loaded,
        page: &'a LoadedPage,
        slot: usize,
        compressed: &mut Decompression<'a>,
    ) -> Result<Page> {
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
        let definitions = page.levels.map(|[_, definitions]| definitions);
        Ok(Page {
            values,
            levels: definitions.map(|levels| piece.address(levels)).unwrap_or_default(),
            outcome,
            index: if page.index_bytes > 0 {
                queue.scratch(page.index_bytes)?
            } else {
                DevicePtr::default()
            },
            rows: page.entries as u32,
            count: if layout.nullable { page.most_values } else { page.entries } as u32,
            size: page.size as u32,
            levels_size: definitions.unwrap_or_default().len as u32,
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
        let chunk = |id: PageId| (id.leaf, id.row_group);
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
    layout: &Layout,
    output: &mut Output,
    described: &mut Page,
) -> Result<()> {
    let leaf = &read.leaves[page.id.leaf];
    let first_row = match (page.is_dictionary, &output.nested) {
        (true, _) => 0,
        (false, None) => page.stretch.start,
        // Kernels find it. Wherever that is, the page has no more tiles than from here.
        (false, Some(_)) => TILE_ROWS - 1,
    };
    let tiles = tile_count(first_row, page.entries);
    if page.is_dictionary {
        if layout.shape() == Shape::Bytes && !layout.has_views() {
            return Ok(());
        }
        let (target, first_code) = output.dictionary_target(read, leaf, queue, page.entries)?;
        (described.output, described.first_code) = (target, first_code as u32);
    } else if page.entries > 0 {
        let has_codes = layout.conversion == Conversion::Code;
        described.output = output.target(read, leaf, queue, has_codes, page.entries)?;
        described.validity =
            output.validity.as_ref().map(DeviceBuffer::address).unwrap_or_default();
        if output.validity.is_some() || output.nested.is_some() {
            described.tile_values = queue.scratch(tiles * size_of::<u32>())?;
        }
        if output.validity.is_some() && output.nested.is_none() {
            described.level_index = queue.scratch(run_index_bytes(page.entries))?;
        }
    }
    if layout.shape() == Shape::Bytes {
        described.tile_bytes = queue.scratch((tiles + 1) * size_of::<u64>())?;
    }
    described.first_row = first_row as u64;
    described.tiles = if leaf.has_values() { tiles as u32 } else { 0 };
    Ok(())
}

/// The groups, and each page's.
fn group<'a>(read: &Read, pages: impl Iterator<Item = &'a LoadedPage>) -> (Vec<Group>, Vec<usize>) {
    let encoding =
        |id| read.context.backend.registry().encoding(id).expect("loading found the encoding");
    let runs = pages.map(|page| (page.id.leaf, page.encoding)).dedup_with_count();
    let keys = runs.flat_map(|(count, (leaf, id))| {
        let (leaf, encoding) = (&read.leaves[leaf], encoding(id).as_ref());
        repeat_n((id, leaf.layout_for(encoding).shape(), leaf.shares_views(encoding)), count)
    });
    let keys = keys.collect_vec();
    let mut distinct = keys.iter().copied().dedup().unique().collect_vec();
    distinct.sort_by_key(|&(id, ..)| encoding(id).uses_dictionary());
    let membership =
        keys.iter().filter_map(|key| distinct.iter().position(|other| other == key)).collect_vec();
    let mut end = 0;
    let groups = distinct.iter().enumerate().map(|(index, &(id, shape, is_late))| {
        let start = end;
        end += membership.iter().filter(|&&group| group == index).count();
        Group { encoding: encoding(id).clone(), shape, is_late, slots: start..end }
    });
    (groups.collect(), membership)
}
