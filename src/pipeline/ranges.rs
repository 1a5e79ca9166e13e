//! Uploads ranges of a source back to back.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::Context;
use crate::device::{SLOT_BYTES, Upload};
use crate::source::size;
use crate::{Place, Result};

/// Where a method takes `place` or `inspect`, they get a range's index.
pub(super) struct Ranges {
    ranges: Vec<Range<u64>>,
    started: Option<Upload>,
}

impl Ranges {
    /// Pinned bytes start to cross at once. They then arrive in the order in which waves need them,
    /// whichever thread is first to get to its piece.
    pub fn new(context: &Context, ranges: Vec<Range<u64>>) -> Result<Self> {
        let mut ranges = Self { ranges, started: None };
        if context.is_pinned {
            ranges.started = Some(ranges.upload_inspected(
                context,
                |_| context.source.place(),
                |_, _| Ok(()),
            )?);
        }
        Ok(ranges)
    }

    /// Makes no copy on the host but the one into pinned memory.
    pub fn upload(
        &mut self,
        context: &Context,
        place: impl Fn(usize) -> Place + Sync,
    ) -> Result<Upload> {
        let Some(file) = context.source.as_file() else {
            return self.upload_inspected(context, place, |_, _| Ok(()));
        };
        context.gpu().upload_parts(self.ranges.iter().map(size), |part, offset, slot| {
            file.read_exact_at(slot, self.ranges[part].start + offset as u64)
                .map_err(|error| place(part).io(error))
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
        let (len, mut ranges) =
            (self.ranges.iter().map(size).sum(), self.ranges.iter().enumerate());
        if let Some(file) = context.source.as_file().filter(|_| (1..=SLOT_BYTES).contains(&len)) {
            return context.gpu().upload_slot(len, |mut slot| {
                ranges.try_for_each(|(index, range)| {
                    let bytes =
                        slot.split_off_mut(..size(range)).expect("the ranges fill the slot");
                    file.read_exact_at(bytes, range.start)
                        .map_err(|error| place(index).io(error))?;
                    inspect(index, bytes)
                })
            });
        }
        let parts = ranges.map(|(index, range)| {
            let bytes =
                context.source.read(range.clone()).map_err(|error| place(index).io(error))?;
            inspect(index, &bytes).map(|()| bytes)
        });
        let parts = parts.collect::<Result<_>>()?;
        self.started.take().map_or_else(|| context.gpu().upload(parts), Ok)
    }
}
