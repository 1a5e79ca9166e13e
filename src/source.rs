//! Where a file's bytes come from.

use std::any::Any;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use rayon::prelude::*;

use crate::describe::page_header::{HeaderError, PageHeader};
use crate::device::{DevicePtr, Gpu, SLOT_BYTES};
use crate::error::without_panic;
use crate::{Error, Place, Result};

/// A path, or any of arrow-rs's [`ChunkReader`]s, such as a [`File`] or [`Bytes`].
///
/// `Kind` only keeps those two families apart, and is always inferred.
pub trait Input<Kind> {
    #[doc(hidden)]
    fn open(self) -> Result<Source>;
}

#[doc(hidden)]
pub struct ByPath;
#[doc(hidden)]
pub struct ByReader;

impl<P: AsRef<Path>> Input<ByPath> for P {
    fn open(self) -> Result<Source> {
        let place =
            Place { file: Some(self.as_ref().display().to_string().into()), ..Place::default() };
        match File::open(self) {
            Ok(file) => Source::of_file(file, place),
            Err(error) => Err(place.io(error)),
        }
    }
}

impl<R: ChunkReader + 'static> Input<ByReader> for R {
    fn open(self) -> Result<Source> {
        let (place, len) = (Place::default(), self.len());
        let any: &dyn Any = &self;
        if let Some(file) = any.downcast_ref::<File>() {
            return Source::of_file(
                file.try_clone().map_err(|error| place.clone().io(error))?,
                place,
            );
        }
        let storage = match any.downcast_ref::<Bytes>() {
            Some(bytes) => Storage::Memory(bytes.clone()),
            None => {
                Storage::Reader(Mutex::new(Box::new(move |start, len| self.get_bytes(start, len))))
            }
        };
        Ok(Source { storage, len, place })
    }
}

type GetBytes = Box<dyn Fn(u64, usize) -> Result<Bytes, ParquetError> + Send>;

enum Storage {
    File(File),
    Memory(Bytes),
    /// Called by one thread at a time: a `ChunkReader` may share one cursor among its calls.
    Reader(Mutex<GetBytes>),
}

/// Bytes that many threads can read at once.
#[doc(hidden)]
pub struct Source {
    storage: Storage,
    len: u64,
    place: Place,
}

impl Source {
    fn of_file(file: File, place: Place) -> Result<Self> {
        let len = file.metadata().map_err(|error| place.clone().io(error))?.len();
        Ok(Self { storage: Storage::File(file), len, place })
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn place(&self) -> Place {
        self.place.clone()
    }

    /// The file, if reading into the caller's memory saves a copy.
    pub(crate) fn as_file(&self) -> Option<&File> {
        match &self.storage {
            Storage::File(file) => Some(file),
            _ => None,
        }
    }

    pub(crate) fn is_pinned(&self, gpu: &Gpu) -> bool {
        matches!(&self.storage, Storage::Memory(bytes) if gpu.driver().is_pinned(DevicePtr::of_host(bytes.as_ptr()), bytes.len()))
    }

    /// Unlike `read`, this touches no reference count, for which many threads would compete.
    pub(crate) fn read_i64(&self, at: u64) -> io::Result<i64> {
        Ok(match &self.storage {
            Storage::Memory(bytes) if at + 8 <= self.len => {
                bytemuck::pod_read_unaligned(&bytes[at as usize..][..8])
            }
            _ => bytemuck::pod_read_unaligned(&self.read(at..at + 8)?),
        })
    }

    pub(crate) fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        if range.end > self.len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let len = size(&range);
        match &self.storage {
            Storage::Memory(bytes) => Ok(bytes.slice(range.start as usize..range.end as usize)),
            Storage::File(file) => {
                let mut bytes = vec![0; len];
                // The backend's own threads share a long read. Any other thread has no pool to ask.
                if len > SLOT_BYTES && rayon::current_thread_index().is_some() {
                    bytes.par_chunks_mut(SLOT_BYTES).enumerate().try_for_each(
                        |(index, part)| {
                            file.read_exact_at(part, range.start + (index * SLOT_BYTES) as u64)
                        },
                    )?;
                } else {
                    file.read_exact_at(&mut bytes, range.start)?;
                }
                Ok(bytes.into())
            }
            Storage::Reader(get_bytes) => match get_bytes.lock()(range.start, len) {
                Ok(bytes) if bytes.len() == len => Ok(bytes),
                Ok(_) => Err(io::ErrorKind::UnexpectedEof.into()),
                Err(error) => Err(io::Error::other(error)),
            },
        }
    }

    /// Reads the header at the start of what is left of a column chunk.
    pub(crate) fn page_header(
        &self,
        rest: Range<u64>,
        place: impl Fn() -> Place,
    ) -> Result<PageHeader> {
        // Only statistics of long strings make a header longer than this.
        let mut len = 512;
        loop {
            let end = rest.end.min(rest.start.saturating_add(len));
            let bytes = self.read(rest.start..end).map_err(|error| place().io(error))?;
            match PageHeader::parse_within(&bytes, rest.end - rest.start) {
                Err(HeaderError::Truncated) if end < rest.end => len *= 16,
                result => return result.map_err(|error| place().corrupt(error)),
            }
        }
    }
}

pub(crate) fn size(range: &Range<u64>) -> usize {
    (range.end - range.start) as usize
}

/// A source as arrow-rs reads it. Notes what happened, since arrow-rs's errors name no place and
/// turn I/O errors into text.
#[derive(Clone)]
pub(crate) struct Watched {
    source: Arc<Source>,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    last_offset: Option<u64>,
    failure: Option<io::Error>,
}

impl Watched {
    pub fn new(source: &Arc<Source>) -> Self {
        Self { source: source.clone(), seen: Arc::default() }
    }

    /// Runs arrow-rs code that reads from here. `place` gets the offset that it last asked for.
    pub fn run<T>(
        &self,
        work: impl FnOnce() -> Result<T, ParquetError>,
        place: impl FnOnce(Option<u64>) -> Place,
    ) -> Result<T, Error> {
        without_panic(work).map_err(|error| {
            let Seen { last_offset, failure } = std::mem::take(&mut *self.seen.lock());
            match failure {
                Some(failure) => place(last_offset).io(failure),
                None => place(last_offset).parquet(error),
            }
        })
    }

    fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        self.source
            .read(range)
            .map_err(|error| self.seen.lock().failure.insert(error).kind().into())
    }
}

impl Length for Watched {
    fn len(&self) -> u64 {
        self.source.len
    }
}

impl ChunkReader for Watched {
    type T = BufReader<Tail>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.seen.lock().last_offset = Some(start);
        Ok(BufReader::with_capacity(
            1024,
            Tail { watched: self.clone(), position: start.min(self.len()) },
        ))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let end = start.checked_add(length as u64).filter(|&end| end <= self.len());
        let end = end
            .ok_or_else(|| ParquetError::General("data reaches past the file's end".to_owned()))?;
        Ok(self.read(start..end)?)
    }
}

/// A source from some position to its end.
pub(crate) struct Tail {
    watched: Watched,
    position: u64,
}

impl Read for Tail {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let end = self.watched.len().min(self.position + buffer.len() as u64);
        let bytes = self.watched.read(self.position..end)?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.position = end;
        Ok(bytes.len())
    }
}
