//! Reads a Parquet footer within the limits.

use std::sync::Arc;

use bytes::Bytes;
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::errors::ParquetError;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};

use crate::describe::repair::without_mistyped_fields;
use crate::describe::{footer, schema, stored_schema};
use crate::error::without_panic;
use crate::source::{Source, Watched};
use crate::{Limits, Result};

/// A footer's bytes.
pub(crate) struct Stored {
    source: Arc<Source>,
    file: Watched,
    limits: Limits,
    bytes: Bytes,
    pub start: u64,
    is_encrypted: bool,
}

/// A parsed footer, which saves work on those of files with the same schema.
pub(crate) struct Template {
    pub metadata: ArrowReaderMetadata,
    options: ArrowReaderOptions,
    stored_schema: Option<Vec<u8>>,
}

impl Stored {
    pub fn read(source: Arc<Source>, limits: Limits) -> Result<Self> {
        let file = Watched::new(&source);
        let read = || {
            let cut_short =
                || ParquetError::General("the file is shorter than its footer".to_owned());
            let end = file.len().checked_sub(FOOTER_SIZE as u64).ok_or_else(cut_short)?;
            let tail = FooterTail::try_from(&file.get_bytes(end, FOOTER_SIZE)?[..])?;
            let start = end.checked_sub(tail.metadata_length() as u64).ok_or_else(cut_short)?;
            limits.check_footer(tail.metadata_length()).map_err(|error| file.fail(error))?;
            Ok((file.keep(start..end)?, start, tail.is_encrypted_footer()))
        };
        let (bytes, start, is_encrypted) = file.run(read, |_| source.place())?;
        Ok(Self { source, file, limits, bytes, start, is_encrypted })
    }

    pub fn parse(&self, mut options: ArrowReaderOptions) -> Result<Template> {
        let parse = || {
            let mut stored_schema = None;
            if !self.is_encrypted && options.metadata_options().schema().is_none() {
                let checked = stored_schema::checked(&self.bytes, self.limits);
                let schema = stored_schema.insert(checked.map_err(|error| self.file.fail(error))?);
                options =
                    options.with_parquet_schema(ParquetMetaDataReader::decode_schema(schema)?);
            }
            let metadata = without_panic(|| ArrowReaderMetadata::load(&self.file, options.clone()));
            let metadata = metadata.or_else(|error| {
                let repaired = without_mistyped_fields(&self.bytes).ok_or(error)?;
                let choices = Some(options.metadata_options());
                let metadata =
                    ParquetMetaDataReader::decode_metadata_with_options(&repaired, choices)?;
                ArrowReaderMetadata::try_new(metadata.into(), options.clone())
            })?;
            Ok(Template { metadata: corrected(metadata)?, options, stored_schema })
        };
        self.file.run(parse, |_| self.source.place())
    }
}

impl Template {
    /// Another footer, if it has this one's schema and nothing unusual.
    pub fn parse(&self, stored: &Stored) -> Option<Arc<ParquetMetaData>> {
        let schema = stored_schema::checked(&stored.bytes, stored.limits).ok();
        schema
            .filter(|schema| !stored.is_encrypted && Some(schema) == self.stored_schema.as_ref())?;
        let options = Some(self.options.metadata_options());
        let parse = || ParquetMetaDataReader::decode_metadata_with_options(&stored.bytes, options);
        let parsed = without_panic(parse).ok()?;
        let mut chunks = parsed.row_groups().iter().flat_map(|group| group.columns());
        let is_usual = arrow_schema(&parsed) == arrow_schema(self.metadata.metadata())
            && !chunks.any(footer::is_encrypted)
            && matches!(footer::corrected(&parsed), Ok(None));
        is_usual.then(|| parsed.into())
    }
}

fn arrow_schema(footer: &ParquetMetaData) -> Option<&str> {
    let pairs = footer.file_metadata().key_value_metadata()?;
    pairs.iter().rfind(|pair| pair.key == ARROW_SCHEMA_META_KEY)?.value.as_deref()
}

pub(super) fn corrected(
    metadata: ArrowReaderMetadata,
) -> Result<ArrowReaderMetadata, ParquetError> {
    match footer::corrected(metadata.metadata())? {
        Some(corrected) => schema::with_schema(Arc::new(corrected), metadata.schema()),
        None => Ok(metadata),
    }
}
