//! What reads of all formats have in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use arrow_schema::Field;
use rayon::prelude::*;

use crate::device::{Gpu, SLOT_BYTES};
use crate::report::Fallback;
use crate::source::Source;
use crate::{Backend, ColumnReport, DecodeOptions, Decoder, Dictionaries, Report, Result};

/// Smaller copies do not keep the link busy.
const LARGEST_PIECE: usize = 3 << 20;
/// Pinned bytes need no slot, and each copy costs the link a few microseconds.
const LARGEST_PINNED_PIECE: usize = 16 << 20;
/// Enough that no thread idles while the calling thread launches a wave or waits for one.
const LOADS_PER_THREAD: usize = 3;
/// Enough that the link does not idle meanwhile.
const PINNED_LOADS: usize = 16;
/// A small read still spreads over several threads.
pub(super) const SMALLEST_PIECE: usize = 256 << 10;

/// Below this many bytes, arrow-rs delivers host batches sooner than a round trip through
/// the GPU. docs/performance.md has the measurement.
const SMALLEST_ROUND_TRIP: usize = 3 << 20;

/// How to choose between the GPU and the CPU for a column that both can decode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Routing {
    /// Whichever is expected to finish sooner.
    #[default]
    Auto,
    /// Kernels for all that they can serve.
    Gpu,
}

/// Where the caller wants the result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Destination {
    Device,
    Host { batch_rows: usize },
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub backend: Backend,
    pub source: Arc<Source>,
    pub dictionaries: Dictionaries,
    pub routing: Routing,
    pub allow_fallback: bool,
    pub host_columns: Vec<String>,
    pub working_bytes: usize,
}

impl Settings {
    pub fn new(backend: &Backend, source: Arc<Source>) -> Self {
        Self {
            backend: backend.clone(),
            source,
            dictionaries: Dictionaries::default(),
            routing: Routing::default(),
            allow_fallback: true,
            host_columns: Vec::new(),
            working_bytes: backend.limits().working_bytes,
        }
    }
}

pub(crate) struct Context {
    pub backend: Backend,
    pub source: Arc<Source>,
    pub fallback: Fallback,
    pub working_bytes: usize,
    /// Jobs that have not started are then skipped.
    pub abandoned: AtomicBool,
    /// Of kernels that ran outside waves, and are not in the report yet.
    pub launches: AtomicUsize,
    /// Those of a stream overlap, so that each need not spread over all threads.
    pub passes: AtomicUsize,
    pub destination: Destination,
    routing: Routing,
    pub is_pinned: bool,
    host_columns: Vec<String>,
}

impl Context {
    pub fn new(settings: Settings, destination: Destination) -> Result<Arc<Self>> {
        settings.backend.process().check()?;
        let Settings {
            backend, source, routing, allow_fallback, working_bytes, host_columns, ..
        } = settings;
        let fallback = Fallback { is_allowed: allow_fallback, file: source.place() };
        let is_pinned = backend.gpu().is_some_and(|gpu| source.is_pinned(gpu));
        Ok(Arc::new(Self {
            is_pinned,
            host_columns,
            backend,
            source,
            fallback,
            working_bytes,
            abandoned: AtomicBool::new(false),
            launches: AtomicUsize::new(0),
            passes: AtomicUsize::new(1),
            destination,
            routing,
        }))
    }

    pub fn gpu(&self) -> &Arc<Gpu> {
        self.backend.gpu().expect("only a backend with a GPU has columns on it")
    }

    /// Where a column that the CPU decoded must go, unless it stays on the host.
    pub fn result_gpu(&self, column: &Field) -> Option<&Arc<Gpu>> {
        self.backend
            .gpu()
            .filter(|_| self.destination == Destination::Device && !self.keeps_on_host(column))
    }

    /// Runs kernels on a column's decoded arrays.
    pub fn on_gpu<T>(&self, column: &str, work: impl FnOnce(&mut Decoder) -> T) -> T {
        let mut report = Report { columns: vec![ColumnReport::new(column)], ..Report::default() };
        let (gpu, options) = (self.backend.gpu(), DecodeOptions::default());
        let result =
            work(&mut Decoder::new(&self.backend, gpu, options, &self.fallback, &mut report, 0));
        self.launches.fetch_add(report.kernel_launches, Ordering::Relaxed);
        result
    }

    /// Uses the backend's threads if the work waits for something. The first error wins.
    pub fn map<I: Send, T: Send>(
        &self,
        items: Vec<I>,
        waits: bool,
        work: impl Fn(I) -> Result<T> + Send + Sync,
    ) -> Result<Vec<T>> {
        if !waits || items.len() < 2 {
            return items.into_iter().map(work).collect();
        }
        let results: Vec<_> =
            self.backend.threads().install(|| items.into_par_iter().map(work).collect());
        results.into_iter().collect()
    }

    pub fn keeps_on_host(&self, column: &Field) -> bool {
        self.host_columns.contains(column.name())
    }

    /// Whether the CPU should take a read of this many decompressed bytes.
    pub fn is_too_small(&self, bytes: impl FnOnce() -> usize) -> bool {
        let may_choose = self.routing == Routing::Auto && self.fallback.is_allowed;
        may_choose && self.destination != Destination::Device && bytes() < SMALLEST_ROUND_TRIP
    }

    /// The size of pieces in a pass of this many bytes.
    pub fn piece_bytes(&self, bytes: usize) -> usize {
        let bytes = bytes.saturating_mul(self.passes.load(Ordering::Relaxed));
        let largest = if self.is_pinned { LARGEST_PINNED_PIECE } else { LARGEST_PIECE };
        (bytes / (4 * self.backend.threads().current_num_threads())).clamp(SMALLEST_PIECE, largest)
    }

    /// What a piece may grow to rather than have a part cut.
    pub fn largest_whole(&self, piece_bytes: usize) -> usize {
        (piece_bytes * 3 / 2).min(if self.is_pinned { usize::MAX } else { SLOT_BYTES })
    }

    /// How many pieces may be loading, or waiting for a wave.
    pub fn most_loads(&self) -> usize {
        if self.is_pinned {
            PINNED_LOADS
        } else {
            LOADS_PER_THREAD * self.backend.threads().current_num_threads()
        }
    }
}
