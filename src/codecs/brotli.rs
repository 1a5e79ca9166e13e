//! Brotli, which only the host decompresses.

use std::io;

use super::read_all;
use crate::registry::Codec;

pub(super) struct Brotli;

impl Codec for Brotli {
    fn decompress(&self, input: &[u8], output: &mut [u8]) -> io::Result<usize> {
        read_all(brotli_decompressor::Decompressor::new(input, 1 << 16), output)
    }
}
