//! Any bytes as an LZ4 frame or as its one block: an error or the reference's result.
#![no_main]

use gpudecode::registry::ids;

/// Of linked blocks of 64 KiB. The fuzzer would hardly find its checksum.
const HEADER: [u8; 7] = [0x04, 0x22, 0x4d, 0x18, 0x40, 0x40, 0xc0];

libfuzzer_sys::fuzz_target!(init: gpudecode_fuzz::start(), |input: &[u8]| {
    if let [size_error, wrapping, bytes @ ..] = input {
        let frame = match wrapping % 4 {
            0 => bytes.to_vec(),
            1 => [&HEADER, bytes].concat(),
            _ => [&HEADER[..], &(bytes.len() as u32).to_le_bytes(), bytes, &[0; 4]].concat(),
        };
        gpudecode_fuzz::codec(ids::LZ4_FRAME, &frame, *size_error);
    }
});
