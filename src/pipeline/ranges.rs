//! Uploads ranges of sources back to back.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::Context;
use crate::device::{SLOT_BYTES, Upload};
use crate::source::{Coming, Source, size};
use crate::{Place, Result};

/// Where a method takes `place` or `inspect`, they get a range's index.
pub(super) struct Ranges {
    /// Each with the index of its source.
    ranges: Vec<(usize, Range<u64>)>,
    coming: Vec<Coming>,
    sources: Vec<Arc<Source>>,
    started: Option<Upload>,
}

impl Ranges {
    /// Asks remote sources for their bytes.
    pub fn new<'a>(all: impl Iterator<Item = (&'a Arc<Source>, Range<u64>)>) -> Self {
        let (all, mut ranges, mut coming) = (all.collect_vec(), Vec::new(), Vec::new());
        for same in all.chunk_by(|one, next| Arc::ptr_eq(one.0, next.0)) {
            ranges.extend(same.iter().map(|(_, range)| (coming.len(), range.clone())));
            coming.push(same[0].0.ask_for(same.iter().map(|(_, range)| range.clone())));
        }
        Self { ranges, coming, sources: Vec::new(), started: None }
    }

    /// Pinned bytes start to cross at once. They then arrive in the order in which waves need them,
    /// whichever thread is first to get to its piece.
    pub fn started(mut self, context: &Context) -> Result<Self> {
        if context.is_pinned {
            let place = |_| context.source.place();
            self.started = Some(self.upload_inspected(context, place, |_, _| Ok(()))?);
        }
        Ok(self)
    }

    /// Whether they are all in files.
    fn wait(&mut self) -> Result<bool> {
        for coming in self.coming.drain(..) {
            self.sources.push(coming.wait()?);
        }
        Ok(self.sources.iter().all(|source| source.is_file()))
    }

    fn lengths(&self) -> impl Iterator<Item = usize> + Clone {
        self.ranges.iter().map(|(_, range)| size(range))
    }

    /// Uploads nothing.
    pub fn inspect(
        &mut self,
        place: impl Fn(usize) -> Place,
        mut inspect: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<Vec<bytes::Bytes>> {
        self.wait()?;
        let parts = self.ranges.iter().enumerate().map(|(index, (source, range))| {
            let bytes = self.sources[*source].read(range.clone());
            let bytes = bytes.map_err(|error| place(index).io(error))?;
            inspect(index, &bytes).map(|()| bytes)
        });
        parts.collect()
    }

    /// Makes no copy on the host but the one into pinned memory.
    pub fn upload(
        &mut self,
        context: &Context,
        place: impl Fn(usize) -> Place + Sync,
    ) -> Result<Upload> {
        if !self.wait()? {
            return self.upload_inspected(context, place, |_, _| Ok(()));
        }
        let (ranges, sources) = (&self.ranges, &self.sources);
        context.gpu().upload_parts(self.lengths(), |part, offset, slot| {
            let (source, range) = &ranges[part];
            let read = sources[*source].read_into(range.start + offset as u64, slot);
            read.map_err(|error| place(part).io(error))
        })
    }

    /// Shows each range to `inspect` on the way. That costs a copy if a file's ranges do not fit in
    /// one slot.
    pub fn upload_inspected(
        &mut self,
        context: &Context,
        place: impl Fn(usize) -> Place,
        mut inspect: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<Upload> {
        let len = self.lengths().sum();
        if self.wait()? && (1..=SLOT_BYTES).contains(&len) {
            return context.gpu().upload_slot(len, |mut slot| {
                self.ranges.iter().enumerate().try_for_each(|(index, (source, range))| {
                    let bytes =
                        slot.split_off_mut(..size(range)).expect("the ranges fill the slot");
                    let read = self.sources[*source].read_into(range.start, bytes);
                    read.map_err(|error| place(index).io(error))?;
                    inspect(index, bytes)
                })
            });
        }
        let parts = self.inspect(place, inspect)?;
        self.started.take().map_or_else(|| context.gpu().upload(parts), Ok)
    }
}
