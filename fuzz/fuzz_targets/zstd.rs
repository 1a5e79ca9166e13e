//! Zstandard: an error or the reference's result.
#![no_main]

use gpudecode::registry::ids;

/// With a window of 1 MiB, and no size.
const HEADER: [u8; 6] = [0x28, 0xb5, 0x2f, 0xfd, 0x00, 0x50];
/// A raw block, so that matches have something to copy.
const HISTORY: [u8; 11] = [0x40, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8];

libfuzzer_sys::fuzz_target!(init: gpudecode_fuzz::start(), |input: &[u8]| {
    if let [framing, rest @ ..] = input {
        gpudecode_fuzz::codec(ids::ZSTD, rest, |bytes| match framing % 4 {
            0 => [&HEADER[..4], bytes].concat(),
            1 => [&HEADER, bytes].concat(),
            _ => {
                let last_and_compressed = (8 * bytes.len() + 5).to_le_bytes();
                [&HEADER[..], &HISTORY, &last_and_compressed[..3], bytes].concat()
            }
        });
    }
});
