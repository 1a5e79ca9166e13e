//! An emulator whose memory is counted, and whose calls can be made to fail.

use std::sync::Arc;

use gpudecode::device::Call;
use gpudecode::{Backend, BackendBuilder};
use parking_lot::Mutex;

#[derive(Default)]
pub struct Observed {
    pub device_bytes: usize,
    pub most_device_bytes: usize,
    pub pinned_bytes: usize,
    /// The device's size.
    pub capacity: Option<usize>,
    /// How many more calls that can fail succeed, before one does not.
    pub calls_to_failure: Option<usize>,
    pub failures: usize,
}

impl Observed {
    fn allows(&mut self, call: Call) -> bool {
        let is_due = !matches!(call, Call::Free(_) | Call::Unpin(_)) && {
            let left = self.calls_to_failure.take();
            self.calls_to_failure = left.and_then(|left| left.checked_sub(1));
            left == Some(0)
        };
        let overflows = |bytes| self.capacity.is_some_and(|all| self.device_bytes + bytes > all);
        if is_due || matches!(call, Call::Allocate(bytes) if overflows(bytes)) {
            self.failures += 1;
            return false;
        }
        match call {
            Call::Allocate(bytes) => self.device_bytes += bytes,
            Call::Free(bytes) => self.device_bytes -= bytes,
            Call::Pin(bytes) => self.pinned_bytes += bytes,
            Call::Unpin(bytes) => self.pinned_bytes -= bytes,
            _ => {}
        }
        self.most_device_bytes = self.most_device_bytes.max(self.device_bytes);
        true
    }
}

pub fn observed(builder: BackendBuilder) -> (Arc<Mutex<Observed>>, Backend) {
    let observed = Arc::<Mutex<Observed>>::default();
    let shared = observed.clone();
    (
        observed,
        builder.with_observed_emulator(move |call| shared.lock().allows(call)).build().unwrap(),
    )
}
