//! What reads of all formats have in common.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::device::Gpu;
use crate::report::Fallback;
use crate::source::Source;
use crate::{Backend, Dictionaries};

/// Smaller copies do not keep the link busy.
const LARGEST_PIECE: usize = 3 << 20;
/// A small read still spreads over several threads.
const SMALLEST_PIECE: usize = 256 << 10;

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
    Host,
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub backend: Backend,
    pub source: Arc<Source>,
    pub dictionaries: Dictionaries,
    pub routing: Routing,
    pub allow_fallback: bool,
}

impl Settings {
    pub fn new(backend: &Backend, source: Arc<Source>) -> Self {
        Self {
            backend: backend.clone(),
            source,
            dictionaries: Dictionaries::default(),
            routing: Routing::default(),
            allow_fallback: true,
        }
    }
}

pub(crate) struct Context {
    pub backend: Backend,
    pub source: Arc<Source>,
    pub fallback: Fallback,
    /// Jobs that have not started are then skipped.
    pub abandoned: AtomicBool,
    destination: Destination,
    routing: Routing,
}

impl Context {
    pub fn new(settings: Settings, destination: Destination) -> Arc<Self> {
        let Settings { backend, source, routing, allow_fallback, .. } = settings;
        let fallback = Fallback { is_allowed: allow_fallback, file: source.place() };
        Arc::new(Self {
            backend,
            source,
            fallback,
            abandoned: AtomicBool::new(false),
            destination,
            routing,
        })
    }

    pub fn gpu(&self) -> &Arc<Gpu> {
        self.backend.gpu().expect("only a backend with a GPU has columns on it")
    }

    /// Where a column that the CPU decoded must go, unless it stays on the host.
    pub fn result_gpu(&self) -> Option<&Arc<Gpu>> {
        self.backend.gpu().filter(|_| self.destination == Destination::Device)
    }

    /// Whether the CPU should take a read of this many decompressed bytes.
    pub fn is_too_small(&self, bytes: usize) -> bool {
        let may_choose = self.routing == Routing::Auto && self.fallback.is_allowed;
        may_choose && self.destination == Destination::Host && bytes < SMALLEST_ROUND_TRIP
    }

    /// The size of pieces in a pass of this many bytes.
    pub fn piece_bytes(&self, bytes: usize) -> usize {
        (bytes / (4 * self.backend.threads().current_num_threads()))
            .clamp(SMALLEST_PIECE, LARGEST_PIECE)
    }
}
