//! A source as arrow-rs reads it.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use super::Source;
use crate::error::without_panic;
use crate::{Error, Place, Result};

/// Notes what happened, since arrow-rs's errors name no place and turn I/O errors into text.
#[derive(Clone)]
pub(crate) struct Watched {
    source: Arc<Source>,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    last_offset: Option<u64>,
    failure: Option<Error>,
    kept: Option<(Range<u64>, Bytes)>,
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
            let Seen { last_offset, failure, .. } = std::mem::take(&mut *self.seen.lock());
            match failure {
                Some(failure) => failure.at(place(last_offset)),
                None => place(last_offset).parquet(error),
            }
        })
    }

    /// An error for arrow-rs, in whose place [`Self::run`] returns this one.
    pub fn fail(&self, error: Error) -> io::Error {
        self.seen.lock().failure = Some(error);
        io::ErrorKind::Other.into()
    }

    /// Reads bytes that arrow-rs is going to ask for too.
    pub fn keep(&self, range: Range<u64>) -> io::Result<Bytes> {
        let bytes = self.read(range.clone())?;
        self.seen.lock().kept = Some((range, bytes.clone()));
        Ok(bytes)
    }

    fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        let kept = self.seen.lock().kept.take_if(|(kept, _)| *kept == range);
        let read =
            || self.source.read(range).map_err(|error| self.fail(Place::default().io(error)));
        kept.map_or_else(read, |(_, bytes)| Ok(bytes))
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
        let end =
            self.watched.source.readable_end(self.position..self.position + buffer.len() as u64);
        let bytes = self.watched.read(self.position..end)?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.position = end;
        Ok(bytes.len())
    }
}
