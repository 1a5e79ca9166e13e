//! Frees memory that a consumer's queued work may still use, without making anyone wait for that.

use std::sync::{Arc, Once};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, RwLock};

use super::{Driver, Event};

const POLL: Duration = Duration::from_micros(200);
/// A loop that releases a batch in each round keeps its thread.
const LINGER: Duration = Duration::from_millis(100);

/// Whether the process is ending. The driver must not be called while it shuts down.
static EXITING: RwLock<bool> = RwLock::new(false);

extern "C" fn on_exit() {
    if let Some(mut exiting) = EXITING.try_write_for(Duration::from_secs(5)) {
        *exiting = true;
    }
}

unsafe extern "C" {
    safe fn atexit(hook: extern "C" fn()) -> i32;
}

/// Something to drop after an event or, without one, after all that the context has queued.
struct Parked(Option<Event>, #[expect(dead_code, reason = "it is only kept")] Box<dyn Send>);

#[derive(Default)]
struct State {
    parked: Vec<Parked>,
    /// Those that the thread has taken and not yet dropped.
    taken: usize,
    has_thread: bool,
}

#[derive(Default)]
pub(super) struct Reaper {
    state: Mutex<State>,
    changed: Condvar,
}

impl Reaper {
    pub fn park(
        self: &Arc<Self>,
        driver: &Arc<dyn Driver>,
        until: Option<Event>,
        kept: Box<dyn Send>,
    ) {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| _ = atexit(on_exit));
        let mut state = self.state.lock();
        state.parked.push(Parked(until, kept));
        if !state.has_thread {
            let (reaper, driver) = (self.clone(), driver.clone());
            // If there is no thread to be had, the next release tries again.
            let spawned = thread::Builder::new()
                .name("gpudecode-reaper".to_owned())
                .spawn(move || reaper.run(driver));
            state.has_thread = spawned.is_ok();
        }
        self.changed.notify_all();
    }

    /// Waits until all that is parked has been dropped, unless that takes long.
    pub fn drain(&self) {
        let is_busy = |state: &mut State| state.has_thread && state.parked.len() + state.taken > 0;
        self.changed.wait_while_for(&mut self.state.lock(), is_busy, Duration::from_secs(10));
    }

    fn run(&self, driver: Arc<dyn Driver>) {
        let mut waiting = Vec::new();
        loop {
            let mut state = self.state.lock();
            state.taken = waiting.len();
            self.changed.notify_all();
            let patience = if waiting.is_empty() { LINGER } else { POLL };
            self.changed.wait_while_for(&mut state, |state| state.parked.is_empty(), patience);
            waiting.append(&mut state.parked);
            (state.taken, state.has_thread) = (waiting.len(), !waiting.is_empty());
            drop(state);

            let exiting = EXITING.read();
            if *exiting {
                drop(exiting);
                // Unlike forgetting them, this keeps what waits in sight of a leak checker.
                loop {
                    thread::park();
                }
            }
            if waiting.is_empty() {
                return drop(driver);
            }
            // This fails while a stream is being captured, and is then tried again.
            let is_idle = waiting.iter().any(|parked| parked.0.is_none())
                && driver.synchronize_context().is_ok();
            let is_done = |event: &Event| !matches!(event.has_happened(), Ok(false));
            waiting.retain(|Parked(until, _)| !is_idle && !until.as_ref().is_some_and(is_done));
        }
    }
}
