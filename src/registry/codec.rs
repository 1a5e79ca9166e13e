use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;

use super::Registry;
use crate::device::{DevicePtr, Queue, Stage};
use crate::{Limits, Place, Reason, Result};

/// A compression format.
pub trait Codec: Send + Sync {
    /// Decompresses on the host, and returns how much of `output` that filled. It is an error if
    /// the result does not fit.
    fn decompress(&self, input: &[u8], output: &mut [u8]) -> io::Result<usize>;

    /// Up to `len` bytes from the start of the output, as far as `input` is valid. It may be cut short.
    /// This spares the host the rest of a page when it needs only levels or lengths.
    fn decompress_start(&self, _input: &[u8], _len: usize) -> Vec<u8> {
        Vec::new()
    }

    /// The codec's kernels, if it has any.
    fn on_gpu(&self) -> Option<&dyn GpuCodec> {
        None
    }
}

/// What the host has learnt from a compressed buffer's headers.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    /// About how much scratch memory the kernels take. It counts against the working limit.
    pub scratch_bytes: usize,
    /// Whatever [`GpuCodec::enqueue`] needs to know, such as where blocks start.
    pub notes: Vec<u32>,
}

/// One buffer for a [`GpuCodec`] to decompress.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Compressed<'a> {
    /// Unaligned. Readable from the 16-byte boundary before it to 16 bytes past its end.
    pub input: DevicePtr,
    /// The input's size in bytes.
    pub input_len: usize,
    /// Aligned to 16 bytes. Writable up to the next multiple of that, and readable 16 bytes past its end.
    pub output: DevicePtr,
    /// The size in bytes that the output must have. Never zero.
    pub output_len: usize,
    /// A 32-bit word that is zero, and that gets a [`Fault`](super::Fault) if the input is bad. If
    /// the output would be shorter, it may get that size with the highest bit set.
    pub status: DevicePtr,
    /// From the buffer's [`Outline`].
    pub notes: &'a [u32],
}

/// The kernels of a [`Codec`].
///
/// # Safety
///
/// Whatever the input's bytes, the kernels stay within each buffer's bounds, and either write the
/// whole output or set its status.
pub unsafe trait GpuCodec: Send + Sync {
    /// Reads a buffer's headers on the host. If the kernels do not take it, the host decompresses
    /// it, and so is the one to refuse it if it is invalid.
    fn outline(&self, input: &[u8], output_len: usize) -> Result<Outline, Reason>;

    /// Whether the output simply is the last `output_len` bytes of `input`, so that nothing needs
    /// to run.
    fn is_verbatim(&self, _input: &[u8], _output_len: usize) -> bool {
        false
    }

    /// Adds the launches that decompress all of `buffers`.
    ///
    /// # Safety
    ///
    /// The buffers were outlined with these or larger output sizes, are as [`Compressed`]
    /// describes, and live as long as the queue.
    unsafe fn enqueue(&self, queue: &mut Queue, buffers: &[Compressed]) -> Result<()>;
}

/// A compressed buffer, once the host has done its part.
pub(crate) enum Prepared {
    /// The output is the input's end.
    Verbatim,
    ForKernels(Outline),
    Decompressed(Vec<u8>, Reason),
}

impl dyn Codec + '_ {
    pub(crate) fn outline(&self, id: &str, input: &[u8], size: usize) -> Result<Outline, Reason> {
        self.on_gpu().ok_or_else(|| Reason::Codec(id.to_owned()))?.outline(input, size)
    }

    /// `size` is not zero.
    pub(crate) fn prepare(
        &self,
        id: &str,
        input: &[u8],
        size: usize,
        limits: Limits,
        place: impl Fn() -> Place,
    ) -> Result<Prepared> {
        if size <= input.len() && self.on_gpu().is_some_and(|gpu| gpu.is_verbatim(input, size)) {
            return Ok(Prepared::Verbatim);
        }
        Ok(match self.outline(id, input, size) {
            Ok(outline) => Prepared::ForKernels(outline),
            Err(reason) => {
                Prepared::Decompressed(self.on_host(id, input, size..=size, limits, place)?, reason)
            }
        })
    }

    /// Decompresses to one of `sizes`, and fills up to the largest with zeros. No input stands for
    /// no output.
    pub(crate) fn on_host(
        &self,
        id: &str,
        input: &[u8],
        sizes: RangeInclusive<usize>,
        limits: Limits,
        place: impl Fn() -> Place,
    ) -> Result<Vec<u8>> {
        let mut output = limits.zeroed(*sizes.end())?;
        match if input.is_empty() { Ok(0) } else { self.decompress(input, &mut output) } {
            Ok(written) if sizes.contains(&written) => {
                // Decoders use the room after their output as scratch.
                output[written..].fill(0);
                Ok(output)
            }
            Ok(_) => Err(place().corrupt(super::Fault::BadCompression)),
            Err(error) => Err(place().corrupt(format!("{id}: {error}"))),
        }
    }
}

/// Outlined buffers, by the id of their codec.
#[derive(Default)]
pub(crate) struct Decompression<'a>(BTreeMap<&'a str, Vec<Compressed<'a>>>);

impl<'a> Decompression<'a> {
    pub fn push(&mut self, codec: &'a str, buffer: Compressed<'a>) {
        self.0.entry(codec).or_default().push(buffer);
    }

    /// # Safety
    ///
    /// As for [`GpuCodec::enqueue`].
    pub unsafe fn enqueue(self, registry: &Registry, queue: &mut Queue) -> Result<()> {
        queue.stage = Stage::Decompress;
        let result = self.0.iter().try_for_each(|(id, buffers)| {
            let kernels = registry.codec(id).and_then(|codec| codec.on_gpu());
            // SAFETY: passed on to the caller.
            unsafe { kernels.expect("they made the outlines").enqueue(queue, buffers) }
        });
        queue.stage = Stage::Decode;
        result
    }
}
