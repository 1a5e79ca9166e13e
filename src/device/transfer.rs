//! Bulk copies between the host and the device.

use std::sync::Arc;

use arrow_buffer::Buffer;
use bytes::{Buf, Bytes};
use rayon::prelude::*;

use super::{DeviceBuffer, DevicePtr, Event, Gpu, SLOT_BYTES, Stream};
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

impl Gpu {
    fn begin_upload(self: &Arc<Self>, len: usize) -> Result<Upload> {
        let stream = self.upload_stream();
        Ok(Upload::new(self.allocate(len, stream)?, stream))
    }

    /// Lets `fill` write at most a slot of pinned memory, and sends that to `offset` in the upload.
    fn stage(
        &self,
        upload: &mut Upload,
        offset: usize,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let target = upload.buffer.slice(offset, len).address();
        self.ring.with_slot(|slot| {
            fill(&mut slot.block[..len])?;
            // SAFETY: both the slot and the upload wait for the event before reuse.
            let copy =
                || unsafe { self.driver.copy(target, slot.block.address(), len, upload.stream) };
            upload.arrived = Some(self.fenced(upload.stream, copy)?);
            slot.busy_until.clone_from(&upload.arrived);
            Ok(())
        })
    }

    fn stage_all(&self, upload: &mut Upload, mut parts: Vec<Bytes>) -> Result<()> {
        let len = upload.buffer.len();
        parts.reverse();
        for offset in (0..len).step_by(SLOT_BYTES) {
            self.stage(upload, offset, SLOT_BYTES.min(len - offset), |mut slot| {
                while let Some(part) = parts.last_mut().filter(|_| !slot.is_empty()) {
                    let (filled, rest) = slot.split_at_mut(part.len().min(slot.len()));
                    part.copy_to_slice(filled);
                    slot = rest;
                    parts.pop_if(|part| part.is_empty());
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Uploads the `len` bytes, at most [`SLOT_BYTES`], that `fill` writes straight to pinned memory.
    pub fn upload_with(
        self: &Arc<Self>,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Upload> {
        let mut upload = self.begin_upload(len)?;
        self.stage(&mut upload, 0, len, fill)?;
        Ok(upload)
    }

    /// Uploads `parts` back to back, without staging if they are pinned.
    pub fn upload(self: &Arc<Self>, parts: Vec<Bytes>) -> Result<Upload> {
        let mut upload = self.begin_upload(parts.iter().map(Bytes::len).sum())?;
        if !parts.iter().all(|part| self.driver.is_pinned(part)) {
            self.stage_all(&mut upload, parts)?;
            return Ok(upload);
        }
        upload.sources = parts;
        let mut target = upload.buffer.address();
        upload.arrived = Some(self.fenced(upload.stream, || {
            upload.sources.iter().try_for_each(|part| {
                let to = target;
                target = target.offset(part.len());
                // SAFETY: the upload owns both sides, and waits for the event before it lets go.
                unsafe {
                    self.driver.copy(
                        to,
                        DevicePtr::of_host(part.as_ptr()),
                        part.len(),
                        upload.stream,
                    )
                }
            })
        })?);
        Ok(upload)
    }

    /// Copies `buffer` into a new result buffer, and waits for that.
    pub fn upload_result(self: &Arc<Self>, buffer: Buffer) -> Result<DeviceBuffer> {
        let mut upload = Upload::new(self.allocate_result(buffer.len())?, self.upload_stream());
        self.record(self.memory_stream())?.wait()?;
        self.stage_all(&mut upload, vec![buffer.into()])?;
        upload.finish()
    }

    pub(super) fn download(&self, buffer: &DeviceBuffer) -> Result<Buffer> {
        let stream = self.download_stream();
        let fetch = |(index, part): (usize, &mut [u8])| {
            let from = buffer.address().offset(index * SLOT_BYTES);
            self.ring.with_slot(|slot| {
                // SAFETY: the copy is waited for while both sides are still borrowed.
                let copy =
                    || unsafe { self.driver.copy(slot.block.address(), from, part.len(), stream) };
                self.fenced(stream, copy)?.wait()?;
                part.copy_from_slice(&slot.block[..part.len()]);
                Ok(())
            })
        };
        self.downloads.buffer(buffer.len(), |bytes| match bytes.len() {
            0 => Ok(()),
            1..=SLOT_BYTES => fetch((0, bytes)),
            _ => self
                .threads
                .install(|| bytes.par_chunks_mut(SLOT_BYTES).enumerate().try_for_each(fetch)),
        })
    }
}
