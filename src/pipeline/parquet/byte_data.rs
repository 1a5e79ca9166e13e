//! The bytes of a leaf of byte arrays while they are being written.

use std::sync::Arc;

use crate::Result;
use crate::device::{DeviceBuffer, Event, Gpu, Queue};
use crate::registry::Sink;

/// Their total is known only after the last wave, so the buffer is sized by estimate, and moved if
/// that was wrong.
pub(super) struct ByteData {
    buffer: Option<DeviceBuffer>,
    len: usize,
    rows: usize,
    all_rows: usize,
    /// The total according to the footer.
    recorded: Option<usize>,
    /// What the estimate of the pass's output allows for.
    foreseen: usize,
}

impl ByteData {
    pub fn new(all_rows: usize, recorded: Option<usize>, foreseen: usize) -> Self {
        Self { buffer: None, len: 0, rows: 0, all_rows, recorded, foreseen }
    }

    /// What [`Self::append`] would allocate beyond what was foreseen or is there.
    pub fn unforeseen(&self, rows: usize, bytes: usize) -> usize {
        let capacity = self.buffer.as_ref().map_or(0, DeviceBuffer::len);
        match self.len + bytes {
            len if len <= capacity => 0,
            len => self.estimate(self.rows + rows, len).saturating_sub(capacity.max(self.foreseen)),
        }
    }

    /// Makes room for more rows. `writers` are the ends of the work that may be writing earlier ones.
    pub fn append(
        &mut self,
        gpu: &Arc<Gpu>,
        rows: usize,
        bytes: usize,
        queue: &mut Queue,
        writers: &[Event],
    ) -> Result<Sink> {
        let start = self.len;
        (self.len, self.rows) = (self.len + bytes, self.rows + rows);
        let buffer = match self.buffer.take() {
            Some(buffer) if self.len <= buffer.len() => buffer,
            outgrown => {
                let buffer = gpu.allocate_result(self.estimate(self.rows, self.len))?;
                if let Some(outgrown) = outgrown.filter(|_| start > 0) {
                    queue.after_allocations()?;
                    writers.iter().for_each(|event| queue.after(event));
                    queue.copy(&buffer, &outgrown.slice(0, start));
                }
                buffer
            }
        };
        queue.borrow(&buffer);
        Ok(Sink { data: self.buffer.insert(buffer).address(), start: start as u64 })
    }

    /// Neither the footer nor the first rows are trusted far beyond what has been measured.
    fn estimate(&self, rows: usize, len: usize) -> usize {
        const MOST_GROWTH: usize = 8;
        let rows_left = (self.all_rows - rows) as f64;
        let more = 1.125 * len as f64 * rows_left / rows.max(1) as f64;
        let expected = len.saturating_add(more as usize);
        let plausible = |&recorded: &usize| (len..=expected.saturating_mul(2)).contains(&recorded);
        self.recorded.filter(plausible).unwrap_or(expected.min(len.saturating_mul(MOST_GROWTH)))
    }

    pub fn finish(self, gpu: &Arc<Gpu>) -> Result<DeviceBuffer> {
        self.buffer.map_or_else(|| gpu.allocate_result(0), |buffer| fitted(gpu, buffer, self.len))
    }
}

/// The start of a finished buffer, copied if most of its memory would be wasted.
pub(super) fn fitted(gpu: &Arc<Gpu>, buffer: DeviceBuffer, len: usize) -> Result<DeviceBuffer> {
    if buffer.len() == len {
        return Ok(buffer);
    }
    let used = buffer.slice(0, len);
    if buffer.len() <= len.saturating_mul(2) { Ok(used) } else { joined(gpu, &[used]) }
}

/// Finished buffers, one after another.
pub(super) fn joined(gpu: &Arc<Gpu>, parts: &[DeviceBuffer]) -> Result<DeviceBuffer> {
    let whole = gpu.allocate_result(parts.iter().map(DeviceBuffer::len).sum())?;
    let (mut queue, mut at) = (Queue::new(gpu), 0);
    queue.after_allocations()?;
    for part in parts.iter().filter(|part| !part.is_empty()) {
        queue.copy(&whole.slice(at, part.len()), part);
        at += part.len();
    }
    queue.submit()?.wait()?;
    Ok(whole)
}
