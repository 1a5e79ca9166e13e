//! The launches for a group of loaded pieces.
//!
//! The first submission decompresses, decodes fixed-width values and measures byte arrays. Once
//! their sizes have been read back, a second writes the byte arrays, and then the rows that share
//! their dictionary's views.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::Read;
use super::columns::Outputs;
use super::load::Loaded;
use super::page_table::{DictionaryPage, Entry, Group, PageTable};
use crate::device::{DeviceBuffer, Event, Queue, ReadBack};
use crate::encodings::{bytes, parquet::levels};
use crate::pipeline::total;
use crate::registry::{
    ByteTasks, Conversion, Decompression, Fault, Outcome, Pages, Shape, Sink, WINDOW_BYTES,
    out_of_range_error,
};
use crate::{Report, Result};

/// A wave's last dictionary, since its column chunk may go on in later waves.
struct SharedDictionary {
    page: DictionaryPage,
    ready: Event,
    memory: Vec<DeviceBuffer>,
}

/// What a pass's waves need of those before them.
#[derive(Default)]
pub(super) struct Earlier {
    dictionary: Option<SharedDictionary>,
    /// When the last nested pages have their places.
    placed: Option<Event>,
}

pub(super) struct Wave {
    table: PageTable,
    outcomes: ReadBack<Outcome>,
}

impl Wave {
    pub fn launch(
        read: &Read,
        queue: &mut Queue,
        pieces: Vec<Loaded>,
        outputs: &mut Outputs,
        Earlier { dictionary, placed }: &mut Earlier,
    ) -> Result<Self> {
        let mut compressed = Decompression::default();
        let table = PageTable::build(
            read,
            queue,
            &pieces,
            &mut compressed,
            outputs,
            dictionary.as_ref().map(|shared| shared.page),
        )?;
        pieces
            .iter()
            .flat_map(|piece| &piece.uploads)
            .flatten()
            .for_each(|upload| queue.after_upload(upload.clone()));
        outputs.make_usable(queue)?;
        let all = Pages::without_tasks(table.address(0), table.pages.len());
        // SAFETY: the table describes memory that the queue owns or has borrowed, and each step
        // comes after those that it needs.
        let outcomes = unsafe {
            compressed.enqueue(read.context.backend.registry(), queue)?;
            if let Some(shared) = dictionary.as_ref().filter(|_| table.needs_earlier_wave) {
                queue.after(&shared.ready);
                shared.memory.iter().for_each(|buffer| queue.borrow(buffer));
            }
            if let Some(nested) = table.nested {
                nested.count(queue)?;
                placed.iter().for_each(|event| queue.after(event));
                nested.place(queue)?;
                *placed = Some(queue.submit()?);
                nested.write(queue)?;
            }
            if table.pages.iter().any(|page| page.level_index.0 != 0) {
                levels::decode(queue, all)?;
            }
            for group in table.groups.iter().filter(|group| !group.is_late) {
                decode(queue, &table, group)?;
            }
            if table.groups.iter().any(|group| group.shape == Shape::Bytes) {
                bytes::scan(queue, all)?;
            }
            queue.read_back(table.outcomes, table.pages.len())?
        };
        let ready = queue.submit()?;
        // The calling thread sets the pace, and a wave's outlines take a while to free.
        let pages = pieces.into_iter().map(|piece| piece.pages).collect_vec();
        read.context.backend.threads().spawn(|| drop(pages));
        if let Some(page) = table.dictionary.filter(|_| !table.inherits_dictionary) {
            *dictionary = Some(SharedDictionary { page, ready, memory: queue.own_memory() });
        }
        Ok(Self { table, outcomes })
    }

    /// Waits for the last submission, and turns the first fault in it into an error.
    pub fn check(
        &self,
        read: &Arc<Read>,
        queue: &Queue,
        outputs: &mut Outputs,
        report: &mut Report,
    ) -> Result<Vec<Outcome>> {
        let outcomes = queue.answer(&self.outcomes)?;
        for entry in &self.table.entries {
            let (outcome, place) = (&outcomes[entry.slot], || entry.id.place(read));
            if (outcome.fault, outcome.out_of_range) == (0, 0)
                || !outputs.is_on_gpu(read, entry.id.leaf)
            {
                continue;
            }
            match Fault::fallback(outcome.fault) {
                Some(reason) => outputs.fall_back(read, entry.id.leaf, reason, report)?,
                None if outcome.fault != 0 => return Err(Fault::error(outcome.fault, place())),
                None => return Err(out_of_range_error(outcome.out_of_range as usize, place())),
            }
        }
        Ok(outcomes)
    }

    /// In the file's order within each leaf.
    fn by_leaf(&self) -> Vec<&Entry> {
        self.table.entries.iter().sorted_by_key(|entry| entry.id.leaf).collect()
    }

    pub fn unforeseen_bytes(&self, queue: &Queue, outputs: &Outputs) -> Result<usize> {
        let (outcomes, by_leaf) = (queue.answer(&self.outcomes)?, self.by_leaf());
        let each = by_leaf.chunk_by(is_same_leaf).filter_map(|pages| {
            let (rows, bytes) = measured(pages, &outcomes);
            Some(outputs.byte_data(pages[0].id.leaf)?.unforeseen(rows, bytes))
        });
        Ok(total(each))
    }

    /// Counts nulls and rows, makes room for the byte arrays and submits their writing. Waves must do this
    /// in order. `earlier` are the ends of those still in flight.
    pub fn write_bytes(
        &mut self,
        read: &Read,
        queue: &mut Queue,
        outcomes: &[Outcome],
        outputs: &mut Outputs,
        earlier: &[Event],
    ) -> Result<()> {
        let table = &self.table;
        let mut sinks = vec![None; table.pages.len()];
        // A leaf makes room once for the whole wave, since that may move its buffer.
        for pages in self.by_leaf().chunk_by(is_same_leaf) {
            let Some(output) = outputs.written(pages[0].id.leaf) else { continue };
            for page in pages.iter().filter(|page| page.entries > 0) {
                let outcome = &outcomes[page.slot];
                match (&mut output.nested, &output.validity) {
                    (Some(nested), _) => {
                        nested.count(read, page.id, outcome.rows as usize, &page.stretch)?
                    }
                    (None, Some(_)) => output.nulls += page.entries - outcome.values as usize,
                    (None, None) => {}
                }
            }
            let Some(data) = &mut output.data else { continue };
            let (rows, bytes) = measured(pages, outcomes);
            let mut sink = data.append(read.context.gpu(), rows, bytes, queue, earlier)?;
            for page in pages.iter().filter(|page| table.pages[page.slot].tile_bytes.0 != 0) {
                sinks[page.slot] = Some(sink);
                sink.start += outcomes[page.slot].bytes;
            }
        }
        let late = table.groups.iter().filter(|group| group.is_late).collect_vec();
        if sinks.iter().all(Option::is_none) && late.is_empty() {
            return Ok(());
        }
        outputs.make_usable(queue)?;

        let windows = |slot: usize| outcomes[slot].bytes.div_ceil(WINDOW_BYTES);
        let is_text = |slot: usize| table.pages[slot].conversion == Conversion::Text as u32;
        let sink_table =
            queue.table(&sinks.iter().map(|sink| sink.unwrap_or_default()).collect_vec())?;
        let tasks = |queue: &mut Queue,
                     slots: Range<usize>,
                     count: &dyn Fn(usize) -> u64|
         -> Result<ByteTasks> {
            let counts = slots.clone().map(|slot| sinks[slot].map_or(0, |_| count(slot)));
            let pages = Pages::new(queue, table.address(slots.start), counts)?;
            Ok(ByteTasks { pages, sinks: sink_table.offset(slots.start * size_of::<Sink>()) })
        };
        // SAFETY: each page with tasks has a sink, borrowed by the queue, with room for its bytes.
        unsafe {
            for group in table.groups.iter().filter(|group| group.shape == Shape::Bytes) {
                let tasks = tasks(queue, group.slots.clone(), &|slot| {
                    u64::from(table.pages[slot].tiles) + windows(slot)
                })?;
                group.encoding.write_bytes(queue, tasks)?;
            }
            let text = tasks(queue, 0..table.pages.len(), &|slot| {
                if is_text(slot) { windows(slot) } else { 0 }
            })?;
            bytes::check_utf8(queue, text)?;
            if table.needs_earlier_wave && !late.is_empty() {
                earlier.iter().for_each(|event| queue.after(event));
            }
            late.into_iter().try_for_each(|group| decode(queue, table, group))?;
            self.outcomes = queue.read_back(table.outcomes, table.pages.len())?;
        }
        queue.submit().map(drop)
    }
}

fn is_same_leaf(page: &&Entry, next: &&Entry) -> bool {
    page.id.leaf == next.id.leaf
}

/// The pages' rows, and the size of their byte arrays.
fn measured(pages: &[&Entry], outcomes: &[Outcome]) -> (usize, usize) {
    let bytes = pages.iter().map(|page| outcomes[page.slot].bytes as usize);
    (pages.iter().map(|page| page.entries).sum(), total(bytes))
}

/// # Safety
///
/// The group's pages are decompressed, and their levels and dictionaries decoded, by then.
unsafe fn decode(queue: &mut Queue, table: &PageTable, group: &Group) -> Result<()> {
    let tiles = table.pages[group.slots.clone()].iter().map(|page| page.tiles.into());
    let pages = Pages::new(queue, table.address(group.slots.start), tiles)?;
    // SAFETY: passed on to the caller.
    unsafe { group.encoding.decode(queue, group.shape, pages) }
}
