//! Any bytes as a Snappy stream: an error or the reference's result.
#![no_main]

use gpudecode::registry::ids;

libfuzzer_sys::fuzz_target!(init: gpudecode_fuzz::start(), |input: &[u8]| {
    if let [size_error, stream @ ..] = input {
        gpudecode_fuzz::codec(ids::SNAPPY, stream, *size_error);
    }
});
