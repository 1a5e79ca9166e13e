//! Work on the backend's threads.

use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};
use std::thread;

use rayon::{ThreadPool, Yield};

use super::Context;
use crate::Backend;

/// Dropping a job waits for it, so that a reader leaves nothing running.
pub(crate) struct Job<T> {
    threads: Arc<ThreadPool>,
    pending: Option<Receiver<thread::Result<T>>>,
    result: Option<thread::Result<T>>,
}

impl<T: Send + 'static> Job<T> {
    pub fn spawn(context: &Arc<Context>, work: impl FnOnce() -> T + Send + 'static) -> Self {
        let (sender, receiver) = sync_channel(1);
        let (threads, context) = (context.backend.threads().clone(), context.clone());
        threads.spawn(move || {
            let wanted = !context.abandoned.load(Ordering::Relaxed);
            let result = wanted.then(|| catch_unwind(AssertUnwindSafe(work)));
            // The source is released before the reader can learn that the job has ended.
            drop(context);
            result.and_then(|result| sender.send(result).ok());
        });
        Self { threads, pending: Some(receiver), result: None }
    }
}

impl<T> Job<T> {
    pub fn is_done(&mut self) -> bool {
        match self.pending.as_ref().map(Receiver::try_recv) {
            Some(Err(TryRecvError::Empty)) => return false,
            Some(received) => (self.pending, self.result) = (None, received.ok()),
            None => {}
        }
        true
    }

    pub fn wait(&mut self) {
        // A caller that is one of the pool's threads may be the only one free to run the job.
        while self.threads.current_thread_index().is_some() && !self.is_done() {
            if self.threads.yield_now() != Some(Yield::Executed) {
                thread::yield_now();
            }
        }
        if let Some(receiver) = self.pending.take() {
            self.result = receiver.recv().ok();
        }
    }

    /// A panic in the caller's own source or codec goes on in the caller's thread.
    pub fn join(mut self) -> T {
        self.wait();
        let result = self.result.take().expect("only the jobs of an abandoned read are skipped");
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl<T> Drop for Job<T> {
    fn drop(&mut self) {
        self.wait();
    }
}

/// Is freed on the backend's threads, where the caller does not wait for that.
#[derive(Clone)]
pub(crate) struct FreedLater<T: Send + 'static>(Option<T>, Backend);

impl<T: Send> FreedLater<T> {
    pub fn new(value: T, backend: &Backend) -> Self {
        Self(Some(value), backend.clone())
    }
}

impl<T: Send> Deref for FreedLater<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only dropping takes it")
    }
}

impl<T: Send> Drop for FreedLater<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        if self.1.process().check().is_ok() {
            self.1.threads().spawn(|| drop(value));
        }
    }
}
