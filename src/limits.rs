//! Bounds on memory, and on what input may declare.

use std::hint::black_box;
use std::str::FromStr;
use std::sync::LazyLock;

use itertools::Itertools;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::{Error, Place, Result};

/// Bounds on the memory that decoding takes, and on what input may declare.
///
/// ```
/// let limits: gpudecode::Limits = "columns=5000,page_bytes=67108864".parse()?;
/// assert_eq!((limits.columns, limits.nesting_depth), (5000, 128));
/// # Ok::<(), gpudecode::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// A call stops working ahead once the pages in flight, with their scratch memory, take about
    /// this much. It always works on at least one piece. The default is 2 GiB.
    pub working_bytes: usize,
    /// The same for a stream, if it is less, and with the rows that it has not handed out. The
    /// default is 1 GiB.
    pub streaming_bytes: usize,
    /// The most pinned memory through which a backend stages data, in slots of 4 MiB of which it
    /// keeps at least one. The default is 192 MiB.
    pub staging_bytes: usize,
    /// The largest single buffer, of a result or of working memory. Each row of a row group or record
    /// batch counts as at least a byte. The default is 256 GiB.
    pub buffer_bytes: usize,
    /// The largest Parquet page, once decompressed. The default is the format's own 2 GiB.
    pub page_bytes: usize,
    /// The largest footer, or metadata of an IPC message. The default is 512 MiB.
    pub footer_bytes: usize,
    /// The most fields on the way from a column down to a leaf, both included. A list in Parquet takes
    /// two. The default is 128.
    pub nesting_depth: usize,
    /// The most leaf columns in a file. The default is a million.
    pub columns: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            working_bytes: 2 << 30,
            streaming_bytes: 1 << 30,
            staging_bytes: 192 << 20,
            buffer_bytes: 256 << 30,
            page_bytes: 2 << 30,
            footer_bytes: 512 << 20,
            nesting_depth: 128,
            columns: 1_000_000,
        }
    }
}

impl FromStr for Limits {
    type Err = Error;

    /// Parses settings like `columns=5000`, with commas between them. The others keep their defaults.
    fn from_str(text: &str) -> Result<Self> {
        let mut limits = Self::default();
        let fields = [
            ("working_bytes", &mut limits.working_bytes),
            ("streaming_bytes", &mut limits.streaming_bytes),
            ("staging_bytes", &mut limits.staging_bytes),
            ("buffer_bytes", &mut limits.buffer_bytes),
            ("page_bytes", &mut limits.page_bytes),
            ("footer_bytes", &mut limits.footer_bytes),
            ("nesting_depth", &mut limits.nesting_depth),
            ("columns", &mut limits.columns),
        ];
        for setting in text.split_terminator(',') {
            let (name, value) = setting.split_once('=').unwrap_or_default();
            let field = fields.iter().position(|(known, _)| *known == name.trim());
            let (Some(field), Ok(value)) = (field, value.trim().parse()) else {
                let names = fields.iter().map(|(name, _)| name).format(", ");
                return Err(Error::InvalidArgument(format!(
                    "{setting:?} is not NAME=NUMBER with one of these names: {names}"
                )));
            };
            *fields[field].1 = value;
        }
        Ok(limits)
    }
}

fn check(name: &str, size: usize, limit: usize) -> Result<usize> {
    if size > limit {
        let problem = format!("{size} is past the limit `{name}` of {limit}");
        return Err(Error::TooLarge { place: Place::default(), problem });
    }
    Ok(size)
}

/// Linux grants more than a container may use, and ends the process once it does.
static CGROUP_BYTES: LazyLock<Option<u64>> = LazyLock::new(|| {
    let (mut system, own) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    let bare = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, bare);
    let limits = system.process(own)?.cgroup_limits()?;
    Some(limits.total_memory.saturating_add(limits.free_swap))
});

/// The errors name no place. [`Error::at`] adds it.
impl Limits {
    /// Host memory of a size that the input declares. Failing to get it must not end the process,
    /// and the system provides its pages only as they are written.
    pub(crate) fn zeroed(&self, bytes: usize) -> Result<Vec<u8>> {
        bytemuck::try_zeroed_vec(self.check_buffer(bytes)?)
            .map_err(|()| Error::OutOfMemory { bytes })
    }

    /// Refuses host memory that arrow-rs is about to ask for in vain, which would end the process.
    pub(crate) fn check_available(&self, bytes: usize) -> Result<()> {
        Self::check_all_available(self.check_buffer(bytes)?)
    }

    /// The same for many buffers together.
    pub(crate) fn check_all_available(bytes: usize) -> Result<()> {
        const ALWAYS_AVAILABLE: usize = 16 << 20;
        match bytes {
            ..ALWAYS_AVAILABLE => Ok(()),
            _ if CGROUP_BYTES.is_some_and(|most| bytes as u64 > most) => {
                Err(Error::OutOfMemory { bytes })
            }
            _ => black_box(&mut Vec::<u8>::new())
                .try_reserve_exact(bytes)
                .map_err(|_| Error::OutOfMemory { bytes }),
        }
    }

    pub(crate) fn check_buffer(&self, bytes: usize) -> Result<usize> {
        check("buffer_bytes", bytes, self.buffer_bytes.min(isize::MAX as usize / 2))
    }

    pub(crate) fn check_page(&self, bytes: usize) -> Result<usize> {
        check("page_bytes", bytes, self.page_bytes)
    }

    pub(crate) fn check_footer(&self, bytes: usize) -> Result<usize> {
        check("footer_bytes", bytes, self.footer_bytes)
    }

    pub(crate) fn check_schema(&self, depth: usize, columns: usize) -> Result<()> {
        check("nesting_depth", depth, self.nesting_depth)?;
        check("columns", columns, self.columns).map(drop)
    }
}
