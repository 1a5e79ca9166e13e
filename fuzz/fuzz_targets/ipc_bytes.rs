//! Damaged IPC files: an error or arrow-rs's result.
#![no_main]

use gpudecode_fuzz::{Dice, checks};

libfuzzer_sys::fuzz_target!(init: gpudecode_fuzz::start(), |input: &[u8]| {
    checks::damaged_ipc(&mut Dice::new(input));
});
