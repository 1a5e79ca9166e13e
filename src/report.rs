use std::borrow::Cow;

use arrow_schema::DataType;
use serde::{Serialize, Serializer};

use crate::registry::Registry;
use crate::{Error, Place, Result};

/// What a read did: how much it returned, and which way each column took.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Rows returned.
    pub rows: usize,
    /// Dictionary codes without an entry that were read as zero. In Parquet they are an error.
    pub out_of_range_codes: usize,
    /// Kernels that ran.
    pub kernel_launches: usize,
    /// One entry per column of the result, and then per column that only a predicate needs.
    pub columns: Vec<ColumnReport>,
}

impl Report {
    /// Adds what happened to more rows of the same columns.
    pub fn add(&mut self, more: &Self) {
        self.rows += more.rows;
        self.out_of_range_codes += more.out_of_range_codes;
        self.kernel_launches += more.kernel_launches;
        self.columns.iter_mut().zip(&more.columns).for_each(|(column, more)| column.merge(more));
        self.columns.extend(more.columns.iter().skip(self.columns.len()).cloned());
    }
}

/// What a read would do, from the footer and, with a predicate, the indexes beside it.
///
/// A page can still send its column to the CPU, if it uses a layout that the footer does not list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The rows to be decoded, of which a predicate or row filter may keep fewer.
    pub rows: usize,
    /// Estimated size of the whole result.
    pub output_bytes: usize,
    /// Estimated device memory that decoding needs besides.
    pub working_bytes: usize,
    /// One entry per column of the result.
    pub columns: Vec<ColumnReport>,
}

/// How one top-level column is stored and decoded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ColumnReport {
    /// The column's name.
    pub name: String,
    /// [`Route::Cpu`] if the CPU decodes any of its values.
    pub route: Route,
    /// Where its pages are decompressed.
    pub decompress: Decompress,
    /// Why the CPU has a part, if it has.
    pub reason: Option<Reason>,
    /// The registry ids of its encodings. A Parquet footer lists those of levels too.
    pub encodings: Vec<Cow<'static, str>>,
    /// The registry ids of its codecs.
    pub codecs: Vec<Cow<'static, str>>,
}

impl ColumnReport {
    pub(crate) fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            route: Route::Gpu,
            decompress: Decompress::None,
            reason: None,
            encodings: Vec::new(),
            codecs: Vec::new(),
        }
    }

    /// Adds what happened to another part of the same column.
    pub fn merge(&mut self, other: &Self) {
        self.route = self.route.max(other.route);
        self.decompress = self.decompress.and(other.decompress);
        if self.reason.is_none() || (other.route == Route::Cpu && other.reason.is_some()) {
            self.reason.clone_from(&other.reason);
        }
        extend_unique(&mut self.encodings, other.encodings.iter().cloned());
        extend_unique(&mut self.codecs, other.codecs.iter().cloned());
    }
}

pub(crate) fn extend_unique(
    ids: &mut Vec<Cow<'static, str>>,
    more: impl IntoIterator<Item: Into<Cow<'static, str>>>,
) {
    for id in more.into_iter().map(Into::into) {
        if !ids.contains(&id) {
            ids.push(id);
        }
    }
}

/// Notes the CPU's part in a column, unless the caller forbade it one.
#[derive(Clone)]
pub(crate) struct Fallback {
    pub is_allowed: bool,
    pub file: Place,
}

impl Fallback {
    fn check(&self, column: &ColumnReport, reason: &Reason) -> Result<()> {
        if self.is_allowed || *reason == Reason::KeptOnHost {
            return Ok(());
        }
        Err(Error::FallbackForbidden {
            place: self.file.clone().in_column(&column.name),
            reason: reason.clone(),
        })
    }

    pub fn decode(&self, column: &mut ColumnReport, reason: Reason) -> Result<()> {
        self.check(column, &reason)?;
        (column.route, column.reason) = (Route::Cpu, Some(reason));
        Ok(())
    }

    /// For a column that arrow-rs reads from its stored bytes.
    pub fn read(&self, column: &mut ColumnReport, reason: Reason) -> Result<()> {
        if !column.codecs.is_empty() {
            column.decompress = Decompress::Cpu;
        }
        self.decode(column, reason)
    }

    /// Notes where a codec is expected to run.
    pub fn plan_codec(
        &self,
        column: &mut ColumnReport,
        registry: &Registry,
        id: &str,
    ) -> Result<()> {
        if !registry.has_kernels_for(id) {
            return self.decompress(column, Reason::Codec(id.to_owned()));
        }
        column.decompress = column.decompress.and(Decompress::Gpu);
        Ok(())
    }

    pub fn decompress(&self, column: &mut ColumnReport, reason: Reason) -> Result<()> {
        self.check(column, &reason)?;
        column.decompress = column.decompress.and(Decompress::Cpu);
        column.reason.get_or_insert(reason);
        Ok(())
    }
}

/// Where values are decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Route {
    /// By kernels.
    Gpu,
    /// By arrow-rs.
    Cpu,
}

/// Where pages are decompressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Decompress {
    /// Nowhere: they are not compressed.
    None,
    /// By kernels.
    Gpu,
    /// On the host.
    Cpu,
    /// Some by kernels, some on the host.
    Mixed,
}

impl Decompress {
    pub(crate) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, either) | (either, Self::None) => either,
            _ if self == other => self,
            _ => Self::Mixed,
        }
    }
}

/// Why the CPU does some or all of a column's work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Reason {
    /// The backend has no GPU.
    #[error("no GPU is in use")]
    NoGpu,
    /// The column's levels cannot be told from its Arrow type, as where maps within a map's key
    /// differ in whether their keys are optional.
    #[error("its levels do not follow from its type")]
    Nested,
    /// The column is encrypted.
    #[error("it is encrypted")]
    Encrypted,
    /// The column is one of arrow-rs's virtual ones, such as the row number.
    #[error("it is virtual")]
    Virtual,
    /// The predicates of a `RowFilter` take host batches.
    #[error("a row filter runs on the host")]
    RowFilter,
    /// A dictionary's key type cannot number the distinct values of the row groups that are read together.
    #[error("its keys are too narrow for one dictionary")]
    NarrowKeys,
    /// No kernel writes this type.
    #[error("no kernel writes {0}")]
    Type(DataType),
    /// Nothing registered under this id serves the column.
    #[error("no kernel for the encoding {0}")]
    Encoding(String),
    /// The codec with this id has no kernel, or is not registered.
    #[error("no kernel for the codec {0}")]
    Codec(String),
    /// A page or buffer is larger than its codec's kernel accepts.
    #[error("a page or buffer is too large for its codec's kernel")]
    PageTooLarge,
    /// A page stores its levels in the deprecated BIT_PACKED encoding.
    #[error("levels are not RLE-encoded")]
    LevelEncoding,
    /// A page of fixed-length arrays is not a plain sequence of them.
    #[error("a page's size does not match its fixed-length values")]
    IrregularSize,
    /// A compressed frame has a checksum, which kernels do not verify.
    #[error("a compressed frame has a checksum or a dictionary")]
    FrameOptions,
    /// A compressed frame has empty blocks, something after its end, or headers that look invalid.
    #[error("a compressed frame has an irregular layout")]
    IrregularFrame,
    /// Dictionary batches of Arrow IPC are always read on the host.
    #[error("its dictionaries are decompressed on the host")]
    DictionaryBatch,
    /// A dictionary that stays encoded needs one more entry for its out-of-range codes.
    #[error("out-of-range codes need a zero entry in the dictionary")]
    ZeroEntry,
    /// A dictionary's bytes, or those under fixed-size lists with nulls, are 2 GiB or more. Or there
    /// are 2^31 entries or 2^32 runs or more.
    #[error("the values are too large for the kernels")]
    ValuesTooLarge,
    /// A field that is not nullable has nulls, which only a parent's nulls can excuse.
    #[error("a field that is not nullable has nulls")]
    MaskedNulls,
    /// The result is wanted on the host, and the CPU finishes a read of this size sooner.
    #[error("the read is too small to gain from the GPU")]
    TooSmall,
    /// The caller wants the column on the host.
    #[error("it is kept on the host")]
    KeptOnHost,
    /// A reason given by a decoder from another crate.
    #[error("{0}")]
    Other(String),
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
