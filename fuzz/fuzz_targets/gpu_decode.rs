//! Valid trees, Parquet files with selections, and IPC files: kernels must serve them, and give the CPU's result.
#![no_main]

use gpudecode_fuzz::{Dice, checks};

libfuzzer_sys::fuzz_target!(init: gpudecode_fuzz::start(), |input: &[u8]| {
    let dice = &mut Dice::new(input);
    match dice.roll(0..6) {
        0 | 1 => checks::encoded_tree(dice),
        2 | 3 => checks::parquet_file(dice),
        4 => checks::parquet_selection(dice),
        _ => checks::ipc_file(dice),
    }
});
