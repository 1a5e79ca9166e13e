/// Why a kernel did not decode a page: the value of its status word, where zero means no fault.
/// Mirrors `Fault` in kernels/include/base.cuh.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[repr(u32)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says it")]
pub enum Fault {
    #[error("the compressed data is invalid, or not of the declared size")]
    BadCompression = 1,
    #[error("the definition levels are invalid")]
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
        "an INT96 timestamp does not fit in nanoseconds; ask for a coarser unit with `ArrowReaderOptions::with_schema`"
    )]
    TimestampOverflow,
    #[error("the page's size does not match its fixed-length values")]
    IrregularSize,
}

impl Fault {
    pub(crate) fn from_status(status: u32) -> Option<Self> {
        use Fault::*;
        [
            BadCompression,
            BadLevels,
            BadRuns,
            TooFewValues,
            BadUtf8,
            DecimalTooWide,
            TimestampOverflow,
            IrregularSize,
        ]
        .into_iter()
        .find(|&fault| fault as u32 == status)
    }
}
