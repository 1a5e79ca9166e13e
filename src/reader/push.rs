//! Parquet for a caller that does its own I/O.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use bytes::Bytes;
use parquet::DecodeResult;

use super::{DeviceReader, ParquetReaderBuilder, Stream};
use crate::pipeline::parquet::{Part, Read};
use crate::pipeline::{Destination, PassSize, Planned, Settings};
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
    read: Read,
    settings: Settings,
    most_rows: usize,
    size: PassSize,
    /// Each pass to come, with its bytes.
    passes: VecDeque<(Vec<Part>, Vec<Range<u64>>)>,
    pushed: Pieces,
    running: Option<DeviceReader>,
    report: Report,
}

impl ParquetReaderBuilder {
    /// Streams batches on the device from bytes that the caller pushes. The builder's own input, if
    /// it has one, is not read, so pages are skipped only by a page index that came with the footer.
    pub fn build_push_decoder(mut self) -> Result<PushDecoder> {
        let size = self.prepare_stream()?;
        let (most_rows, mut settings) = (self.most_rows(), self.settings);
        settings.source = Arc::new(Source::of_pieces(Pieces::default(), settings.source.place()));
        let mut read = self.request.into_read(settings.clone(), Destination::Device)?;
        let parts = read.take_parts();
        let passes = read.passes(parts, size).into_iter();
        let passes = passes.map(|parts| read.stored_ranges(&parts).map(|ranges| (parts, ranges)));
        Ok(PushDecoder {
            passes: passes.collect::<Result<_>>()?,
            pushed: Pieces::default(),
            running: None,
            report: Report { columns: read.column_reports(), ..Report::default() },
            read,
            settings,
            most_rows,
            size,
        })
    }
}

impl PushDecoder {
    /// The schema of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.read.schema()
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
            if self.read.has_reached_limit() {
                self.passes.clear();
            }
            let Some((_, ranges)) = self.passes.front() else { return Ok(DecodeResult::Finished) };
            let missing: Vec<_> =
                ranges.iter().flat_map(|range| self.pushed.missing(range.clone())).collect();
            if !missing.is_empty() {
                return Ok(DecodeResult::NeedsData(missing));
            }
            let (parts, _) = self.passes.pop_front().expect("it is there");
            let source =
                Arc::new(Source::of_pieces(self.pushed.clone(), self.settings.source.place()));
            let read = self.read.of_parts(Settings { source, ..self.settings.clone() }, parts)?;
            self.pushed.keep_overlapping(self.passes.iter().flat_map(|(_, ranges)| ranges));
            let pass = Box::new(vec![read]).start(self.size);
            self.running =
                Some(DeviceReader(Stream::new(self.schema(), pass, Some(self.most_rows))));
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
