//! Describes a wave's pages to the kernels, and gives each its scratch memory.

use std::collections::BTreeMap;

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::Read;
use super::columns::Outputs;
use super::load::{Kind, Loaded, LoadedPage, PageId, Run};
use super::output::Output;
use crate::Result;
use crate::device::{DeviceBuffer, DevicePtr, Queue};
use crate::encodings::parquet::nesting::{Levels, NestedPages};
use crate::encodings::parquet::run_index_bytes;
use crate::registry::{
    Compressed, Conversion, Decompression, Encoding, Layout, Outcome, Page, Shape, TILE_ROWS,
    tile_count,
};

/// The pages of one kind.
pub(super) struct Group {
    pub kind: Kind,
    pub encoding: Arc<dyn Encoding>,
    pub slots: Range<usize>,
}

/// A run, and its place in the table on the device.
pub(super) struct Placed {
    piece: usize,
    pub run: Run,
    pub slots: Range<usize>,
}

impl Placed {
    /// Each with its slot.
    pub fn pages<'a>(&self, pieces: &'a [Loaded]) -> impl Iterator<Item = (usize, &'a LoadedPage)> {
        self.slots.clone().zip(&pieces[self.piece].pages[self.run.pages.clone()])
    }
}

/// The latest dictionary page, and where its description is on the device.
#[derive(Clone, Copy)]
pub(super) struct DictionaryPage {
    id: PageId,
    address: DevicePtr,
}

pub(super) struct PageTable {
    /// In the file's order within each leaf.
    pub runs: Vec<Placed>,
    /// In the order of launch: dictionaries come before the pages that use them.
    pub groups: Vec<Group>,
    /// By slot.
    pub tiles: Vec<u32>,
    pub has_flat_levels: bool,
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
        let runs = pieces
            .iter()
            .enumerate()
            .flat_map(|(index, piece)| piece.runs.iter().map(move |run| (index, run)));
        let runs = runs.filter(|(_, run)| outputs.is_on_gpu(read, run.leaf)).collect_vec();
        let groups = group(read, runs.iter().map(|(_, run)| *run));
        let mut next_slots = groups.iter().map(|group| group.slots.start).collect_vec();
        let count = groups.last().map_or(0, |group| group.slots.end);
        let pages = queue.unwritten_table(count)?;
        let mut table = Self {
            runs: Vec::with_capacity(runs.len()),
            groups,
            tiles: vec![0; count],
            has_flat_levels: false,
            outcomes: queue.zeroed_table::<Outcome>(count)?,
            nested: None,
            dictionary,
            inherits_dictionary: true,
            needs_earlier_wave: false,
            address: pages.address,
        };
        let mut nested = BTreeMap::new();
        for (index, run) in runs {
            let (piece, leaf) = (&pieces[index], &read.leaves[run.leaf]);
            let group = table
                .groups
                .iter()
                .position(|group| group.kind == run.kind)
                .expect("each kind has one");
            let slots = next_slots[group]..next_slots[group] + run.pages.len();
            next_slots[group] = slots.end;
            let encoding = table.groups[group].encoding.as_ref();
            let (layout, uses_dictionary) = (leaf.layout_for(encoding), encoding.uses_dictionary());
            let output = outputs.for_writing(read, run.leaf, queue)?;
            for (slot, page) in slots.clone().zip(&piece.pages[run.pages.clone()]) {
                let mut described =
                    table.describe_input(&layout, queue, piece, page, slot, compressed)?;
                describe_output(read, queue, page, &layout, output, &mut described)?;
                described.dictionary = table.link_dictionary(read, page, slot, uses_dictionary)?;
                if let Some(output) = output.nested.as_mut().filter(|_| page.has_levels()) {
                    let levels = Levels {
                        page: table.address(slot),
                        apart: page
                            .levels
                            .map(|both| both.map(|span| (piece.address(span), span.len))),
                        entries: page.entries,
                        starts_row: output.admit(read, page.id, page.entries, &page.stretch)?,
                    };
                    let known = nested.entry(run.leaf);
                    known
                        .or_insert_with(|| (output.describe(&leaf.nesting), Vec::new()))
                        .1
                        .push(levels);
                }
                table.has_flat_levels |= described.level_index != DevicePtr::default();
                table.tiles[slot] = described.tiles;
                queue.set(&pages, slot, &[described]);
            }
            table.runs.push(Placed { piece: index, run: run.clone(), slots });
        }
        if !nested.is_empty() {
            table.nested = Some(NestedPages::new(queue, &nested.into_values().collect_vec())?);
        }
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
        uses_dictionary: bool,
    ) -> Result<DevicePtr> {
        let chunk = |id: PageId| (id.leaf, id.row_group);
        // A row group may be read twice in a row, and its page numbers then start again.
        let own = self
            .dictionary
            .filter(|known| chunk(known.id) == chunk(page.id) && known.id.number < page.id.number);
        let corrupt = |problem| Err(page.id.place(read).corrupt(problem));
        match (page.is_dictionary, uses_dictionary, own) {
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

fn group<'a>(read: &Read, runs: impl Iterator<Item = &'a Run>) -> Vec<Group> {
    let mut groups = Vec::<Group>::new();
    for &Run { kind, ref pages, .. } in runs {
        match groups.iter_mut().find(|group| group.kind == kind) {
            Some(group) => group.slots.end += pages.len(),
            None => {
                let encoding = read.context.backend.registry().encoding(kind.encoding);
                let encoding = encoding.expect("loading found the encoding").clone();
                groups.push(Group { kind, encoding, slots: 0..pages.len() });
            }
        }
    }
    groups.sort_by_key(|group| group.encoding.uses_dictionary());
    let mut end = 0;
    for group in &mut groups {
        group.slots = end..end + group.slots.len();
        end = group.slots.end;
    }
    groups
}
