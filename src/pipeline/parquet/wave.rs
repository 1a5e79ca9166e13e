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
use super::page_table::{DictionaryPage, Group, PageTable, Placed};
use crate::device::{DeviceBuffer, Event, Queue, ReadBack};
use crate::encodings::{bytes, parquet::levels};
use crate::pipeline::job::FreedLater;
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
    pieces: Vec<Loaded>,
    /// Those of the last submission, until they are checked.
    outcomes: Option<ReadBack<Outcome>>,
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
        let mut table = PageTable::build(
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
        let all = Pages::without_tasks(table.address(0), table.tiles.len());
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
            if table.has_flat_levels {
                levels::decode(queue, all)?;
            }
            for group in table.groups.iter().filter(|group| !group.kind.is_late) {
                decode(queue, &table, group)?;
            }
            if table.groups.iter().any(|group| group.kind.shape == Shape::Bytes) {
                bytes::scan(queue, all)?;
            }
            queue.read_back(table.outcomes, table.tiles.len())?
        };
        let ready = queue.submit()?;
        table.runs.sort_by_key(|placed| placed.run.leaf);
        if let Some(page) = table.dictionary.filter(|_| !table.inherits_dictionary) {
            *dictionary = Some(SharedDictionary { page, ready, memory: queue.own_memory() });
        }
        Ok(Self { table, pieces, outcomes: Some(outcomes) })
    }

    /// Waits for the last submission, and turns the first fault in it into an error.
    pub fn check(
        &mut self,
        read: &Arc<Read>,
        queue: &Queue,
        outputs: &mut Outputs,
        report: &mut Report,
    ) -> Result<Vec<Outcome>> {
        let Some(outcomes) = self.outcomes.take() else { return Ok(Vec::new()) };
        let outcomes = queue.answer(&outcomes)?;
        let is_bad = |outcome: &Outcome| (outcome.fault, outcome.out_of_range) != (0, 0);
        let runs = if outcomes.iter().any(is_bad) { &self.table.runs[..] } else { &[] };
        for (slot, page) in runs.iter().flat_map(|placed| placed.pages(&self.pieces)) {
            let (outcome, place) = (&outcomes[slot], || page.id.place(read));
            if !is_bad(outcome) || !outputs.is_on_gpu(read, page.id.leaf) {
                continue;
            }
            match Fault::fallback(outcome.fault) {
                Some(reason) => outputs.fall_back(read, page.id.leaf, reason, report)?,
                None if outcome.fault != 0 => return Err(Fault::error(outcome.fault, place())),
                None => return Err(out_of_range_error(outcome.out_of_range as usize, place())),
            }
        }
        Ok(outcomes)
    }

    pub fn retire(
        mut self,
        read: &Arc<Read>,
        queue: &Queue,
        outputs: &mut Outputs,
        report: &mut Report,
    ) -> Result<()> {
        self.check(read, queue, outputs, report)?;
        // The calling thread sets the pace, and a wave's outlines take a while to free.
        let pages = self.pieces.into_iter().map(|piece| piece.pages).collect_vec();
        drop(FreedLater::new(pages, &read.context.backend));
        Ok(())
    }

    pub fn unforeseen_bytes(&self, queue: &Queue, outputs: &Outputs) -> Result<usize> {
        let outcomes =
            queue.answer(self.outcomes.as_ref().expect("the wave is not checked yet"))?;
        let each = self.table.runs.chunk_by(is_same_leaf).filter_map(|runs| {
            let (data, (rows, bytes)) =
                (outputs.byte_data(runs[0].run.leaf)?, measured(runs, &outcomes));
            Some(data.unforeseen(rows, bytes))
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
        let mut sinks = Vec::new();
        // A leaf makes room once for the whole wave, since that may move its buffer.
        for runs in table.runs.chunk_by(is_same_leaf) {
            let Some(output) = outputs.written(runs[0].run.leaf) else { continue };
            let pages = || runs.iter().flat_map(|placed| placed.pages(&self.pieces));
            if let Some(nested) = &mut output.nested {
                for (slot, page) in pages().filter(|(_, page)| page.has_levels()) {
                    nested.count(read, page.id, outcomes[slot].rows as usize, &page.stretch)?;
                }
            } else if output.validity.is_some() {
                for Placed { run, slots, .. } in runs {
                    let values =
                        outcomes[slots.clone()].iter().map(|outcome| outcome.values as usize);
                    output.nulls += run.entries - values.sum::<usize>();
                }
            }
            let Some(data) = &mut output.data else { continue };
            let (rows, bytes) = measured(runs, outcomes);
            let mut sink = data.append(read.context.gpu(), rows, bytes, queue, earlier)?;
            let layout = &read.leaves[runs[0].run.leaf].layout;
            sinks.resize(table.tiles.len(), None);
            for placed in runs.iter().filter(|placed| placed.run.kind.shape == Shape::Bytes) {
                // A dictionary whose entries have offsets stays in its page.
                for (slot, _) in placed
                    .pages(&self.pieces)
                    .filter(|(_, page)| !page.is_dictionary || layout.has_views())
                {
                    sinks[slot] = Some((sink, layout.conversion == Conversion::Text));
                    sink.start += outcomes[slot].bytes;
                }
            }
        }
        let late = table.groups.iter().filter(|group| group.kind.is_late).collect_vec();
        if sinks.iter().all(Option::is_none) && late.is_empty() {
            return Ok(());
        }
        outputs.make_usable(queue)?;

        let windows = |slot: usize| outcomes[slot].bytes.div_ceil(WINDOW_BYTES);
        sinks.resize(table.tiles.len(), None);
        let is_text = |slot: usize| sinks[slot].is_some_and(|(_, is_text)| is_text);
        let sink_table =
            queue.table(&sinks.iter().map(|sink| sink.unwrap_or_default().0).collect_vec())?;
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
            for group in table.groups.iter().filter(|group| group.kind.shape == Shape::Bytes) {
                let tasks = tasks(queue, group.slots.clone(), &|slot| {
                    u64::from(table.tiles[slot]) + windows(slot)
                })?;
                group.encoding.write_bytes(queue, tasks)?;
            }
            let text = tasks(queue, 0..table.tiles.len(), &|slot| {
                if is_text(slot) { windows(slot) } else { 0 }
            })?;
            bytes::check_utf8(queue, text)?;
            if table.needs_earlier_wave && !late.is_empty() {
                earlier.iter().for_each(|event| queue.after(event));
            }
            late.into_iter().try_for_each(|group| decode(queue, table, group))?;
            self.outcomes = Some(queue.read_back(table.outcomes, table.tiles.len())?);
        }
        queue.submit().map(drop)
    }
}

fn is_same_leaf(one: &Placed, next: &Placed) -> bool {
    one.run.leaf == next.run.leaf
}

/// The runs' rows, and the size of their byte arrays.
fn measured(runs: &[Placed], outcomes: &[Outcome]) -> (usize, usize) {
    let own = runs.iter().flat_map(|placed| &outcomes[placed.slots.clone()]);
    (
        runs.iter().map(|placed| placed.run.entries).sum(),
        total(own.map(|outcome| outcome.bytes as usize)),
    )
}

/// # Safety
///
/// The group's pages are decompressed, and their levels and dictionaries decoded, by then.
unsafe fn decode(queue: &mut Queue, table: &PageTable, group: &Group) -> Result<()> {
    let tiles = table.tiles[group.slots.clone()].iter().map(|&tiles| tiles.into());
    let pages = Pages::new(queue, table.address(group.slots.start), tiles)?;
    // SAFETY: passed on to the caller.
    unsafe { group.encoding.decode(queue, group.kind.shape, pages) }
}
