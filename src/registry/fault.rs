use bytemuck::{Pod, Zeroable};

use crate::{Error, Place, Reason};

/// Why a kernel did not decode a piece: the value of its status word, where zero means no fault.
/// Mirrors `Fault` in kernels/include/base.cuh.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[repr(u32)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says it")]
pub enum Fault {
    #[error("the compressed data is invalid, or not of the declared size")]
    BadCompression = 1,
    #[error("the repetition or definition levels are invalid")]
    BadLevels,
    #[error("the run-length encoded values are invalid")]
    BadRuns,
    #[error("the page holds fewer values than it declares")]
    TooFewValues,
    #[error("a string is not valid UTF-8")]
    BadUtf8,
    #[error("a decimal is wider than its type")]
    DecimalTooWide,
    #[error(
        "an INT96 timestamp does not fit in nanoseconds; ask for a coarser unit with `with_int96_unit`, `--int96-unit` or, in Python, `coerce_int96_timestamp_unit`"
    )]
    TimestampOverflow,
    #[error("the page's size does not match its fixed-length values")]
    IrregularSize,
    #[error("offsets decrease, or reach past what they point into")]
    BadOffsets,
    #[error("a view is invalid")]
    BadViews,
    #[error("run ends do not increase, or stop before the array does")]
    BadRunEnds,
    #[error("the decompressed data does not match its checksum")]
    BadChecksum,
    #[error("the delta-encoded values are invalid")]
    BadDeltas,
    #[error("the ALP vectors are invalid")]
    BadVectors,
    #[error("the pages hold more rows than the row group")]
    TooManyRows,
    #[error("a list does not have the fixed size of its type")]
    WrongListSize,
}

impl Fault {
    /// Why the CPU should try, if a status word says that the input may be valid.
    pub(crate) fn fallback(status: u32) -> Option<Reason> {
        match Self::from_status(status)? {
            Self::IrregularSize => Some(Reason::IrregularSize),
            _ => None,
        }
    }

    /// The error for a status word that is not zero.
    pub(crate) fn error(status: u32, place: Place) -> Error {
        match Self::from_status(status) {
            Some(fault @ Self::TimestampOverflow) => place.unsupported(fault),
            Some(fault) => place.corrupt(fault),
            None => Error::Device(format!("{place}: unknown fault {status}")),
        }
    }

    /// The size that a codec's output has, if a status word says that it falls short.
    pub(crate) fn short_output(status: u32) -> Option<usize> {
        status.checked_sub(1 << 31).map(|size| size as usize)
    }

    fn from_status(status: u32) -> Option<Self> {
        use Fault::*;
        if Self::short_output(status).is_some() {
            return Some(BadCompression);
        }
        [
            BadCompression,
            BadLevels,
            BadRuns,
            TooFewValues,
            BadUtf8,
            DecimalTooWide,
            TimestampOverflow,
            IrregularSize,
            BadOffsets,
            BadViews,
            BadRunEnds,
            BadChecksum,
            BadDeltas,
            BadVectors,
            TooManyRows,
            WrongListSize,
        ]
        .into_iter()
        .find(|&fault| fault as u32 == status)
    }
}

/// What kernels found in an array. It starts with a status word.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Tally {
    pub fault: u32,
    unused: u32,
    pub nulls: u64,
    pub out_of_range: u64,
}

pub(crate) fn out_of_range_error(count: usize, place: Place) -> Error {
    place.corrupt(format!("{count} dictionary codes are out of range"))
}
