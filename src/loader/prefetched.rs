//! Runs an iterator ahead on a thread of its own.

use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{self, JoinHandle};

use crate::process::Process;
use crate::{Error, Result};

/// It ends after its first error. Dropping it waits for the item in the making.
pub(super) struct Prefetched<T> {
    running: Option<(Receiver<Result<T>>, JoinHandle<()>)>,
    process: Process,
}

impl<T: Send + 'static> Prefetched<T> {
    /// `ahead` counts the item in the making, and is at least one.
    pub fn new(
        items: impl Iterator<Item = Result<T>> + Send + 'static,
        ahead: usize,
    ) -> Result<Self> {
        let (sender, receiver) = sync_channel(ahead - 1);
        let run = move || {
            for item in items {
                let has_failed = item.is_err();
                if sender.send(item).is_err() || has_failed {
                    return;
                }
            }
        };
        let thread = thread::Builder::new().name("gpudecode-loader".to_owned()).spawn(run);
        let thread =
            thread.map_err(|error| Error::Device(format!("cannot start threads: {error}")))?;
        Ok(Self { running: Some((receiver, thread)), process: Process::current() })
    }
}

impl<T> Iterator for Prefetched<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        if let Err(error) = self.process.check() {
            return self.running.take().map(std::mem::forget).map(|()| Err(error));
        }
        self.running.as_ref()?.0.recv().ok().or_else(|| {
            self.running.take()?.1.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            None
        })
    }
}

impl<T> Drop for Prefetched<T> {
    fn drop(&mut self) {
        match self.running.take() {
            Some((receiver, thread)) if self.process.check().is_ok() => {
                drop(receiver);
                // Nobody has asked for the item that may have panicked.
                let _ = thread.join();
            }
            in_child => std::mem::forget(in_child),
        }
    }
}
