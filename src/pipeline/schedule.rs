//! Runs a read's passes in order, and works ahead on later ones as memory allows.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::budget::{Budget, Usage};
use super::pass::{Pass, Work};
use super::{Context, PassSize, Passes};
use crate::{ColumnReport, DeviceBatch, Error, Report, Result};

/// A pass that has not begun.
pub(crate) struct Waiting<W> {
    pub output_bytes: usize,
    /// Whether it takes that memory when it begins, and not with its first wave.
    pub allocates_at_once: bool,
    pub begin: Box<dyn FnOnce() -> Result<W> + Send>,
}

type Unplanned<W> = Box<dyn Iterator<Item = Result<Waiting<W>>> + Send>;

pub(super) struct Pipeline<W: Work> {
    context: Arc<Context>,
    budget: Budget,
    running: VecDeque<Pass<W>>,
    waiting: VecDeque<Waiting<W>>,
    unplanned: Option<Unplanned<W>>,
    /// Ended the pass after the running and waiting ones, and is due when they are done.
    failure: Option<Error>,
    report: Report,
}

impl<W: Work> Passes for Pipeline<W> {
    fn report(&self) -> &Report {
        &self.report
    }

    fn stop(&mut self) {
        self.context.abandoned.store(true, Ordering::Relaxed);
        // A forked child has none of the threads that these would wait for.
        if self.context.backend.process().check().is_err() {
            std::mem::forget(std::mem::take(&mut self.running));
        }
        self.drop_from(0);
        self.failure = None;
    }
}

impl<W: Work> Pipeline<W> {
    pub fn new(
        context: Arc<Context>,
        columns: Vec<ColumnReport>,
        size: PassSize,
        passes: impl Iterator<Item = Result<Waiting<W>>> + Send + 'static,
    ) -> Self {
        Self {
            budget: Budget::new(&context, size != PassSize::WHOLE),
            context,
            running: VecDeque::new(),
            waiting: VecDeque::new(),
            unplanned: Some(Box::new(passes)),
            failure: None,
            report: Report { columns, ..Report::default() },
        }
    }

    /// What the running passes may still take.
    fn room(&self) -> Usage {
        let mut room = self.budget.room();
        for (index, pass) in self.running.iter().enumerate() {
            room.take(pass.usage(index == 0));
        }
        room
    }

    fn drop_from(&mut self, pass: usize) {
        self.running.truncate(pass);
        self.waiting.clear();
        self.unplanned = None;
    }

    fn fail_from(&mut self, pass: usize, error: Error) {
        if pass == 0 {
            self.stop();
        }
        self.drop_from(pass);
        self.failure = Some(error.at(self.context.source.place()));
    }

    /// If memory is short, all running passes start again with less at a time.
    fn recover_or_fail(&mut self, pass: usize, mut error: Error) {
        if let Error::OutOfMemory { bytes } = &mut error {
            if let Some(smaller) = self.budget.shrunk() {
                self.budget = smaller;
                while let Some(pass) = self.running.pop_back() {
                    self.waiting.push_front(pass.work.again());
                }
                return;
            }
            *bytes = self.running[pass].output_bytes.max(*bytes);
        }
        self.fail_from(pass, error);
    }

    /// Starts whatever can start, without waiting. Earlier passes choose first.
    fn advance(&mut self) {
        let mut index = 0;
        while index < self.running.len() || self.begin_pass() {
            let step = |pipeline: &mut Self| {
                let (is_front, room) = (index == 0, pipeline.room());
                pipeline.running[index].advance_waves(room, is_front, &mut pipeline.report)?;
                let room = pipeline.room();
                pipeline.running[index].advance_loads(room, is_front)?;
                // Else it could take the memory that an earlier pass still needs.
                let (has_turn, room) =
                    (pipeline.running.range(..index).all(Pass::is_launched), pipeline.room());
                Ok(has_turn
                    && pipeline.running[index].launch_wave(room, is_front, &mut pipeline.report)?)
            };
            match step(self) {
                Ok(true) => {}
                Ok(false) => index += 1,
                Err(error) => {
                    self.recover_or_fail(index, error);
                    index = self.running.len();
                }
            }
        }
    }

    fn begin_pass(&mut self) -> bool {
        self.try_begin_pass().unwrap_or_else(|error| {
            self.fail_from(self.running.len(), error);
            false
        })
    }

    fn try_begin_pass(&mut self) -> Result<bool> {
        let threads = self.context.backend.threads().current_num_threads();
        if self.running.len() > threads
            || self.running.back().is_some_and(|last| !last.work.is_cut())
        {
            return Ok(false);
        }
        if self.waiting.is_empty() {
            self.waiting.extend(self.unplanned.as_mut().and_then(Iterator::next).transpose()?);
        }
        let (is_first, room) = (self.running.is_empty(), self.room());
        let fits = |next: &mut Waiting<W>| match next.allocates_at_once {
            true => next.output_bytes < room.bytes,
            false => room.allows_load(),
        };
        let Some(next) = self.waiting.pop_front_if(|next| is_first || fits(next)) else {
            return Ok(false);
        };
        self.running.push_back(Pass::begin(&self.context, self.budget, next)?);
        Ok(true)
    }
}

impl<W: Work> Iterator for Pipeline<W> {
    type Item = Result<Vec<DeviceBatch>>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Err(error) = self.context.backend.process().check()
            && !self.context.abandoned.load(Ordering::Relaxed)
        {
            self.fail_from(0, error);
        }
        loop {
            self.advance();
            let Some(front) = self.running.front_mut() else {
                return self.failure.take().map(Err);
            };
            let step = if front.is_decoded() {
                self.context
                    .backend
                    .scheduling("finish", || front.work.finish(&mut self.report))
                    .map(Some)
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
                Err(error) => self.recover_or_fail(0, error),
            }
        }
    }
}

impl<W: Work> Drop for Pipeline<W> {
    fn drop(&mut self) {
        self.stop();
    }
}
