//! Parquet for a caller that does its own I/O.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use bytes::Bytes;
use parquet::DecodeResult;

use super::{DeviceReader, ParquetReaderBuilder};
use crate::pipeline::parquet::Read;
use crate::pipeline::{Destination, Planned};
use crate::source::{Pieces, Source, size};
use crate::{DeviceBatch, Error, Report, Result};

/// Names the byte ranges that it needs, and decodes them once they are pushed.
///
/// ```no_run
/// use gpudecode::{Backend, Device, ParquetReaderBuilder};
/// use parquet::DecodeResult;
/// # fn fetch(_: std::ops::Range<u64>) -> bytes::Bytes { unimplemented!() }
/// # let metadata = unimplemented!();
///
/// let backend = Backend::new(Device::Auto)?;
/// let mut decoder = ParquetReaderBuilder::from_metadata(metadata, &backend)?.build_push_decoder()?;
/// loop {
///     match decoder.try_decode()? {
///         DecodeResult::NeedsData(ranges) => {
///             let data = ranges.iter().cloned().map(fetch).collect();
///             decoder.push_ranges(ranges, data)?;
///         }
///         DecodeResult::Data(batch) => println!("{} rows", batch.num_rows()),
///         DecodeResult::Finished => break,
///     }
/// }
/// # Ok::<(), gpudecode::Error>(())
/// ```
pub struct PushDecoder {
    builder: ParquetReaderBuilder,
    schema: SchemaRef,
    /// The row groups of each pass to come, and their bytes.
    passes: VecDeque<(Vec<usize>, Vec<Range<u64>>)>,
    pushed: Pieces,
    running: Option<DeviceReader>,
    report: Report,
}

impl ParquetReaderBuilder {
    /// Streams batches on the device from bytes that the caller pushes. The builder's own input, if
    /// it has one, is not read.
    pub fn build_push_decoder(mut self) -> Result<PushDecoder> {
        let size = self.prepare_stream()?;
        let read = Read::new(self.request.clone(), self.settings.clone(), Destination::Device)?;
        let passes = read
            .passes(size)
            .into_iter()
            .map(|row_groups| read.stored_ranges(&row_groups).map(|ranges| (row_groups, ranges)));
        Ok(PushDecoder {
            schema: read.schema(),
            passes: passes.collect::<Result<_>>()?,
            pushed: Pieces::default(),
            running: None,
            report: Report { columns: read.summary().columns, ..Report::default() },
            builder: self,
        })
    }
}

impl PushDecoder {
    /// The schema of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// What has happened, up to the last request for data.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Accepts bytes of the file. They may be more than was asked for, or come before that, or in parts.
    pub fn push_range(&mut self, range: Range<u64>, data: Bytes) -> Result<()> {
        if range.start > range.end || size(&range) != data.len() {
            return Err(Error::InvalidArgument(format!(
                "{} bytes were pushed for {range:?}",
                data.len()
            )));
        }
        self.pushed.insert(range.start, data);
        Ok(())
    }

    /// Accepts several ranges.
    pub fn push_ranges(&mut self, ranges: Vec<Range<u64>>, data: Vec<Bytes>) -> Result<()> {
        if ranges.len() != data.len() {
            return Err(Error::InvalidArgument(format!(
                "{} buffers were pushed for {} ranges",
                data.len(),
                ranges.len()
            )));
        }
        ranges.into_iter().zip(data).try_for_each(|(range, data)| self.push_range(range, data))
    }

    /// The bytes that are held for row groups which have not begun.
    pub fn buffered_bytes(&self) -> u64 {
        self.pushed.bytes()
    }

    /// The next batch, or the ranges that it still lacks. After an error, the decoder has finished.
    pub fn try_decode(&mut self) -> Result<DecodeResult<DeviceBatch>> {
        self.advance().inspect_err(|_| {
            (self.running, self.pushed) = Default::default();
            self.passes.clear();
        })
    }

    fn advance(&mut self) -> Result<DecodeResult<DeviceBatch>> {
        loop {
            if let Some(batch) = self.running.as_mut().and_then(Iterator::next) {
                return batch.map(DecodeResult::Data);
            }
            if let Some(finished) = self.running.take() {
                self.report.add(finished.report());
            }
            let Some((_, ranges)) = self.passes.front() else { return Ok(DecodeResult::Finished) };
            let missing: Vec<_> =
                ranges.iter().flat_map(|range| self.pushed.missing(range.clone())).collect();
            if !missing.is_empty() {
                return Ok(DecodeResult::NeedsData(missing));
            }
            let (row_groups, _) = self.passes.pop_front().expect("it is there");
            let mut builder = self.builder.clone().with_row_groups(row_groups);
            builder.settings.source =
                Arc::new(Source::of_pieces(self.pushed.clone(), builder.settings.source.place()));
            self.pushed.keep_overlapping(self.passes.iter().flat_map(|(_, ranges)| ranges));
            self.running = Some(builder.build_on_device()?);
        }
    }
}

#[cfg(feature = "async")]
impl PushDecoder {
    /// Fetches what the decoder needs through `reader`. Decoding runs in the task that polls.
    pub fn into_stream<R: parquet::arrow::async_reader::AsyncFileReader>(
        self,
        reader: R,
    ) -> impl futures_util::Stream<Item = Result<DeviceBatch>> + Send + use<R> {
        futures_util::stream::try_unfold((self, reader), |(mut decoder, mut reader)| async move {
            loop {
                match decoder.try_decode()? {
                    DecodeResult::NeedsData(ranges) => {
                        let data = reader.get_byte_ranges(ranges.clone()).await;
                        decoder.push_ranges(
                            ranges,
                            data.map_err(|error| {
                                crate::Place::default().io(std::io::Error::other(error))
                            })?,
                        )?;
                    }
                    DecodeResult::Data(batch) => return Ok(Some((batch, (decoder, reader)))),
                    DecodeResult::Finished => return Ok(None),
                }
            }
        })
    }
}
