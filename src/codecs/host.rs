//! Codecs that have no kernels, through the usual crates.

use std::io::{Error, Read, Result};

use crate::registry::Codec;

pub(super) struct HostCodec(pub fn(&[u8], &mut [u8]) -> Result<()>);

impl Codec for HostCodec {
    fn decompress(&self, input: &[u8], output: &mut [u8]) -> Result<()> {
        self.0(input, output)
    }
}

pub(super) fn check_size(written: usize, output: &[u8]) -> Result<()> {
    if written == output.len() {
        Ok(())
    } else {
        Err(Error::other("the data is not of the declared size"))
    }
}

/// Reading on to the end also makes the decoder verify its checksum.
fn read_all(mut decoder: impl Read, output: &mut [u8]) -> Result<()> {
    decoder.read_exact(output)?;
    check_size(output.len() + decoder.read(&mut [0])?, output)
}

pub(super) fn gzip(input: &[u8], output: &mut [u8]) -> Result<()> {
    read_all(flate2::bufread::MultiGzDecoder::new(input), output)
}

pub(super) fn brotli(input: &[u8], output: &mut [u8]) -> Result<()> {
    read_all(brotli_decompressor::Decompressor::new(input, 1 << 16), output)
}

pub(super) fn zstd(input: &[u8], output: &mut [u8]) -> Result<()> {
    check_size(zstd::bulk::decompress_to_buffer(input, output)?, output)
}

pub(super) fn lz4_raw(input: &[u8], output: &mut [u8]) -> Result<()> {
    check_size(lz4_flex::decompress_into(input, output).map_err(Error::other)?, output)
}

pub(super) fn lz4_frame(input: &[u8], output: &mut [u8]) -> Result<()> {
    read_all(lz4_flex::frame::FrameDecoder::new(input), output)
}

/// Writers have used three formats under this one name, and only trying tells them apart.
pub(super) fn lz4_hadoop(input: &[u8], output: &mut [u8]) -> Result<()> {
    hadoop_blocks(input, output)
        .ok_or(())
        .or_else(|()| lz4_frame(input, output))
        .or_else(|_| lz4_raw(input, output))
}

/// Blocks, each after its decompressed and its stored size, in big-endian.
fn hadoop_blocks(mut input: &[u8], mut output: &mut [u8]) -> Option<()> {
    while !input.is_empty() {
        let mut size = || Some(u32::from_be_bytes(input.split_off(..4)?.try_into().ok()?) as usize);
        let (decompressed, stored) = (size()?, size()?);
        lz4_raw(input.split_off(..stored)?, output.split_off_mut(..decompressed)?).ok()?;
    }
    output.is_empty().then_some(())
}
