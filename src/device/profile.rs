//! Records when the host, the link and the kernels were busy.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use itertools::Itertools;
use parking_lot::Mutex;

use super::driver::Stamp;
use super::{Gpu, Stream};
use crate::{Error, Result};

/// A kind of work. They overlap in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// The host cuts the input, and describes it to kernels.
    Schedule,
    /// The host reads the input into pinned memory, and checks its pages there.
    Read,
    /// Bytes cross the link to the GPU.
    Upload,
    /// A codec's kernels run.
    Decompress,
    /// Other kernels run.
    Decode,
    /// Bytes cross the link to the host.
    Download,
}

/// One step on the host, one copy or one kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Span {
    /// What it is part of.
    pub stage: Stage,
    /// The kernel's or the step's. These may change between versions.
    pub name: &'static str,
    /// Tells threads apart for work on the host, and streams for the rest.
    pub lane: usize,
    /// Since the start of the profile. A kernel's includes any wait for room on the GPU.
    pub time: Range<Duration>,
}

/// Where the time went in [`Backend::profile`](crate::Backend::profile).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// From start to end.
    pub wall: Duration,
    /// In the order of their starts.
    pub spans: Vec<Span>,
}

impl Profile {
    /// How long at least one span of these stages was under way.
    pub fn busy(&self, stages: &[Stage]) -> Duration {
        let times = self.spans.iter().filter(|span| stages.contains(&span.stage));
        let joined = times.map(|span| span.time.clone()).coalesce(|all, next| {
            if next.start <= all.end {
                Ok(all.start..all.end.max(next.end))
            } else {
                Err((all, next))
            }
        });
        joined.map(|time| time.end.saturating_sub(time.start)).sum()
    }

    /// How long the link and the GPU both had nothing to do.
    pub fn idle(&self) -> Duration {
        use Stage::*;
        self.wall.saturating_sub(self.busy(&[Upload, Decompress, Decode, Download]))
    }
}

enum Clock {
    Host(Range<Instant>),
    Device([Box<dyn Stamp>; 2]),
}

#[derive(Default)]
pub(super) struct Recorder {
    is_on: AtomicBool,
    spans: Mutex<Vec<(Stage, &'static str, usize, Clock)>>,
}

/// Ends a recording even if the work panics.
struct Recording<'a>(&'a Recorder);

impl Drop for Recording<'_> {
    fn drop(&mut self) {
        self.0.spans.lock().clear();
        self.0.is_on.store(false, Ordering::Relaxed);
    }
}

impl Gpu {
    pub fn profile<T>(&self, work: impl FnOnce() -> T) -> Result<(T, Profile)> {
        if self.recorder.is_on.swap(true, Ordering::Relaxed) {
            return Err(Error::InvalidArgument("the backend is being profiled already".to_owned()));
        }
        let _recording = Recording(&self.recorder);
        let origin = self.driver.clone().stamp(self.memory_stream())?;
        self.driver.synchronize(self.memory_stream())?;
        let (start, result) = (Instant::now(), work());
        let wall = start.elapsed();

        let recorded = std::mem::take(&mut *self.recorder.spans.lock());
        let spans = recorded.into_iter().map(|(stage, name, lane, clock)| {
            let time = match clock {
                Clock::Host(time) => time.start - start..time.end - start,
                Clock::Device([from, to]) => from.since(&*origin)?..to.since(&*origin)?,
            };
            Ok(Span { stage, name, lane, time })
        });
        let mut spans = spans.collect::<Result<Vec<_>>>()?;
        spans.sort_by_key(|span| span.time.start);
        Ok((result, Profile { wall, spans }))
    }

    pub fn timed_on_host<T>(
        &self,
        stage: Stage,
        name: &'static str,
        work: impl FnOnce() -> T,
    ) -> T {
        if !self.recorder.is_on.load(Ordering::Relaxed) {
            return work();
        }
        let (start, result) = (Instant::now(), work());
        let (lane, time) = (self.threads.current_thread_index(), start..Instant::now());
        let lane = lane.map_or(0, |index| index + 1);
        self.recorder.spans.lock().push((stage, name, lane, Clock::Host(time)));
        result
    }

    pub(super) fn timed(
        &self,
        stage: Stage,
        name: &'static str,
        stream: Stream,
        enqueue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if !self.recorder.is_on.load(Ordering::Relaxed) {
            return enqueue();
        }
        let from = self.driver.clone().stamp(stream)?;
        enqueue()?;
        let clock = Clock::Device([from, self.driver.clone().stamp(stream)?]);
        let lane = self.driver.streams().iter().take_while(|&&other| other != stream).count();
        self.recorder.spans.lock().push((stage, name, lane, clock));
        Ok(())
    }
}
