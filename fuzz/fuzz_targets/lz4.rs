//! LZ4 in each of its framings: an error or the reference's result.
#![no_main]

use gpudecode::registry::ids;

/// Of linked blocks of 64 KiB. The fuzzer would hardly find its checksum.
const HEADER: [u8; 7] = [0x04, 0x22, 0x4d, 0x18, 0x40, 0x40, 0xc0];

libfuzzer_sys::fuzz_target!(init: gpudecode_fuzz::start(), |input: &[u8]| {
    if let [framing, rest @ ..] = input {
        match framing % 4 {
            0 => gpudecode_fuzz::codec(ids::LZ4_RAW, rest, <[u8]>::to_vec),
            1 => gpudecode_fuzz::codec(ids::LZ4_HADOOP, rest, <[u8]>::to_vec),
            2 => gpudecode_fuzz::codec(ids::LZ4_FRAME, rest, |blocks| [&HEADER, blocks].concat()),
            _ => gpudecode_fuzz::codec(ids::LZ4_FRAME, rest, |block| {
                [&HEADER[..], &(block.len() as u32).to_le_bytes(), block, &[0; 4]].concat()
            }),
        }
    }
});
