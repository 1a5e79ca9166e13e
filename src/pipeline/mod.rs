//! Reads, uploads, decompresses and decodes, all overlapped.
//!
//! A *pass* turns some row groups or record batches into one array per column. It cuts their bytes
//! into *pieces*, which the backend's threads load and upload. The calling thread gathers loaded
//! pieces into *waves*, and launches the kernels for a whole wave together while later pieces are
//! still on their way.

mod context;
pub(crate) mod ipc;
mod job;
pub(crate) mod parquet;
mod pass;
mod ranges;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow_array::ArrayRef;
use arrow_schema::SchemaRef;
use itertools::Itertools;

pub use context::Routing;
pub(crate) use context::{Context, Destination, Settings};
pub(crate) use pass::{WAVE_BYTES, wave_share};

use crate::device::WAVE_STREAMS;
use crate::error::without_panic;
use crate::{ColumnReport, DeviceBatch, Error, Plan, Report, Result};
use pass::{Load, Pass, Usage, Work};

/// What the caller asked of a file of one format.
pub(crate) trait Format: Clone {
    fn stored_schema(&self) -> &SchemaRef;
    /// Reads only these top-level columns, in this order.
    fn choose_columns(&mut self, columns: Vec<usize>);

    fn plan(self, settings: Settings, destination: Destination) -> Result<Box<dyn Planned>>;
}

/// A read whose routes are chosen.
pub(crate) trait Planned {
    fn schema(&self) -> SchemaRef;
    fn summary(&self) -> Plan;
    fn start(self: Box<Self>, size: PassSize) -> Box<dyn Passes>;
}

/// Yields each pass's batches in order. A filter may leave a pass with none.
pub(crate) trait Passes: Iterator<Item = Result<Vec<DeviceBatch>>> + Send {
    fn report(&self) -> &Report;
    /// Ends the read.
    fn stop(&mut self);
}

/// The most that a pass takes, unless one row group or record batch is larger.
#[derive(Clone, Copy)]
pub(crate) struct PassSize {
    pub rows: usize,
    pub bytes: usize,
}

impl PassSize {
    pub const WHOLE: Self = Self { rows: usize::MAX, bytes: usize::MAX };
}

/// A pass that has not begun.
struct Waiting<W> {
    output_bytes: usize,
    begin: Box<dyn FnOnce() -> Result<W> + Send>,
}

/// Works ahead on later passes as the limits allow.
struct Pipeline<W: Work> {
    context: Arc<Context>,
    waiting: VecDeque<Waiting<W>>,
    running: VecDeque<Pass<W>>,
    /// Ended the pass after the running ones, and is due when they are done.
    failure: Option<Error>,
    report: Report,
}

impl<W: Work> Passes for Pipeline<W> {
    fn report(&self) -> &Report {
        &self.report
    }

    fn stop(&mut self) {
        self.context.abandoned.store(true, Ordering::Relaxed);
        self.running.clear();
        self.waiting.clear();
        self.failure = None;
    }
}

impl<W: Work> Pipeline<W> {
    fn new(
        context: Arc<Context>,
        columns: Vec<ColumnReport>,
        waiting: VecDeque<Waiting<W>>,
    ) -> Self {
        let report = Report { columns, ..Report::default() };
        Self { context, waiting, running: VecDeque::new(), failure: None, report }
    }

    /// What the running passes may still take.
    fn room(&self) -> Usage {
        let mut room = Usage {
            loads: self.context.most_loads(),
            waves: WAVE_STREAMS,
            bytes: self.context.working_bytes,
        };
        for (index, pass) in self.running.iter().enumerate() {
            room.take(pass.usage(index == 0));
        }
        room
    }

    fn fail_from(&mut self, pass: usize, error: Error) {
        if pass == 0 {
            self.stop();
        }
        self.running.truncate(pass);
        self.waiting.clear();
        self.failure = Some(error);
    }

    /// Starts whatever can start, without waiting. Earlier passes choose first.
    fn advance(&mut self) {
        let mut index = 0;
        while index < self.running.len() || self.begin_pass() {
            let step = |pipeline: &mut Self| {
                pipeline.running[index].advance_waves(&mut pipeline.report)?;
                let room = pipeline.room();
                let launched =
                    pipeline.running[index].launch_wave(room, index == 0, &mut pipeline.report)?;
                let room = pipeline.room();
                pipeline.running[index].start_loads(room, index == 0).map(|()| launched)
            };
            match step(self) {
                Ok(true) => continue,
                Ok(false) => {}
                Err(error) => self.fail_from(index, error),
            }
            index += 1;
        }
    }

    fn begin_pass(&mut self) -> bool {
        let (room, threads) = (self.room(), self.context.backend.threads().current_num_threads());
        let may_begin = |next: &mut Waiting<W>| {
            self.running.back().is_none_or(|last| {
                last.work.is_cut()
                    && self.running.len() <= threads
                    && next.output_bytes <= room.bytes
            })
        };
        let Some(next) = self.waiting.pop_front_if(may_begin) else { return false };
        let begun = (next.begin)().map(|work| Pass::new(&self.context, work, next.output_bytes));
        begun
            .map(|pass| self.running.push_back(pass))
            .map_err(|error| self.fail_from(self.running.len(), error))
            .is_ok()
    }
}

impl<W: Work> Iterator for Pipeline<W> {
    type Item = Result<Vec<DeviceBatch>>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            self.advance();
            let Some(front) = self.running.front_mut() else {
                return self.failure.take().map(Err);
            };
            let step = if front.is_decoded() {
                front.work.finish(&mut self.report).map(Some)
            } else {
                front.wait().map(|()| None)
            };
            match step {
                Ok(None) => {}
                Ok(Some(batches)) => {
                    self.running.pop_front();
                    self.report.kernel_launches += self.context.launches.swap(0, Ordering::Relaxed);
                    self.report.rows += batches.iter().map(DeviceBatch::num_rows).sum::<usize>();
                    return Some(Ok(batches));
                }
                Err(error) => self.fail_from(0, error),
            }
        }
    }
}

impl<W: Work> Drop for Pipeline<W> {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Sizes from a file can be anything.
pub(crate) fn total(sizes: impl Iterator<Item = usize>) -> usize {
    sizes.fold(0, usize::saturating_add)
}

/// One array, unless its offsets, run ends or dictionary keys would overflow.
fn concatenated(arrays: Vec<ArrayRef>) -> Vec<ArrayRef> {
    let whole = without_panic(|| {
        arrow_select::concat::concat(&arrays.iter().map(AsRef::as_ref).collect_vec())
    });
    whole.map_or(arrays, |whole| vec![whole])
}
