//! Decompresses many buffers at once.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_buffer::Buffer;
use arrow_schema::DataType;
use bytes::Bytes;
use itertools::Itertools;
use rayon::prelude::*;

use crate::describe::types::value_width;
use crate::device::{DeviceBuffer, DevicePtr, Gpu, Queue, ReadBack, WAVE_STREAMS};
use crate::pipeline::{WAVE_BYTES, wave_share};
use crate::registry::{Compressed, Decompression, Fault, Outline};
use crate::{Backend, DeviceArray, Error, Place, Reason, Result};

/// One buffer for [`Backend::decompress`].
#[derive(Clone, Debug)]
#[must_use]
pub struct CompressedItem<'a> {
    codec: &'a str,
    bytes: Bytes,
    size: usize,
    data_type: DataType,
    fills_tail: bool,
}

impl<'a> CompressedItem<'a> {
    /// `bytes` decompress to `size` bytes with the registered codec of this id.
    pub fn new(codec: &'a str, bytes: impl Into<Bytes>, size: usize) -> Self {
        Self { codec, bytes: bytes.into(), size, data_type: DataType::UInt8, fills_tail: false }
    }

    /// The output's type, `UInt8` by default. Its values must be of one width, which divides the
    /// size in bytes.
    pub fn with_type(self, data_type: DataType) -> Self {
        Self { data_type, ..self }
    }

    /// With `true`, output that falls short of the size is no error, and the rest is zero.
    pub fn with_zero_filled_tail(self, fills_tail: bool) -> Self {
        Self { fills_tail, ..self }
    }

    fn rows(&self) -> Option<usize> {
        match value_width(&self.data_type)? {
            0 => self.size.checked_mul(8),
            width => self.size.is_multiple_of(width).then(|| self.size / width),
        }
    }

    fn output(&self, buffer: DeviceBuffer, on_host: Option<Reason>) -> Decompressed {
        let rows = self.rows().expect("it was checked");
        // SAFETY: any bytes are valid values of one width, and results are aligned.
        let array =
            unsafe { DeviceArray::new_unchecked(self.data_type.clone(), rows, None, vec![buffer]) };
        Decompressed { array, on_host }
    }
}

/// One result of [`Backend::decompress`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Decompressed {
    /// On the backend's device. Neighbours in a call may share an allocation.
    pub array: DeviceArray,
    /// Why the host decompressed it, if it did.
    pub on_host: Option<Reason>,
}

enum Stage {
    Outlined(Outline),
    Done(Result<Decompressed>),
}

impl Backend {
    /// Decompresses many buffers to this backend's device, with few launches. A bad item gets an
    /// error of its own and affects no other; only a failure of the device fails the call.
    ///
    /// ```
    /// use arrow_schema::DataType;
    /// use gpudecode::{Backend, CompressedItem, Device, registry::ids};
    ///
    /// let bytes = zstd::bulk::compress(&[0; 4000], 3)?;
    /// let items = [
    ///     CompressedItem::new(ids::ZSTD, bytes.clone(), 4000).with_type(DataType::Float32),
    ///     CompressedItem::new(ids::ZSTD, bytes, 3999),
    /// ];
    /// let results = Backend::new(Device::Auto)?.decompress(&items)?;
    /// assert_eq!(results[0].as_ref().unwrap().array.len(), 1000);
    /// assert!(results[1].is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn decompress(&self, items: &[CompressedItem]) -> Result<Vec<Result<Decompressed>>> {
        self.process().check()?;
        let begin = |item| self.begin(item).unwrap_or_else(|error| Stage::Done(Err(error)));
        let mut stages: Vec<Stage> =
            self.threads().install(|| items.par_iter().map(begin).collect());
        let outlined = stages.iter().enumerate().filter_map(|(index, stage)| match stage {
            Stage::Outlined(outline) => Some((index, outline.scratch_bytes)),
            Stage::Done(_) => None,
        });
        let mut in_flight = VecDeque::new();
        for members in self.group(items, outlined) {
            if let Some(oldest) =
                (in_flight.len() == WAVE_STREAMS).then(|| in_flight.pop_front()).flatten()
            {
                Wave::finish(oldest, self, items, &mut stages)?;
            }
            in_flight.push_back(Wave::launch(self, items, members, &mut stages)?);
        }
        in_flight.into_iter().try_for_each(|wave| wave.finish(self, items, &mut stages))?;
        let results = stages.into_iter().map(|stage| match stage {
            Stage::Done(Err(fault @ Error::Device(_))) => Err(fault),
            Stage::Done(result) => Ok(result),
            Stage::Outlined(_) => unreachable!("every wave has finished"),
        });
        results.collect()
    }

    /// Outlines an item, or decompresses it on the host.
    fn begin(&self, item: &CompressedItem) -> Result<Stage> {
        let (id, place) = (item.codec, Place::default);
        let codec = self.registry().codec(id);
        let codec = codec
            .ok_or_else(|| place().unsupported(format!("no codec is registered as {id:?}")))?;
        item.rows().ok_or_else(|| {
            Error::InvalidArgument(format!(
                "{} bytes are not values of {}",
                item.size, item.data_type
            ))
        })?;
        self.limits().check_buffer(item.size)?;
        let reason = match self.gpu() {
            None => Some(Reason::NoGpu),
            Some(_) if item.size == 0 || item.bytes.is_empty() => None,
            Some(_) => match codec.outline(id, &item.bytes, item.size) {
                Ok(outline) => return Ok(Stage::Outlined(outline)),
                Err(reason) => Some(reason),
            },
        };
        let least = if item.fills_tail { 0 } else { item.size };
        let bytes = codec.on_host(id, &item.bytes, least..=item.size, self.limits(), place)?;
        let buffer = match self.gpu() {
            Some(gpu) => gpu.upload_result(Buffer::from_vec(bytes))?,
            None => Buffer::from_slice_ref(bytes).into(),
        };
        Ok(Stage::Done(Ok(item.output(buffer, reason))))
    }

    /// Groups items, which come with their scratch bytes, into waves.
    fn group(
        &self,
        items: &[CompressedItem],
        outlined: impl Iterator<Item = (usize, usize)>,
    ) -> Vec<Vec<usize>> {
        let sized =
            outlined.map(|(index, scratch)| (vec![index], items[index].bytes.len(), scratch));
        let waves = sized.coalesce(|mut wave, next| {
            if wave.1 >= 2 * WAVE_BYTES
                || wave.1 + wave.2 >= wave_share(self.limits().working_bytes)
            {
                return Err((wave, next));
            }
            wave.0.extend(next.0);
            Ok((wave.0, wave.1 + next.1, wave.2 + next.2))
        });
        waves.map(|(members, ..)| members).collect()
    }
}

struct Member {
    index: usize,
    input: DevicePtr,
    notes: Vec<u32>,
    output: DeviceBuffer,
    /// What kernels must make of it.
    size: usize,
}

struct Wave {
    queue: Queue,
    members: Vec<Member>,
    statuses: ReadBack<u32>,
}

impl Wave {
    fn launch(
        backend: &Backend,
        items: &[CompressedItem],
        indices: Vec<usize>,
        stages: &mut [Stage],
    ) -> Result<Self> {
        let gpu: &Arc<Gpu> = backend.gpu().expect("only kernels take outlines");
        let mut queue = Queue::new(gpu);
        let upload =
            gpu.upload(indices.iter().map(|&index| items[index].bytes.clone()).collect())?;
        let mut next_input = upload.buffer().address();
        queue.after_upload(Arc::new(upload));
        let outputs =
            gpu.allocate_results(&indices.iter().map(|&index| items[index].size).collect_vec())?;
        queue.after_allocations()?;
        let members = indices.into_iter().zip(outputs).map(|(index, output)| {
            let Stage::Outlined(outline) = &mut stages[index] else {
                unreachable!("it is in one wave")
            };
            let input = next_input;
            next_input = input.offset(items[index].bytes.len());
            queue.borrow(&output);
            Member {
                index,
                input,
                notes: std::mem::take(&mut outline.notes),
                size: output.len(),
                output,
            }
        });
        let members = members.collect_vec();
        let statuses = submit(backend, items, &mut queue, &members)?;
        Ok(Self { queue, members, statuses })
    }

    /// Kernels expand nothing that falls short, so an item that may do so runs again with its size.
    fn finish(
        mut self,
        backend: &Backend,
        items: &[CompressedItem],
        stages: &mut [Stage],
    ) -> Result<()> {
        while !self.members.is_empty() {
            let (statuses, mut short) = (self.queue.answer(&self.statuses)?, Vec::new());
            for (mut member, status) in self.members.into_iter().zip(statuses) {
                let item = &items[member.index];
                match Fault::short_output(status)
                    .filter(|&size| item.fills_tail && size < member.size)
                {
                    Some(size) => {
                        member.size = size;
                        short.push(member);
                    }
                    None if status == 0 => {
                        stages[member.index] = Stage::Done(Ok(item.output(member.output, None)))
                    }
                    None => {
                        stages[member.index] =
                            Stage::Done(Err(Fault::error(status, Place::default())))
                    }
                }
            }
            // Kernels take no empty output, but the input must still be valid.
            for member in short.iter().filter(|member| member.size == 0) {
                let item = &items[member.index];
                let codec = backend.registry().codec(item.codec).expect("it made the outline");
                if let Err(error) =
                    codec.on_host(item.codec, &item.bytes, 0..=0, backend.limits(), Place::default)
                {
                    stages[member.index] = Stage::Done(Err(error));
                }
            }
            short.retain(|member| matches!(stages[member.index], Stage::Outlined(_)));
            if !short.is_empty() {
                self.statuses = submit(backend, items, &mut self.queue, &short)?;
            }
            self.members = short;
        }
        Ok(())
    }
}

/// Decompresses the members, and zeroes what their outputs have beyond that.
fn submit(
    backend: &Backend,
    items: &[CompressedItem],
    queue: &mut Queue,
    members: &[Member],
) -> Result<ReadBack<u32>> {
    let (statuses, mut compressed) =
        (queue.table(&vec![0u32; members.len()])?, Decompression::default());
    for (slot, member) in members.iter().enumerate().filter(|(_, member)| member.size > 0) {
        let status = statuses.offset(slot * size_of::<u32>());
        compressed.push(
            items[member.index].codec,
            Compressed {
                input: member.input,
                input_len: items[member.index].bytes.len(),
                output: member.output.address(),
                output_len: member.size,
                status,
                notes: &member.notes,
            },
        );
    }
    // SAFETY: the queue owns the inputs and the statuses, and has borrowed the outputs.
    let statuses = unsafe {
        compressed.enqueue(backend.registry(), queue)?;
        queue.read_back(statuses, members.len())?
    };
    for Member { size, output, .. } in
        members.iter().filter(|member| member.size < member.output.len())
    {
        queue.zero(&output.slice(*size, output.len() - size));
    }
    queue.submit().map(|_| statuses)
}
