use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_schema::ArrowError;
use itertools::Itertools;
use parquet::errors::ParquetError;

use crate::Reason;

/// The result of a fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) const OFFSET_OVERFLOW: &str =
    "the result is too long for 32-bit offsets; use large offsets or views, or decode it in slices";

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input breaks its format.
    #[error("{place}: corrupt data: {problem}")]
    Corrupt {
        /// Where.
        place: Place,
        /// What is wrong there.
        problem: String,
    },
    /// The input may be valid, but neither the GPU nor the CPU can read it as asked.
    #[error("{place}: {problem}")]
    Unsupported {
        /// Where.
        place: Place,
        /// What cannot be read.
        problem: String,
    },
    /// A column needs the CPU, and the caller forbade that.
    #[error("{place}: the CPU fallback is forbidden, but needed: {reason}")]
    FallbackForbidden {
        /// The column.
        place: Place,
        /// Why the GPU cannot serve it.
        reason: Reason,
    },
    /// The input could not be read.
    #[error("{place}: {error}")]
    Io {
        /// Where.
        place: Place,
        /// The source's own error.
        error: std::io::Error,
    },
    /// The requested device is missing or cannot be used.
    #[error("no usable GPU: {0}")]
    NoDevice(String),
    /// The device or its driver failed.
    #[error("device fault: {0}")]
    Device(String),
    /// This process was forked after the backend was made, or after CUDA was started.
    #[error(
        "this process was forked, and cannot use its parent's backend or GPU; start it with spawn or exec, or make a backend for the CPU"
    )]
    Forked,
    /// Memory is short, even for the least work at a time.
    #[error("out of memory: about {bytes} bytes were needed")]
    OutOfMemory {
        /// The size of the allocation that failed or, if that is more, of a reader's result.
        bytes: usize,
    },
    /// The input declares or needs more than one of the [`Limits`](crate::Limits).
    #[error("{place}: {problem}")]
    TooLarge {
        /// Where.
        place: Place,
        /// Which limit, and by how much.
        problem: String,
    },
    /// The caller's options contradict each other or the input.
    #[error("{0}")]
    InvalidArgument(String),
}

impl Error {
    /// Gives the error a place, if it takes one and has none yet.
    pub(crate) fn at(mut self, known: Place) -> Self {
        use Error::*;
        if let Corrupt { place, .. } | Io { place, .. } | TooLarge { place, .. } = &mut self
            && *place == Place::default()
        {
            *place = known;
        }
        self
    }
}

impl From<Error> for ArrowError {
    fn from(error: Error) -> Self {
        Self::ExternalError(Box::new(error))
    }
}

/// A place in the input, as exactly as it is known. Numbers count from zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// The file's path, if it was opened by one.
    pub file: Option<Arc<str>>,
    /// The top-level column's name.
    pub column: Option<String>,
    /// The row group's number in the file.
    pub row_group: Option<usize>,
    /// The record batch's number in an Arrow IPC file.
    pub batch: Option<usize>,
    /// The page's number in its column chunk, the dictionary page included.
    pub page: Option<usize>,
}

impl Place {
    pub(crate) fn in_file(name: impl ToString) -> Self {
        Self { file: Some(name.to_string().into()), ..Self::default() }
    }

    pub(crate) fn in_column(self, name: &str) -> Self {
        Self { column: Some(name.to_owned()), ..self }
    }

    pub(crate) fn at_page(self, page: usize) -> Self {
        Self { page: Some(page), ..self }
    }

    pub(crate) fn corrupt(self, problem: impl ToString) -> Error {
        Error::Corrupt { place: self, problem: one_line(problem) }
    }

    pub(crate) fn unsupported(self, problem: impl ToString) -> Error {
        Error::Unsupported { place: self, problem: one_line(problem) }
    }

    pub(crate) fn no_column(self, name: &str) -> Error {
        Error::InvalidArgument(format!("{self}: there is no column {name:?}"))
    }

    pub(crate) fn io(self, error: std::io::Error) -> Error {
        Error::Io { place: self, error }
    }

    pub(crate) fn arrow(self, error: ArrowError) -> Error {
        match error {
            ArrowError::NotYetImplemented(problem) => self.unsupported(problem),
            ArrowError::OffsetOverflowError(_) => self.unsupported(OFFSET_OVERFLOW),
            ArrowError::IpcError(problem) | ArrowError::InvalidArgumentError(problem) => {
                self.corrupt(problem)
            }
            other => self.corrupt(other),
        }
    }

    pub(crate) fn parquet(self, error: ParquetError) -> Error {
        match error {
            ParquetError::NYI(problem) => self.unsupported(problem),
            ParquetError::General(problem) => self.corrupt(problem),
            other => self.corrupt(other),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            Some(self.file.as_deref().unwrap_or("input").to_owned()),
            self.column.as_ref().map(|name| format!("column {name:?}")),
            self.row_group.map(|number| format!("row group {number}")),
            self.batch.map(|number| format!("batch {number}")),
            self.page.map(|number| format!("page {number}")),
        ];
        write!(f, "{}", parts.iter().flatten().format(", "))
    }
}

/// arrow-rs quotes names from the file as they are.
fn one_line(problem: impl ToString) -> String {
    let mut line = String::new();
    for character in problem.to_string().chars() {
        match character.is_control() {
            true => line.extend(character.escape_debug()),
            false => line.push(character),
        }
    }
    line
}

/// Runs arrow-rs code, which panics on some corrupt input.
pub(crate) fn without_panic<T, E: From<ArrowError>>(
    work: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        Err(ArrowError::InvalidArgumentError(panic_text(&panic).to_owned()).into())
    })
}

pub(crate) fn panic_text(panic: &Box<dyn Any + Send>) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic without a message")
}
