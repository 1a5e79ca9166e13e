use std::io;

use crate::device::{DevicePtr, Queue};
use crate::{Reason, Result};

pub(crate) const HEAD_BYTES: usize = 24;

/// A compression format.
pub trait Codec: Send + Sync {
    /// Decompresses on the host. It is an error unless the result fills `output` exactly.
    fn decompress(&self, input: &[u8], output: &mut [u8]) -> io::Result<()>;

    /// The codec's kernels, if it has any.
    fn on_gpu(&self) -> Option<&dyn GpuCodec> {
        None
    }
}

/// One buffer for a [`GpuCodec`] to decompress.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Compressed {
    /// Unaligned. Readable from the 16-byte boundary before it to 16 bytes past its end.
    pub input: DevicePtr,
    /// The input's size in bytes.
    pub input_len: usize,
    /// Aligned to 16 bytes, with 16 spare bytes after its end.
    pub output: DevicePtr,
    /// The size in bytes that the output must have. Never zero.
    pub output_len: usize,
    /// A 32-bit word that is zero, and that gets a [`Fault`](super::Fault) if the input is bad.
    pub status: DevicePtr,
}

/// The kernels of a [`Codec`].
///
/// # Safety
///
/// Whatever the input's bytes, the kernels stay within each buffer's bounds, and either write the
/// whole output or set its status.
pub unsafe trait GpuCodec: Send + Sync {
    /// Whether the kernels take a buffer of these sizes that starts with `head`, which is all of it or
    /// at least 24 bytes. If not, the host decompresses it.
    fn serves(&self, head: &[u8], input_len: usize, output_len: usize) -> Result<(), Reason>;

    /// Whether the output simply is the last `output_len` bytes of `input`, so that nothing needs
    /// to run.
    fn is_verbatim(&self, _input: &[u8], _output_len: usize) -> bool {
        false
    }

    /// Adds the launches that decompress all of `buffers`.
    ///
    /// # Safety
    ///
    /// The buffers are served, are as [`Compressed`] describes, and live as long as the queue.
    unsafe fn enqueue(&self, queue: &mut Queue, buffers: &[Compressed]) -> Result<()>;
}
