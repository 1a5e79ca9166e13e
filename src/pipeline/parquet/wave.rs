//! The launches for a group of loaded pieces.
//!
//! The first submission decompresses, decodes fixed-width values and measures byte arrays. Once
//! their sizes have been read back, a second writes the byte arrays.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::Read;
use super::load::Loaded;
use super::output::Outputs;
use super::page_table::{DictionaryPage, PageTable};
use crate::device::{DeviceBuffer, Event, Queue, ReadBack};
use crate::encodings::{bytes, parquet::levels};
use crate::registry::{
    ByteTasks, Conversion, Decompression, Fault, Outcome, Pages, Shape, Sink, WINDOW_BYTES,
    out_of_range_error,
};
use crate::{Report, Result};

/// A wave's last dictionary, since its column chunk may go on in later waves.
pub(super) struct SharedDictionary {
    page: DictionaryPage,
    ready: Event,
    memory: Vec<DeviceBuffer>,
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
        dictionary: &mut Option<SharedDictionary>,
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
            if table.pages.iter().any(|page| page.validity.0 != 0) {
                levels::decode(queue, all)?;
            }
            for group in &table.groups {
                let tiles = table.pages[group.slots.clone()].iter().map(|page| page.tiles.into());
                let pages = Pages::new(queue, table.address(group.slots.start), tiles)?;
                group.encoding.decode(queue, group.shape, pages)?;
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
                || !outputs.is_on_gpu(entry.id.column)
            {
                continue;
            }
            match Fault::fallback(outcome.fault) {
                Some(reason) => outputs.fall_back(read, entry.id.column, reason, report)?,
                None if outcome.fault != 0 => return Err(Fault::error(outcome.fault, place())),
                None => return Err(out_of_range_error(outcome.out_of_range as usize, place())),
            }
        }
        Ok(outcomes)
    }

    /// Counts nulls, makes room for the byte arrays and submits their writing. Waves must do this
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
        // A column makes room once for the whole wave, since that may move its buffer.
        let by_column = table.entries.iter().sorted_by_key(|entry| entry.id.column).collect_vec();
        for entries in by_column.chunk_by(|entry, next| entry.id.column == next.id.column) {
            let Some(output) = outputs.written(entries[0].id.column) else { continue };
            let entries = entries
                .iter()
                .filter(|entry| entry.rows > 0)
                .map(|entry| (entry, &outcomes[entry.slot]))
                .collect_vec();
            if output.validity.is_some() {
                output.nulls += entries
                    .iter()
                    .map(|(entry, outcome)| entry.rows - outcome.values as usize)
                    .sum::<usize>();
            }
            let Some(data) = &mut output.data else { continue };
            let rows = entries.iter().map(|(entry, _)| entry.rows).sum();
            let bytes = entries.iter().map(|(_, outcome)| outcome.bytes as usize).sum();
            let mut sink = data.append(read.context.gpu(), rows, bytes, queue, earlier)?;
            for (entry, outcome) in entries {
                sinks[entry.slot] = Some(sink);
                sink.start += outcome.bytes;
            }
        }
        if sinks.iter().all(Option::is_none) {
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
            self.outcomes = queue.read_back(table.outcomes, table.pages.len())?;
        }
        queue.submit().map(drop)
    }
}
