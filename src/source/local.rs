//! Files of this machine.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

/// A file's length and when it was last written.
type Stamp = (u64, i64, i64);

pub(crate) enum LocalFile {
    Open(File),
    /// A dataset may have more files than a process can keep open.
    Closed(PathBuf, Stamp),
}

fn stamp(file: &File) -> io::Result<Stamp> {
    file.metadata().map(|file| (file.len(), file.mtime(), file.mtime_nsec()))
}

impl LocalFile {
    /// The same file opened and closed, and its length.
    pub(super) fn both(path: PathBuf) -> io::Result<([Self; 2], u64)> {
        let file = File::open(&path)?;
        let stamp = stamp(&file)?;
        Ok(([Self::Open(file), Self::Closed(std::path::absolute(path)?, stamp)], stamp.0))
    }

    pub fn read_exact_at(&self, target: &mut [u8], start: u64) -> io::Result<()> {
        let (path, known) = match self {
            Self::Open(file) => return file.read_exact_at(target, start),
            Self::Closed(path, known) => (path, known),
        };
        let file = File::open(path)?;
        let read = file.read_exact_at(target, start);
        match stamp(&file)? == *known {
            true => read,
            false => Err(io::Error::other("the file has changed since its footer was read")),
        }
    }
}
