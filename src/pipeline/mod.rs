//! Reads, uploads, decompresses and decodes, all overlapped.
//!
//! A *pass* turns some row groups into one array per column. It cuts their column chunks into
//! *pieces* of whole pages, which the backend's threads load and upload. The calling thread gathers
//! loaded pieces into *waves*, and launches the kernels for all pages of a wave together while
//! later pieces are still on their way.

mod cut;
mod fallback;
mod job;
mod load;
mod output;
mod page_table;
mod pass;
mod plan;
mod wave;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

pub use plan::Routing;
pub(crate) use plan::{Destination, Read, Request};

use crate::device::WAVE_STREAMS;
use crate::{DeviceBatch, Error, Report, Result};
use pass::{Pass, Usage};

/// Enough that no thread idles while the calling thread launches a wave or waits for one.
const LOADS_PER_THREAD: usize = 3;

/// Yields each pass's batches in order, and works ahead on later passes as the limits allow.
pub(crate) struct Pipeline {
    read: Arc<Read>,
    /// The row groups of each pass that has not begun.
    waiting: VecDeque<Vec<usize>>,
    running: VecDeque<Pass>,
    /// Ended the pass after the running ones, and is due when they are done.
    failure: Option<Error>,
    report: Report,
}

impl Pipeline {
    pub fn new(read: Read, passes: Vec<Vec<usize>>) -> Self {
        let report = Report { columns: read.column_reports(), ..Report::default() };
        Self {
            read: Arc::new(read),
            waiting: passes.into(),
            running: VecDeque::new(),
            failure: None,
            report,
        }
    }

    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Ends the read.
    pub fn stop(&mut self) {
        self.read.abandoned.store(true, Ordering::Relaxed);
        self.running.clear();
        self.waiting.clear();
        self.failure = None;
    }

    /// What the running passes may still take.
    fn room(&self) -> Usage {
        let mut room = Usage {
            loads: LOADS_PER_THREAD * self.read.backend.threads().current_num_threads(),
            waves: WAVE_STREAMS,
            bytes: self.read.backend.limits().working_bytes,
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
                pipeline.running[index].launch_waves(room, index == 0, &mut pipeline.report)?;
                let room = pipeline.room();
                pipeline.running[index].start_loads(room, index == 0)
            };
            if let Err(error) = step(self) {
                self.fail_from(index, error);
            }
            index += 1;
        }
    }

    fn begin_pass(&mut self) -> bool {
        let (room, threads) = (self.room(), self.read.backend.threads().current_num_threads());
        let may_begin = |row_groups: &mut Vec<usize>| {
            self.running.back().is_none_or(|last| {
                last.is_cut()
                    && self.running.len() <= threads
                    && self.read.output_bytes(row_groups) <= room.bytes
            })
        };
        let Some(row_groups) = self.waiting.pop_front_if(may_begin) else { return false };
        self.running.push_back(Pass::new(&self.read, row_groups));
        true
    }
}

impl Iterator for Pipeline {
    type Item = Result<Vec<DeviceBatch>>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            self.advance();
            let Some(front) = self.running.front_mut() else {
                return self.failure.take().map(Err);
            };
            let step = if front.is_decoded() {
                front.finish().map(Some)
            } else {
                front.wait().map(|()| None)
            };
            match step {
                Ok(None) => {}
                Ok(Some(batches)) => {
                    self.running.pop_front();
                    self.report.rows += batches.iter().map(DeviceBatch::num_rows).sum::<usize>();
                    return Some(Ok(batches));
                }
                Err(error) => self.fail_from(0, error),
            }
        }
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.stop();
    }
}
