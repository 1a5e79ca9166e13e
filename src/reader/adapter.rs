//! Decodes the batches of any Arrow reader.

use arrow_array::RecordBatchReader;

use super::{DeviceReader, Stream};
use crate::pipeline::Passes;
use crate::{Backend, DecodeOptions, DeviceBatch, Place, Report, Result};

/// Puts a [`Backend`] behind any [`RecordBatchReader`].
///
/// ```
/// use arrow_array::{DictionaryArray, RecordBatch, RecordBatchIterator, types::Int8Type};
/// use gpudecode::{Backend, DecodeOn, Device};
///
/// let cities: DictionaryArray<Int8Type> = ["Oslo", "Lima", "Oslo"].into_iter().collect();
/// let batch = RecordBatch::try_from_iter([("city", std::sync::Arc::new(cities) as _)])?;
/// let reader = RecordBatchIterator::new([Ok(batch.clone())], batch.schema());
/// for batch in reader.decode_on(&Backend::new(Device::Auto)?) {
///     assert_eq!(*batch?.columns()[0].data_type(), arrow_schema::DataType::Utf8);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait DecodeOn: RecordBatchReader + Send + Sized + 'static {
    /// The same batches on the backend's device. Dictionary and run-end columns cross the link
    /// encoded, and are expanded there.
    fn decode_on(self, backend: &Backend) -> DeviceReader {
        self.decode_on_with(backend, DecodeOptions::default())
    }

    /// As [`decode_on`](Self::decode_on), with options.
    fn decode_on_with(self, backend: &Backend, options: DecodeOptions) -> DeviceReader {
        let schema = options.schema(&self.schema());
        let batches = Adapter {
            reader: Some(self),
            backend: backend.clone(),
            options,
            report: Report::default(),
        };
        DeviceReader(Stream::new(schema, Box::new(batches), None))
    }
}

impl<R: RecordBatchReader + Send + 'static> DecodeOn for R {}

struct Adapter<R> {
    reader: Option<R>,
    backend: Backend,
    options: DecodeOptions,
    report: Report,
}

impl<R: RecordBatchReader> Iterator for Adapter<R> {
    type Item = Result<Vec<DeviceBatch>>;

    fn next(&mut self) -> Option<Self::Item> {
        let reader = self.reader.as_mut()?;
        let batch = reader.next()?.and_then(|batch| batch.with_schema(reader.schema()));
        let batch = batch.map_err(|error| Place::default().io(std::io::Error::other(error)));
        Some(batch.and_then(|batch| self.backend.decode_with(&batch, self.options)).map(
            |decoded| {
                self.report.add(&decoded.report);
                vec![decoded.data]
            },
        ))
    }
}

impl<R: RecordBatchReader + Send> Passes for Adapter<R> {
    fn report(&self) -> &Report {
        &self.report
    }

    fn stop(&mut self) {
        self.reader = None;
    }
}
