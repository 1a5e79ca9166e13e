//! Finds the files that paths, folders and globs name.

use std::io;
use std::panic::resume_unwind;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::thread;

use glob::{MatchOptions, Pattern};
use itertools::Itertools;
use walkdir::WalkDir;

use crate::source::Source;
use crate::{Error, Input, Place, RemoteFile, Result};

/// Each remote path takes a request or two, and the time is spent waiting.
const SEARCHES_AT_ONCE: usize = 32;

/// Where remote files are, such as an object store.
pub trait FileSystem: Sync {
    /// The file at this path, or else all files under it at any depth, in any order.
    fn list(&self, path: &str) -> io::Result<Vec<Arc<dyn RemoteFile>>>;
}

/// A list of Parquet files, for a [`DatasetReaderBuilder`](crate::DatasetReaderBuilder).
///
/// Each path names a file, a folder or a glob with `*`, `?`, `[a-z]` or `**`. Folders are searched at
/// any depth, in the order of names. Below a folder or glob, names that start with `.` or `_` or end
/// in `.crc` are skipped, and folders such as `year=2020` become columns.
#[derive(Clone)]
pub struct Dataset {
    place: Place,
    pub(super) files: Vec<Found>,
}

#[derive(Clone)]
pub(crate) struct Found {
    path: PathBuf,
    /// How many of its last components the caller did not spell out.
    depth: usize,
    remote: Option<Arc<dyn RemoteFile>>,
}

impl Found {
    /// The last of its components that the caller did not spell out comes first.
    fn names(&self) -> impl Iterator<Item = std::borrow::Cow<'_, str>> {
        self.path.iter().rev().take(self.depth).map(|name| name.to_string_lossy())
    }

    /// From the outermost on.
    pub fn folders(&self) -> Vec<String> {
        let mut folders = self.names().skip(1).map(Into::into).collect_vec();
        folders.reverse();
        folders
    }

    /// Opens one source for its footer, and one to keep. A remote footer is asked for at once.
    pub fn opener(&self) -> impl FnOnce() -> Result<[Source; 2]> + Send {
        let remote = self.remote.clone().map(|file| (Source::for_footer(file.clone()), file));
        || match remote {
            Some((for_footer, file)) => Ok([for_footer, file.open()?]),
            None => Source::open_and_closed(self.path.clone()),
        }
    }
}

fn is_skipped(name: &str) -> bool {
    name.starts_with('.')
        || (name.starts_with('_') && !name.contains('='))
        || name.ends_with(".crc")
}

/// A path, as its literal start and what the names below that must match.
struct Search {
    root: PathBuf,
    patterns: Vec<Pattern>,
}

impl Search {
    fn literal(path: &Path) -> Self {
        Self { root: path.to_owned(), patterns: Vec::new() }
    }

    fn glob(path: &Path) -> Result<Self> {
        let is_literal =
            |name: &Component| !name.as_os_str().to_string_lossy().contains(['*', '?', '[']);
        let mut names = path.components();
        let root = names.take_while_ref(is_literal).collect();
        let patterns = names.map(|name| Pattern::new(&name.as_os_str().to_string_lossy()));
        let invalid = |error| Error::InvalidArgument(format!("{}: {error}", path.display()));
        Ok(Self { root, patterns: patterns.try_collect().map_err(invalid)? })
    }

    /// Whether a folder that is found at this depth may lead to a match.
    fn may_enter(&self, name: &str, depth: usize) -> bool {
        let mut fixed = self.patterns.iter().take_while(|pattern| pattern.as_str() != "**");
        !is_skipped(name) && fixed.nth(depth - 1).is_none_or(|pattern| pattern.matches(name))
    }

    /// Keeps the files that match, or that lie in a folder which does.
    fn select(&self, files: impl IntoIterator<Item = Found>) -> Vec<Found> {
        let whole = Pattern::new(&self.patterns.iter().join("/")).expect("its parts are valid");
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let matches = |file: &Found| {
            let below: PathBuf =
                file.path.iter().skip(file.path.iter().count() - file.depth).collect();
            below.ancestors().any(|path| whole.matches_with(&path.to_string_lossy(), options))
        };
        let is_selected = |file: &Found| {
            !file.names().any(|name| is_skipped(&name))
                && (self.patterns.is_empty() || matches(file))
        };
        // As paths compare, without parsing both each time.
        let order = |file: &Found| {
            let bytes = file.path.as_os_str().as_encoded_bytes().iter();
            bytes.map(|&byte| if byte == b'/' { 0 } else { byte }).collect_vec()
        };
        files.into_iter().filter(is_selected).sorted_by_cached_key(order).collect()
    }

    fn on_this_machine(&self) -> Result<Vec<Found>> {
        let walk =
            WalkDir::new(if self.root == Path::new("") { ".".as_ref() } else { &*self.root });
        let entries = walk.follow_links(true).into_iter().filter_entry(|entry| {
            entry.depth() == 0
                || self.may_enter(&entry.file_name().to_string_lossy(), entry.depth())
        });
        let mut files = Vec::new();
        for entry in entries {
            let entry = entry.map_err(|error| {
                let place = Place::in_file(error.path().unwrap_or(&self.root).display());
                place.io(error
                    .into_io_error()
                    .unwrap_or_else(|| io::Error::other("links form a loop")))
            })?;
            if entry.file_type().is_file() {
                files.push(Found { depth: entry.depth(), path: entry.into_path(), remote: None });
            }
        }
        Ok(self.select(files))
    }

    fn within(&self, files: &dyn FileSystem) -> Result<Vec<Found>> {
        let root = self.root.to_string_lossy();
        let listed = files.list(&root).map_err(|error| Place::in_file(&root).io(error))?;
        let depth = |path: &Path| {
            path.components().filter(|name| matches!(name, Component::Normal(_))).count()
        };
        Ok(self.select(listed.into_iter().map(|file| {
            let path = PathBuf::from(file.path());
            Found {
                depth: depth(&path).saturating_sub(depth(&self.root)),
                path,
                remote: Some(file),
            }
        })))
    }
}

pub(crate) fn is_url(path: &Path) -> bool {
    let text = path.to_string_lossy();
    text.split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(char::is_alphanumeric))
}

pub(crate) fn on_this_machine(path: &Path) -> Result<Vec<Found>> {
    if is_url(path) {
        return Err(Error::InvalidArgument(
            "URLs need a build with the feature `cloud`".to_owned(),
        ));
    }
    if path.exists() { Search::literal(path) } else { Search::glob(path)? }.on_this_machine()
}

pub(crate) fn within(files: &dyn FileSystem, path: &Path) -> Result<Vec<Found>> {
    let (named, glob) = (Search::literal(path).within(files)?, Search::glob(path));
    match glob {
        Ok(glob) if named.is_empty() && !glob.patterns.is_empty() => glob.within(files),
        _ => Ok(named),
    }
}

impl Dataset {
    /// Finds files on this machine and, with the feature `cloud`, at URLs such as `s3://bucket/trips/`.
    pub fn find(paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<Self> {
        cfg_select! {
            feature = "cloud" => Self::find_with_options(paths, []),
            _ => Self::found_by(paths, |_| false, on_this_machine),
        }
    }

    /// Finds files elsewhere.
    pub fn find_in(
        files: &dyn FileSystem,
        paths: impl IntoIterator<Item: AsRef<Path>>,
    ) -> Result<Self> {
        Self::found_by(paths, |_| true, |path| within(files, path))
    }

    pub(crate) fn found_by(
        paths: impl IntoIterator<Item: AsRef<Path>>,
        is_remote: fn(&Path) -> bool,
        find: impl Fn(&Path) -> Result<Vec<Found>> + Sync,
    ) -> Result<Self> {
        let paths = paths.into_iter().map(|path| path.as_ref().to_owned()).collect_vec();
        let place = match &paths[..] {
            [] => return Err(Error::InvalidArgument(NO_FILES.to_owned())),
            [only] => Place::in_file(only.display()),
            [first, others @ ..] => {
                Place::in_file(format!("{} and {} more", first.display(), others.len()))
            }
        };
        let find_all = |paths: &[PathBuf]| -> Result<Vec<Found>> {
            let each = paths.iter().map(|path| match find(path)? {
                found if found.is_empty() => Err(Place::in_file(path.display())
                    .io(io::Error::new(io::ErrorKind::NotFound, "no files are there"))),
                found => Ok(found),
            });
            each.flatten_ok().collect()
        };
        let files = match paths.iter().filter(|path| is_remote(path)).count() {
            ..=1 => find_all(&paths)?,
            _ => thread::scope(|scope| {
                let shares = paths.chunks(paths.len().div_ceil(SEARCHES_AT_ONCE));
                let searches = shares.map(|paths| scope.spawn(|| find_all(paths))).collect_vec();
                let found = searches
                    .into_iter()
                    .map(|search| search.join().unwrap_or_else(|panic| resume_unwind(panic)));
                found.flatten_ok().try_collect()
            })?,
        };
        Ok(Self { place, files })
    }

    /// Stands for all its files in errors and for cancelling, and has no bytes.
    pub(crate) fn root(&self) -> Source {
        Source::of_pieces(Default::default(), self.place.clone())
    }

    /// The files' paths, in the order in which they are read.
    pub fn paths(&self) -> impl ExactSizeIterator<Item = &Path> {
        self.files.iter().map(|file| file.path.as_path())
    }

    /// Whether any of its files is on another machine.
    pub fn is_remote(&self) -> bool {
        self.files.iter().any(|file| file.remote.is_some())
    }

    /// Keeps only the files for whose paths `keep` holds.
    pub fn retain(&mut self, mut keep: impl FnMut(&Path) -> bool) {
        self.files.retain(|file| keep(&file.path));
    }
}

pub(super) const NO_FILES: &str = "a dataset needs at least one file";
