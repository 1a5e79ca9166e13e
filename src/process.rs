//! Tells a forked child from its parent, whose threads and CUDA state it lacks.

use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{Error, Result};

/// Unlike the process id, this takes no system call to read.
static FORKS: AtomicUsize = AtomicUsize::new(0);

extern "C" fn in_child() {
    FORKS.fetch_add(1, Ordering::Relaxed);
}

type Hook = Option<extern "C" fn()>;

unsafe extern "C" {
    safe fn pthread_atfork(before: Hook, in_parent: Hook, in_child: Hook) -> i32;
}

/// The process in which something was made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Process(usize);

impl Process {
    pub fn current() -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| _ = pthread_atfork(None, None, Some(in_child)));
        Self(FORKS.load(Ordering::Relaxed))
    }

    pub fn check(self) -> Result<()> {
        if self.0 == FORKS.load(Ordering::Relaxed) { Ok(()) } else { Err(Error::Forked) }
    }
}
