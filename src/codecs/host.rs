//! Decompression on the host, through the usual crates.

use std::io::{Error, Read, Result};

use crate::registry::Codec;

pub(super) struct Brotli;

impl Codec for Brotli {
    fn decompress(&self, input: &[u8], output: &mut [u8]) -> Result<usize> {
        read_all(brotli_decompressor::Decompressor::new(input, 1 << 16), output)
    }
}

pub(super) struct HostCodec(pub fn(&[u8], &mut [u8]) -> Result<usize>);

impl Codec for HostCodec {
    fn decompress(&self, input: &[u8], output: &mut [u8]) -> Result<usize> {
        self.0(input, output)
    }
}
pub(super) fn gzip(input: &[u8], output: &mut [u8]) -> Result<usize> {
    read_all(flate2::bufread::MultiGzDecoder::new(input), output)
}
pub(super) fn zstd(input: &[u8], output: &mut [u8]) -> Result<usize> {
    zstd::bulk::decompress_to_buffer(input, output)
}

/// Reading on to the end also makes the decoder verify its checksum.
pub(super) fn read_all(mut decoder: impl Read, output: &mut [u8]) -> Result<usize> {
    let (mut written, mut beyond) = (0, [0]);
    loop {
        let is_full = written == output.len();
        match decoder.read(if is_full { &mut beyond } else { &mut output[written..] })? {
            0 => return Ok(written),
            _ if is_full => return Err(Error::other("the data is longer than declared")),
            read => written += read,
        }
    }
}
