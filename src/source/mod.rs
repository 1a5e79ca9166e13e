//! Where a file's bytes come from.

mod local;
mod pieces;
mod remote;
mod watched;

use std::any::Any;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::file::reader::ChunkReader;
use rayon::prelude::*;

use crate::describe::page_header::{HeaderError, PageHeader};
use crate::device::{DevicePtr, Gpu, SLOT_BYTES};

use crate::{Place, Result};

use local::LocalFile;
pub(crate) use pieces::Pieces;
pub(crate) use remote::Coming;
pub use remote::{Fetch, RemoteFile};
pub(crate) use watched::Watched;

/// A path, any of arrow-rs's [`ChunkReader`]s, such as a [`File`] or [`Bytes`], an
/// `Arc<dyn RemoteFile>`, or with the feature `object-store` an `(Arc<dyn ObjectStore>, ObjectMeta)`.
///
/// `Kind` only keeps those families apart, and is always inferred.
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
        let place = Place::in_file(self.as_ref().display());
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
                let get_bytes =
                    move |start, len| self.get_bytes(start, len).map_err(io::Error::other);
                Storage::Reader(Mutex::new(Box::new(get_bytes)))
            }
        };
        Ok(Source::new(storage, len, place))
    }
}

impl Input<()> for Source {
    fn open(self) -> Result<Source> {
        Ok(self)
    }
}

/// Ends the reads of one input from another thread. They fail with [`Error::Io`](crate::Error::Io).
#[derive(Clone, Debug)]
pub struct Canceller(Weak<Source>);

impl Canceller {
    pub(crate) fn new(source: &Arc<Source>) -> Self {
        Self(Arc::downgrade(source))
    }

    /// Makes every later access to the input fail.
    pub fn cancel(&self) {
        self.0.upgrade().inspect(|source| source.is_cancelled.store(true, Ordering::Relaxed));
    }
}

type GetBytes = Box<dyn FnMut(u64, usize) -> io::Result<Bytes> + Send>;

enum Storage {
    File(LocalFile),
    Remote(Arc<dyn RemoteFile>),
    Memory(Bytes),
    Pieces(Pieces),
    /// Called by one thread at a time: a `ChunkReader` may share one cursor among its calls.
    Reader(Mutex<GetBytes>),
}

/// Bytes that many threads can read at once.
#[doc(hidden)]
pub struct Source {
    storage: Storage,
    len: u64,
    place: Place,
    /// The files of a dataset share it.
    is_cancelled: Arc<AtomicBool>,
}

impl Source {
    fn of_file(file: File, place: Place) -> Result<Self> {
        let len = file.metadata().map_err(|error| place.clone().io(error))?.len();
        Ok(Self::new(Storage::File(LocalFile::Open(file)), len, place))
    }

    /// The file to read its footer from, and the same to keep, which holds no descriptor.
    pub(crate) fn open_and_closed(path: PathBuf) -> Result<[Self; 2]> {
        let place = Place::in_file(path.display());
        let (files, len) = LocalFile::both(path).map_err(|error| place.clone().io(error))?;
        Ok(files.map(|file| Self::new(Storage::File(file), len, place.clone())))
    }

    pub(crate) fn cancelled_with(self, other: &Self) -> Self {
        Self { is_cancelled: other.is_cancelled.clone(), ..self }
    }

    fn check_cancelled(&self) -> io::Result<()> {
        match self.is_cancelled.load(Ordering::Relaxed) {
            true => Err(io::Error::other("the read was cancelled")),
            false => Ok(()),
        }
    }

    fn new(storage: Storage, len: u64, place: Place) -> Self {
        Self { storage, len, place, is_cancelled: Arc::default() }
    }

    /// Its length is unknown.
    pub(crate) fn of_pieces(pieces: Pieces, place: Place) -> Self {
        Self::new(Storage::Pieces(pieces), i64::MAX as u64, place)
    }

    pub(crate) fn of_seekable(mut reader: impl Read + Seek + Send + 'static) -> Result<Self> {
        let len = reader.seek(SeekFrom::End(0)).map_err(|error| Place::default().io(error))?;
        let get_bytes = move |start, len| {
            let mut bytes = vec![0; len];
            reader.seek(SeekFrom::Start(start)).and_then(|_| reader.read_exact(&mut bytes))?;
            Ok(bytes.into())
        };
        Ok(Self::new(Storage::Reader(Mutex::new(Box::new(get_bytes))), len, Place::default()))
    }

    /// How far from `range`'s start it can be read.
    fn readable_end(&self, range: Range<u64>) -> u64 {
        match &self.storage {
            Storage::Pieces(pieces) => {
                pieces.missing(range.clone()).first().map_or(range.end, |gap| gap.start)
            }
            _ => range.end.min(self.len),
        }
    }

    /// False only where the caller does the I/O, and has not pushed these bytes.
    pub(crate) fn holds(&self, range: Range<u64>) -> bool {
        !matches!(&self.storage, Storage::Pieces(pieces) if !pieces.missing(range).is_empty())
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn place(&self) -> Place {
        self.place.clone()
    }

    /// Whether reading into the caller's memory saves a copy.
    pub(crate) fn is_file(&self) -> bool {
        matches!(self.storage, Storage::File(_))
    }

    pub(crate) fn read_into(&self, start: u64, target: &mut [u8]) -> io::Result<()> {
        match &self.storage {
            Storage::File(file) => {
                self.check_cancelled().and_then(|()| file.read_exact_at(target, start))
            }
            _ => self
                .read(start..start + target.len() as u64)
                .map(|all| target.copy_from_slice(&all)),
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
        self.check_cancelled()?;
        if range.end > self.len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let len = size(&range);
        match &self.storage {
            Storage::Memory(bytes) => Ok(bytes.slice(range.start as usize..range.end as usize)),
            Storage::Pieces(pieces) => pieces
                .read(range)
                .ok_or_else(|| io::Error::other("these bytes have not been pushed")),
            Storage::Remote(file) => remote::ask_for_one(file.as_ref(), range)(),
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
                Err(error) => Err(error),
            },
        }
    }

    /// Reads the header at the start of what is left of a column chunk. The bytes start with it.
    pub(crate) fn page_header(
        &self,
        rest: Range<u64>,
        place: impl Fn() -> Place,
    ) -> Result<(PageHeader, Bytes)> {
        // Only statistics of long strings make a header longer than this.
        let mut len = 512;
        loop {
            let end = rest.end.min(rest.start.saturating_add(len));
            let bytes = self.read(rest.start..end).map_err(|error| place().io(error))?;
            match PageHeader::parse_within(&bytes, rest.end - rest.start) {
                Err(HeaderError::Truncated) if end < rest.end => len *= 16,
                result => {
                    return result
                        .map(|header| (header, bytes))
                        .map_err(|error| place().corrupt(error));
                }
            }
        }
    }
}

pub(crate) fn size(range: &Range<u64>) -> usize {
    (range.end - range.start) as usize
}
