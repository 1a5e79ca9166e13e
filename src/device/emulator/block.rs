//! Runs a grid one block at a time, each thread a fiber. The other half is kernels/emulator/cuda.h.
//!
//! Blocks, warps and lanes run in an order shuffled by a seed, which exposes missing barriers.

use std::ptr;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use parking_lot::Mutex;

use crate::device::EmulatorEntry;

const LANES: usize = 32;
const STACK_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
#[allow(dead_code, reason = "kernels make these values")]
enum Scope {
    Warp,
    Block,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stop {
    Exited,
    Meeting { scope: Scope, line: u32 },
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Meeting {
    values: [u64; LANES],
    votes: u32,
}

type Suspend = Yielder<*const Meeting, (Stop, u64)>;
type Fiber<'a> = Coroutine<*const Meeting, (Stop, u64), (), &'a mut DefaultStack>;

/// Kernels keep shared memory in statics, so only the holder of this lock runs one.
static STACKS: Mutex<Vec<DefaultStack>> = Mutex::new(Vec::new());
/// Thread, block, and the numbers of blocks and of threads.
#[unsafe(export_name = "gpudecode_emulator_position")]
static mut POSITION: [u32; 4] = [0; 4];
static mut RUNNING: *const Suspend = ptr::null();

/// The block and the thread within it that the emulator is running, for an
/// [`EmulatorEntry`] that is written in Rust.
///
/// # Safety
///
/// Only such an entry may call this.
pub unsafe fn emulated_thread() -> (usize, usize) {
    // SAFETY: an entry runs under the lock.
    unsafe { (POSITION[1] as usize, POSITION[0] as usize) }
}

/// Suspends the calling thread until the rest of its warp or block has come to the same line.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpudecode_emulator_meet(
    scope: Scope,
    value: u64,
    line: u32,
) -> *const Meeting {
    // SAFETY: only fibers call this, under the lock, and each has set `RUNNING` to its own yielder.
    unsafe {
        let own = RUNNING;
        let meeting = (*own).suspend((Stop::Meeting { scope, line }, value));
        RUNNING = own;
        meeting
    }
}

/// # Safety
///
/// The kernel is sound to run with these arguments.
pub(super) unsafe fn run_grid(
    entry: EmulatorEntry,
    args: &[u8],
    blocks: u32,
    threads: u32,
) -> Result<(), String> {
    let mut stacks = STACKS.lock();
    while stacks.len() < threads as usize {
        stacks.push(DefaultStack::new(STACK_BYTES).map_err(|error| error.to_string())?);
    }
    let mut random = fastrand::Rng::with_seed(u64::from(blocks) << 32 | u64::from(threads));
    let args = args.as_ptr();
    for block in shuffled(blocks as usize, &mut random) {
        let thread = move |own: &Suspend, _| {
            // SAFETY: the lock is held. The rest is passed on to the caller.
            unsafe {
                RUNNING = own;
                entry(args);
            }
        };
        // SAFETY: the fibers, which borrow the stacks and arguments, end with this iteration.
        let fibers = stacks[..threads as usize]
            .iter_mut()
            .map(|stack| unsafe { Coroutine::with_stack_unchecked(stack, thread) });
        let mut running = Block { fibers: fibers.collect(), number: block as u32, blocks };
        running.run(&mut random).map_err(|fault| format!("block {block}: {fault}"))?;
    }
    Ok(())
}

fn shuffled(count: usize, random: &mut fastrand::Rng) -> Vec<usize> {
    let mut order: Vec<usize> = (0..count).collect();
    random.shuffle(&mut order);
    order
}

struct Block<'a> {
    fibers: Vec<Fiber<'a>>,
    number: u32,
    blocks: u32,
}

impl Block<'_> {
    fn run(&mut self, random: &mut fastrand::Rng) -> Result<(), String> {
        let lanes = shuffled(LANES, random);
        let mut barrier = Meeting::default();
        loop {
            let (mut first_stop, mut votes) = (None, 0);
            for warp in shuffled(self.fibers.len() / LANES, random) {
                let (stop, warp_votes) = self.run_warp(warp, &lanes, barrier)?;
                agree(&mut first_stop, warp * LANES, stop)?;
                votes |= warp_votes;
            }
            if matches!(first_stop, None | Some((_, Stop::Exited))) {
                return Ok(());
            }
            barrier.votes = votes;
        }
    }

    /// Runs a warp to its next barrier or its end.
    fn run_warp(
        &mut self,
        warp: usize,
        lanes: &[usize],
        mut last: Meeting,
    ) -> Result<(Stop, u32), String> {
        loop {
            let (mut first_stop, mut next) = (None, Meeting::default());
            for &lane in lanes {
                let thread = warp * LANES + lane;
                // SAFETY: the lock is held, and no fiber is running.
                unsafe {
                    POSITION = [thread as u32, self.number, self.blocks, self.fibers.len() as u32]
                };
                let (stop, value) = match self.fibers[thread].resume(&last) {
                    CoroutineResult::Yield(stopped) => stopped,
                    CoroutineResult::Return(()) => (Stop::Exited, 0),
                };
                agree(&mut first_stop, thread, stop)?;
                next.values[lane] = value;
                next.votes |= u32::from(value != 0) << lane;
            }
            match first_stop {
                Some((_, Stop::Meeting { scope: Scope::Warp, .. })) => last = next,
                other => return Ok((other.map_or(Stop::Exited, |(_, stop)| stop), next.votes)),
            }
        }
    }
}

impl Drop for Block<'_> {
    fn drop(&mut self) {
        for fiber in &mut self.fibers {
            // SAFETY: kernels have nothing on their stacks that needs to be dropped.
            unsafe { fiber.force_reset() };
        }
    }
}

/// Fails if threads that must meet have stopped at different places.
fn agree(first: &mut Option<(usize, Stop)>, thread: usize, stop: Stop) -> Result<(), String> {
    match *first.get_or_insert((thread, stop)) {
        (_, expected) if expected == stop => Ok(()),
        (other, expected) => {
            Err(format!("threads diverge: {other} at {expected:?}, {thread} at {stop:?}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Threads from the one that `args` names on skip a barrier.
    unsafe extern "C" fn partial_barrier(args: *const u8) {
        // SAFETY: this runs as a fiber, with one byte of arguments.
        unsafe {
            if POSITION[0] < u32::from(*args) {
                gpudecode_emulator_meet(Scope::Block, 0, 7);
            }
        }
    }

    #[test]
    fn a_barrier_that_some_threads_miss_is_a_fault() {
        // SAFETY: the kernel only reads its argument.
        let run = |arriving| unsafe { run_grid(partial_barrier, &[arriving], 2, 64) };
        assert!(run(5).is_err_and(|fault| fault.contains("diverge")));
        assert!(run(32).is_err_and(|fault| fault.contains("line: 7")));
        assert_eq!(run(64), Ok(()));
    }
}
