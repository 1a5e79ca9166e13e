//! What a read's passes may take, and how that shrinks when memory is short.

use super::Context;
use crate::device::WAVE_STREAMS;

/// Below this, a smaller budget is one piece at a time.
const SMALLEST_BUDGET: usize = 32 << 20;

/// The working memory at which a wave is full. One share is left for the pieces that are loading.
pub(crate) fn wave_share(working_bytes: usize) -> usize {
    working_bytes / (WAVE_STREAMS + 1)
}

/// What passes compete for.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub loads: usize,
    /// Of the pieces that are in no wave yet.
    pub loading_bytes: usize,
    pub waves: usize,
    /// Of waves and outputs.
    pub bytes: usize,
}

impl Usage {
    pub fn take(&mut self, used: Self) {
        self.loads = self.loads.saturating_sub(used.loads);
        self.loading_bytes = self.loading_bytes.saturating_sub(used.loading_bytes);
        self.waves = self.waves.saturating_sub(used.waves);
        self.bytes = self.bytes.saturating_sub(used.bytes);
    }

    pub fn allows_load(&self) -> bool {
        self.loads > 0 && self.loading_bytes > 0
    }
}

#[derive(Clone, Copy)]
pub(super) struct Budget {
    pub bytes: usize,
    /// Whether it also covers the rows that the caller is waiting for.
    pub is_for_stream: bool,
    loads: usize,
    waves: usize,
}

impl Budget {
    pub fn new(context: &Context, is_for_stream: bool) -> Self {
        let (bytes, loads) = (context.working_bytes, context.most_loads());
        Self { bytes, is_for_stream, loads, waves: WAVE_STREAMS }
    }

    pub fn wave_share(&self) -> usize {
        wave_share(self.bytes)
    }

    pub fn room(&self) -> Usage {
        let loading_bytes = self.wave_share();
        Usage {
            loads: self.loads,
            loading_bytes,
            waves: self.waves,
            bytes: self.bytes - loading_bytes,
        }
    }

    /// Unless it already is one piece at a time.
    pub fn shrunk(self) -> Option<Self> {
        let smaller = match self.bytes.min(128 * SMALLEST_BUDGET) / 4 {
            bytes @ SMALLEST_BUDGET.. => Self { bytes, ..self },
            _ => Self { bytes: 0, loads: 0, waves: 0, ..self },
        };
        (self.waves > 0).then_some(smaller)
    }
}
