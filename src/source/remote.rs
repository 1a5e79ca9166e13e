//! Files whose every read is a request that takes a while.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Input, Pieces, Source, Storage, size};
use crate::{Place, Result};

/// Waits for the bytes of each range that was asked for.
pub type Fetch = Box<dyn FnOnce() -> io::Result<Vec<Bytes>> + Send>;

/// A file on another machine. Readers ask for few large ranges, many at once and ahead of need.
pub trait RemoteFile: Send + Sync {
    /// Its path in its [`FileSystem`](crate::FileSystem), with slashes. Errors show it.
    fn path(&self) -> &str;

    /// Its length in bytes.
    fn size(&self) -> u64;

    /// Asks for ranges without waiting. The result may be dropped instead of called.
    fn fetch(&self, ranges: Vec<Range<u64>>) -> Fetch;
}

#[doc(hidden)]
pub struct ByRemote;

impl Input<ByRemote> for Arc<dyn RemoteFile> {
    fn open(self) -> Result<Source> {
        let (len, place) = (self.size(), Place::in_file(self.path()));
        Ok(Source::new(Storage::Remote(self), len, place))
    }
}

/// Ranges that are on their way, if their source is remote.
pub(crate) struct Coming {
    source: Arc<Source>,
    fetch: Option<(Vec<Range<u64>>, Fetch)>,
}

impl Source {
    /// Asks for the file's last bytes, which hold most footers, without waiting.
    pub(crate) fn for_footer(file: Arc<dyn RemoteFile>) -> Self {
        let (len, place) = (file.size(), Place::in_file(file.path()));
        let tail_start = len.saturating_sub(64 << 10);
        let (mut coming, mut tail) = (Some(ask_for_one(file.as_ref(), tail_start..len)), None);
        let get_bytes = move |start: u64, len: usize| {
            if let Some(wait) = coming.take() {
                tail = Some(wait()?);
            }
            match tail.as_ref().zip(start.checked_sub(tail_start)) {
                Some((tail, at)) => Ok(tail.slice(at as usize..at as usize + len)),
                None => ask_for_one(file.as_ref(), start..start + len as u64)(),
            }
        };
        Self::new(Storage::Reader(Mutex::new(Box::new(get_bytes))), len, place)
    }

    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.storage, Storage::Remote(_))
    }

    pub(crate) fn ask_for(self: &Arc<Self>, ranges: impl Iterator<Item = Range<u64>>) -> Coming {
        let fetch = match &self.storage {
            Storage::Remote(file) => {
                let ranges: Vec<_> = ranges.filter(|range| !range.is_empty()).collect();
                Some((ranges.clone(), file.fetch(ranges)))
            }
            _ => None,
        };
        Coming { source: self.clone(), fetch }
    }
}

impl Coming {
    /// A source that has at least those ranges, and reads them without delay.
    pub fn wait(self) -> Result<Arc<Source>> {
        let Some((ranges, fetch)) = self.fetch else { return Ok(self.source) };
        let fetched = self.source.check_cancelled().and_then(|()| finish(&ranges, fetch));
        let mut pieces = Pieces::default();
        for (range, bytes) in ranges.iter().zip(fetched.map_err(|e| self.source.place().io(e))?) {
            pieces.insert(range.start, bytes);
        }
        Ok(Arc::new(Source::of_pieces(pieces, self.source.place()).cancelled_with(&self.source)))
    }
}

pub(super) fn ask_for_one(
    file: &dyn RemoteFile,
    range: Range<u64>,
) -> impl FnOnce() -> io::Result<Bytes> + Send + use<> {
    let fetch = (!range.is_empty()).then(|| file.fetch(vec![range.clone()]));
    || fetch.map_or(Ok(Bytes::new()), |fetch| Ok(finish(&[range], fetch)?.remove(0)))
}

fn finish(ranges: &[Range<u64>], fetch: Fetch) -> io::Result<Vec<Bytes>> {
    let parts = fetch()?;
    match parts.iter().map(Bytes::len).eq(ranges.iter().map(size)) {
        true => Ok(parts),
        false => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}
