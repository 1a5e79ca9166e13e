//! Gzip: an error or the reference's result.
#![no_main]

use std::io::Read;

use gpudecode::registry::ids;

const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255];

/// The fuzzer would hardly find the checksum of what its blocks make.
fn member(blocks: &[u8]) -> Vec<u8> {
    let (mut decoder, mut output) = (flate2::bufread::DeflateDecoder::new(blocks), Vec::new());
    let used =
        decoder.read_to_end(&mut output).map_or(blocks.len(), |_| decoder.total_in() as usize);
    let trailer = [crc32fast::hash(&output), output.len() as u32].map(u32::to_le_bytes);
    [&HEADER, &blocks[..used], trailer.as_flattened()].concat()
}

libfuzzer_sys::fuzz_target!(init: gpudecode_fuzz::start(), |input: &[u8]| {
    if let [framing, rest @ ..] = input {
        gpudecode_fuzz::codec(ids::GZIP, rest, |bytes| match framing % 4 {
            0 => [&HEADER[..3], bytes].concat(),
            _ => member(bytes),
        });
    }
});
