//! Adds up host memory that arrow-rs will take in small steps, any of which could end the process.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Limits, Result};

/// The system is asked again whenever the total has grown by this much.
const STEP: usize = 16 << 20;
/// Mere bounds may fill only this fraction of memory, so that they seldom cause a refusal.
const HEADROOM: usize = 4;

/// The bytes of all threads that work on a pass.
#[derive(Clone, Default)]
pub(super) struct Claims(Arc<Mutex<usize>>);

/// It is withdrawn when it is dropped.
pub(super) struct Claim {
    all: Claims,
    bytes: usize,
    limits: Limits,
}

impl Claim {
    pub fn new(all: &Claims, limits: Limits) -> Self {
        Self { all: all.clone(), bytes: 0, limits }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds a bound, if there is ample room. Otherwise the caller must find the true size.
    pub fn allow(&mut self, most: usize) -> bool {
        self.add(most, |total| total.saturating_mul(HEADROOM)).is_ok()
    }

    pub fn require(&mut self, bytes: usize) -> Result<()> {
        // Buffers grow by doubling, and the system would grant all its memory, whatever is in use.
        self.add(bytes, |total| total.saturating_add(bytes.max(total / 2)))
    }

    fn add(&mut self, bytes: usize, needed: impl Fn(usize) -> usize) -> Result<()> {
        let mut all = self.all.0.lock();
        let total = *all + self.limits.check_buffer(bytes)?;
        if *all / STEP != total / STEP {
            Limits::check_all_available(needed(total))?;
        }
        (*all, self.bytes) = (total, self.bytes + bytes);
        Ok(())
    }

    pub fn withdraw(&mut self) {
        *self.all.0.lock() -= std::mem::take(&mut self.bytes);
    }

    /// What it has added so far stands until the pass ends.
    pub fn keep(&mut self) {
        self.bytes = 0;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.withdraw();
    }
}
