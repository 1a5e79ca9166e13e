//! Decodes arrays that are already in memory.

mod decoder;
pub mod encode;
mod tree;

use std::sync::Arc;

use arrow_array::{Array, RecordBatch};
use arrow_schema::{FieldRef, Fields, Schema, SchemaRef};
use itertools::Itertools;

pub use decoder::Decoder;
pub use tree::{Encoded, Node};

use crate::describe::types::plain_column;
use crate::report::Fallback;
use crate::{Backend, ColumnReport, DeviceArray, DeviceBatch, Dictionaries, Place, Report, Result};

/// What a dictionary code without an entry means at a row that is not null. It is never followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum OutOfRange {
    /// Corruption: the call fails.
    Error,
    /// The row holds zero, or is empty, and the report counts it.
    Zero,
}

/// Options for [`Backend::decode_with`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct DecodeOptions {
    pub(crate) out_of_range: OutOfRange,
    pub(crate) dictionaries: Dictionaries,
    pub(crate) allow_fallback: bool,
}

impl Default for DecodeOptions {
    fn default() -> Self {
        Self {
            out_of_range: OutOfRange::Zero,
            dictionaries: Dictionaries::Decode,
            allow_fallback: true,
        }
    }
}

impl DecodeOptions {
    /// The default is [`OutOfRange::Zero`].
    pub fn with_out_of_range(self, out_of_range: OutOfRange) -> Self {
        Self { out_of_range, ..self }
    }

    /// The default is [`Dictionaries::Decode`]. Otherwise Arrow's dictionary and run-end arrays
    /// stay encoded, with codes under nulls set to zero and all others in range.
    pub fn with_dictionaries(self, dictionaries: Dictionaries) -> Self {
        Self { dictionaries, ..self }
    }

    /// With `false`, anything that the CPU would decode or decompress is an error.
    pub fn with_fallback(self, allow: bool) -> Self {
        Self { allow_fallback: allow, ..self }
    }

    /// The field of an array once it is decoded.
    pub fn field(&self, stored: &FieldRef) -> FieldRef {
        if self.dictionaries == Dictionaries::Decode {
            plain_column(stored)
        } else {
            stored.clone()
        }
    }

    /// The schema of a batch once it is decoded.
    pub(crate) fn schema(&self, stored: &Schema) -> SchemaRef {
        let fields: Fields = stored.fields().iter().map(|field| self.field(field)).collect();
        Arc::new(Schema::new_with_metadata(fields, stored.metadata().clone()))
    }
}

/// The result of [`Backend::decode`].
#[derive(Clone, Debug)]
pub struct Decoded<T> {
    /// A [`DeviceArray`] or a [`DeviceBatch`].
    pub data: T,
    /// Routes, reasons and the number of out-of-range codes. An array is one unnamed column.
    pub report: Report,
}

/// What [`Backend::decode`] takes: an Arrow array, a [`DeviceArray`], an [`Encoded`] tree, a
/// [`RecordBatch`] or a [`DeviceBatch`].
///
/// `Kind` only keeps Arrow's arrays apart from the rest, and is always inferred.
pub trait Decodable<Kind> {
    /// A [`DeviceArray`] for an array, a [`DeviceBatch`] for a batch.
    type Output;

    #[doc(hidden)]
    fn decode(&self, backend: &Backend, options: DecodeOptions) -> Result<Decoded<Self::Output>>;
}

#[doc(hidden)]
pub struct Arrow;

impl<A: Array + ?Sized> Decodable<Arrow> for A {
    type Output = DeviceArray;

    fn decode(&self, backend: &Backend, options: DecodeOptions) -> Result<Decoded<DeviceArray>> {
        DeviceArray::sharing(&self.to_data()).decode(backend, options)
    }
}

impl Decodable<()> for DeviceArray {
    type Output = Self;

    fn decode(&self, backend: &Backend, options: DecodeOptions) -> Result<Decoded<Self>> {
        Encoded::from(self.clone()).decode(backend, options)
    }
}

impl Decodable<()> for Encoded {
    type Output = DeviceArray;

    fn decode(&self, backend: &Backend, options: DecodeOptions) -> Result<Decoded<DeviceArray>> {
        let mut report = Report { rows: self.len(), ..Report::default() };
        Ok(Decoded { data: decode_column(backend, options, "", self, &mut report)?, report })
    }
}

impl Decodable<()> for RecordBatch {
    type Output = DeviceBatch;

    fn decode(&self, backend: &Backend, options: DecodeOptions) -> Result<Decoded<DeviceBatch>> {
        let columns = self.columns().iter().map(|column| column.as_ref().into()).collect();
        DeviceBatch::new(self.schema(), columns, self.num_rows()).decode(backend, options)
    }
}

impl Decodable<()> for DeviceBatch {
    type Output = Self;

    fn decode(&self, backend: &Backend, options: DecodeOptions) -> Result<Decoded<Self>> {
        let mut report = Report { rows: self.num_rows(), ..Report::default() };
        let columns = self.schema().fields().iter().zip(self.columns());
        let columns = columns.map(|(field, column)| {
            decode_column(backend, options, field.name(), &column.clone().into(), &mut report)
        });
        Ok(Decoded {
            data: Self::new(options.schema(self.schema()), columns.try_collect()?, self.num_rows()),
            report,
        })
    }
}

fn decode_column(
    backend: &Backend,
    options: DecodeOptions,
    name: &str,
    column: &Encoded,
    report: &mut Report,
) -> Result<DeviceArray> {
    let fallback = Fallback { is_allowed: options.allow_fallback, file: Place::default() };
    let index = report.columns.len();
    report.columns.push(ColumnReport::new(name));
    if !backend.has_gpu() {
        fallback.decode(&mut report.columns[index], crate::Reason::NoGpu)?;
    }
    Decoder::new(backend, backend.gpu(), options, &fallback, report, index).decode_column(column)
}

impl Backend {
    /// Gives the plain form of an array or batch, on this backend's device. The input may be on
    /// the host or on the device, and crosses the link encoded.
    ///
    /// ```
    /// use arrow_array::{DictionaryArray, StringArray, types::Int8Type};
    /// use gpudecode::{Backend, Device};
    ///
    /// let cities: DictionaryArray<Int8Type> = ["Oslo", "Lima", "Oslo"].into_iter().collect();
    /// let plain = Backend::new(Device::Auto)?.decode(&cities)?.data;
    /// assert_eq!(*plain.to_host()?, StringArray::from(vec!["Oslo", "Lima", "Oslo"]));
    /// # Ok::<(), gpudecode::Error>(())
    /// ```
    pub fn decode<Kind, T: Decodable<Kind> + ?Sized>(
        &self,
        input: &T,
    ) -> Result<Decoded<T::Output>> {
        self.decode_with(input, DecodeOptions::default())
    }

    /// As [`decode`](Self::decode), with options.
    pub fn decode_with<Kind, T: Decodable<Kind> + ?Sized>(
        &self,
        input: &T,
        options: DecodeOptions,
    ) -> Result<Decoded<T::Output>> {
        input.decode(self, options)
    }

    /// Copies an array to the device as it is.
    pub fn upload(&self, array: &dyn Array) -> Result<DeviceArray> {
        DeviceArray::from(array).placed(self.gpu())
    }

    /// Copies all of a tree's buffers to the device as they are.
    pub fn upload_encoded(&self, encoded: &Encoded) -> Result<Encoded> {
        let Some(gpu) = self.gpu() else { return Ok(encoded.clone()) };
        Ok(match encoded {
            Encoded::Array(array) => array.placed(Some(gpu))?.into(),
            Encoded::Node(node) => Node {
                buffers: node.buffers.iter().map(|buffer| gpu.adopt(buffer)).try_collect()?,
                children: node
                    .children
                    .iter()
                    .map(|child| self.upload_encoded(child))
                    .try_collect()?,
                ..Node::clone(node)
            }
            .into(),
        })
    }
}
