//! What all requests of a process share.

use std::io;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

use crate::device::HostPool;
use crate::process::Process;

const MOST_REQUESTS: usize = 64;
const KEPT_BYTES: usize = 256 << 20;

/// It never ends, since a store's idle connections live on its runtime. A forked child needs another.
pub(super) struct Shared {
    owner: Process,
    runtime: Runtime,
    /// They take turns in the order in which they were asked for.
    pub requests: Semaphore,
    pub buffers: HostPool,
}

static SHARED: Mutex<Option<&'static Shared>> = Mutex::new(None);

fn is_ours(shared: &&Shared) -> bool {
    shared.owner == Process::current()
}

pub(super) fn shared() -> io::Result<&'static Shared> {
    let mut known = SHARED.lock();
    if let Some(shared) = known.filter(is_ours) {
        return Ok(shared);
    }
    let shared = Shared {
        owner: Process::current(),
        runtime: Builder::new_multi_thread().thread_name("gpudecode-store").enable_all().build()?,
        requests: Semaphore::new(MOST_REQUESTS),
        buffers: HostPool::new(KEPT_BYTES),
    };
    Ok(known.insert(Box::leak(shared.into())))
}

pub(crate) fn release_memory() {
    let shared = SHARED.lock().filter(is_ours);
    shared.inspect(|shared| shared.buffers.clear());
}

/// Starts `work`, and returns what waits for it. Dropping that cancels it.
pub(super) fn spawn<T: Send + 'static, Work: Future<Output = io::Result<T>> + Send + 'static>(
    work: Work,
) -> impl FnOnce() -> io::Result<T> + Send + use<T, Work> {
    let (task, result) = work.remote_handle();
    let started = shared().map(|shared| drop(shared.runtime.spawn(task)));
    move || started.and_then(|()| pollster::block_on(result))
}
