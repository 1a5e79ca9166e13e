//! Bulk copies between the host and the device.

use std::sync::Arc;

use arrow_buffer::Buffer;
use bytes::Bytes;
use itertools::Itertools;
use rayon::prelude::*;

use super::{DeviceBuffer, DevicePtr, Event, Gpu, SLOT_BYTES, Stage, Stream};
use crate::Result;

/// A buffer whose contents may still be on their way.
pub(crate) struct Upload {
    buffer: DeviceBuffer,
    stream: Stream,
    arrived: Option<Event>,
    /// Pinned memory of the caller's that is being copied.
    sources: Vec<Bytes>,
}

impl Upload {
    fn new(buffer: DeviceBuffer, stream: Stream) -> Self {
        Self { buffer, stream, arrived: None, sources: Vec::new() }
    }

    pub fn buffer(&self) -> &DeviceBuffer {
        &self.buffer
    }

    /// An error is left for whoever waits for the upload.
    pub fn has_arrived(&self) -> bool {
        self.arrived().is_none_or(|event| event.has_happened().unwrap_or(true))
    }

    pub(super) fn arrived(&self) -> Option<&Event> {
        self.arrived.as_ref()
    }

    fn finish(self) -> Result<DeviceBuffer> {
        self.arrived().map_or(Ok(()), Event::wait)?;
        Ok(self.buffer.clone())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.arrived.iter().for_each(Event::wait_quietly);
    }
}

/// The GPU reads slowly from a core's own cache, where a small piece would still be. This moves it to
/// the shared one.
fn demote(bytes: &[u8]) {
    const CORE_CACHE_BYTES: usize = 2 << 20;
    #[cfg(target_arch = "x86_64")]
    if bytes.len() <= CORE_CACHE_BYTES {
        for line in bytes.chunks(64) {
            // SAFETY: it is a hint, which older processors take for a no-op.
            unsafe {
                std::arch::asm!("cldemote [{}]", in(reg) line.as_ptr(), options(nostack, readonly, preserves_flags))
            }
        }
    }
}

impl Gpu {
    fn begin_upload(self: &Arc<Self>, len: usize) -> Result<Upload> {
        let stream = self.upload_stream();
        Ok(Upload::new(self.allocate(len, stream)?, stream))
    }

    /// Lets `fill` write at most a slot of pinned memory, and sends that to `target`. The caller
    /// keeps `target` until the returned event.
    fn stage(
        &self,
        target: &DeviceBuffer,
        stream: Stream,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Event> {
        self.ring.with_slot(|slot| {
            let bytes = &mut slot.block[..target.len()];
            self.timed_on_host(Stage::Read, "fill", || fill(bytes).map(|()| demote(bytes)))?;
            // SAFETY: both the slot and the caller wait for the event before reuse.
            let copy = || unsafe {
                self.driver.copy(target.address(), slot.block.address(), target.len(), stream)
            };
            let copied = self.fenced(stream, || self.timed(Stage::Upload, "copy", stream, copy))?;
            Ok(slot.busy_until.insert(copied).clone())
        })
    }

    /// Fills the whole upload, on all threads if it is large. `fill` gets each part's offset.
    fn stage_all(
        &self,
        upload: &mut Upload,
        fill: impl Fn(usize, &mut [u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        let (buffer, stream) = (&upload.buffer, upload.stream);
        let part = |index: usize| {
            let offset = index * SLOT_BYTES;
            self.stage(
                &buffer.slice(offset, SLOT_BYTES.min(buffer.len() - offset)),
                stream,
                |slot| fill(offset, slot),
            )
        };
        upload.arrived = match buffer.len().div_ceil(SLOT_BYTES) {
            0 => None,
            1 => Some(part(0)?),
            parts => Some(self.fenced(stream, || {
                self.threads.install(|| {
                    (0..parts).into_par_iter().try_for_each(|index| part(index).map(drop))
                })
            })?),
        };
        Ok(())
    }

    /// Uploads the `len` bytes, at most [`SLOT_BYTES`], that `fill` writes straight to pinned memory.
    pub fn upload_slot(
        self: &Arc<Self>,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Upload> {
        let mut upload = self.begin_upload(len)?;
        upload.arrived = Some(self.stage(&upload.buffer, upload.stream, fill)?);
        Ok(upload)
    }

    /// Uploads parts of these lengths back to back. `read(part, offset, bytes)` fetches from one.
    pub fn upload_parts(
        self: &Arc<Self>,
        lengths: impl Iterator<Item = usize> + Clone,
        read: impl Fn(usize, usize, &mut [u8]) -> Result<()> + Sync,
    ) -> Result<Upload> {
        self.stage_parts(self.begin_upload(lengths.clone().sum())?, lengths, read)
    }

    fn stage_parts(
        &self,
        mut upload: Upload,
        lengths: impl Iterator<Item = usize>,
        read: impl Fn(usize, usize, &mut [u8]) -> Result<()> + Sync,
    ) -> Result<Upload> {
        let ends = lengths
            .scan(0, |end, len| {
                *end += len;
                Some(*end)
            })
            .collect::<Vec<_>>();

        self.stage_all(&mut upload, |mut offset, mut slot| {
            while !slot.is_empty() {
                let part = ends.partition_point(|&end| end <= offset);
                let start = if part == 0 { 0 } else { ends[part - 1] };
                let (filled, rest) = slot.split_at_mut(slot.len().min(ends[part] - offset));
                read(part, offset - start, filled)?;
                (offset, slot) = (offset + filled.len(), rest);
            }
            Ok(())
        })?;
        Ok(upload)
    }

    /// Uploads `parts` back to back.
    pub fn upload(self: &Arc<Self>, parts: Vec<Bytes>) -> Result<Upload> {
        self.send(self.begin_upload(parts.iter().map(Bytes::len).sum())?, parts)
    }

    /// Copies `buffer` into a new result buffer, and waits for that.
    pub fn upload_result(self: &Arc<Self>, buffer: Buffer) -> Result<DeviceBuffer> {
        let upload = Upload::new(self.allocate_result(buffer.len())?, self.upload_stream());
        self.after_allocations()?.wait()?;
        self.send(upload, vec![buffer.into()])?.finish()
    }

    /// Stages the parts only if they are not pinned.
    fn send(&self, mut upload: Upload, parts: Vec<Bytes>) -> Result<Upload> {
        /// Below this on average, a copy for each of many runs costs more than staging them.
        const SMALLEST_COPY: usize = 64 << 10;
        let runs = parts.iter().filter(|part| !part.is_empty()).map(|part| part.as_ptr_range());
        let runs = runs.coalesce(|run, next| {
            if run.end == next.start { Ok(run.start..next.end) } else { Err((run, next)) }
        });
        let runs = runs
            .map(|run| (DevicePtr::of_host(run.start), run.end.addr() - run.start.addr()))
            .collect_vec();
        if upload.buffer.len() < runs.len().saturating_sub(1) * SMALLEST_COPY
            || !runs.iter().all(|&(start, len)| self.driver.is_pinned(start, len))
        {
            return self.stage_parts(upload, parts.iter().map(Bytes::len), |part, offset, slot| {
                slot.copy_from_slice(&parts[part][offset..][..slot.len()]);
                Ok(())
            });
        }
        upload.sources = parts;
        let (mut target, stream) = (upload.buffer.address(), upload.stream);
        let copy = |(from, len)| {
            let to = target;
            target = target.offset(len);
            // SAFETY: the upload owns both sides, and waits for the event before it lets go.
            unsafe { self.driver.copy(to, from, len, stream) }
        };
        let copy_all = || runs.into_iter().try_for_each(copy);
        upload.arrived =
            Some(self.fenced(stream, || self.timed(Stage::Upload, "copy", stream, copy_all))?);
        Ok(upload)
    }

    pub(super) fn download(&self, buffer: &DeviceBuffer) -> Result<Buffer> {
        let (threads, stream) = (self.threads()?, self.download_stream());
        let fetch = |(index, part): (usize, &mut [u8])| {
            let from = buffer.address().offset(index * SLOT_BYTES);
            self.ring.with_slot(|slot| {
                // SAFETY: the copy is waited for while both sides are still borrowed.
                let copy =
                    || unsafe { self.driver.copy(slot.block.address(), from, part.len(), stream) };
                self.fenced(stream, || self.timed(Stage::Download, "copy", stream, copy))?
                    .wait()?;
                part.copy_from_slice(&slot.block[..part.len()]);
                Ok(())
            })
        };
        self.downloads.buffer(buffer.len(), |bytes| match bytes.len() {
            0 => Ok(()),
            1..=SLOT_BYTES => fetch((0, bytes)),
            _ => {
                threads.install(|| bytes.par_chunks_mut(SLOT_BYTES).enumerate().try_for_each(fetch))
            }
        })
    }
}
