//! Snappy: an error or the reference's result.
#![no_main]

use gpudecode::registry::ids;

libfuzzer_sys::fuzz_target!(init: gpudecode_fuzz::start(), |input: &[u8]| {
    gpudecode_fuzz::codec(ids::SNAPPY, input, <[u8]>::to_vec);
});
