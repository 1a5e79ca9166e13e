//! Waiting for the library's threads, which may need the GIL.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

const SIGNAL_INTERVAL: Duration = Duration::from_millis(20);
const SHUTTING_DOWN: &str = "Python is shutting down";

/// For calls from those threads.
pub fn with_gil<T>(work: impl FnOnce(Python) -> PyResult<T>) -> PyResult<T> {
    Python::try_attach(work).unwrap_or_else(|| Err(PyRuntimeError::new_err(SHUTTING_DOWN)))
}

/// Only the main thread sees signals, so it leaves the work to another and watches for them.
pub fn interruptibly<T: Send>(
    py: Python,
    cancel: impl Fn() + Sync,
    work: impl FnOnce() -> T + Send,
) -> PyResult<T> {
    let cancel = &cancel;
    py.detach(|| {
        std::thread::scope(|scope| {
            let (sender, receiver) = channel();
            let worker = scope.spawn(move || sender.send(work()).is_ok());
            loop {
                match receiver.recv_timeout(SIGNAL_INTERVAL) {
                    Ok(result) => return Ok(result),
                    Err(RecvTimeoutError::Timeout) => {
                        Python::attach(|py| py.check_signals()).inspect_err(|_| cancel())?
                    }
                    Err(RecvTimeoutError::Disconnected) => {
                        std::panic::resume_unwind(worker.join().expect_err("it sent nothing"))
                    }
                }
            }
        })
    })
}

/// Whoever advances or drops these batches must not hold the GIL, if their threads call Python.
pub struct Detached<Batches: Send> {
    pub batches: Option<Batches>,
    pub needs_gil: bool,
}

impl<Batches: Send> Detached<Batches> {
    /// Gives `None` while Python shuts down.
    fn with_batches<T: Send>(
        &mut self,
        work: impl FnOnce(&mut Option<Batches>) -> T + Send,
    ) -> Option<T> {
        if self.needs_gil {
            Python::try_attach(|py| py.detach(|| work(&mut self.batches)))
        } else {
            Some(work(&mut self.batches))
        }
    }
}

impl<T: Send, Batches: Iterator<Item = gpudecode::Result<T>> + Send> Iterator
    for Detached<Batches>
{
    type Item = gpudecode::Result<T>;

    fn next(&mut self) -> Option<Self::Item> {
        let ended = || Some(Err(gpudecode::Error::InvalidArgument(SHUTTING_DOWN.to_owned())));
        self.with_batches(|batches| batches.as_mut()?.next()).unwrap_or_else(ended)
    }
}

impl<Batches: Send> Drop for Detached<Batches> {
    fn drop(&mut self) {
        self.with_batches(|batches| *batches = None);
        // At shutdown, those threads may never get the GIL.
        std::mem::forget(self.batches.take());
    }
}
