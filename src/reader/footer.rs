//! Reads a Parquet footer within the limits.

use std::sync::Arc;

use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::errors::ParquetError;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};

use crate::describe::repair::without_mistyped_fields;
use crate::describe::stored_schema;
use crate::error::without_panic;
use crate::source::{Source, Watched};
use crate::{Limits, Result};

/// The footer, and where it starts.
pub(super) fn load(
    source: &Arc<Source>,
    options: ArrowReaderOptions,
    limits: Limits,
) -> Result<(ArrowReaderMetadata, u64)> {
    let file = Watched::new(source);
    file.run(|| parse(&file, options, limits), |_| source.place())
}

fn parse(
    file: &Watched,
    mut options: ArrowReaderOptions,
    limits: Limits,
) -> Result<(ArrowReaderMetadata, u64), ParquetError> {
    let cut_short = || ParquetError::General("the file is shorter than its footer".to_owned());
    let end = file.len().checked_sub(FOOTER_SIZE as u64).ok_or_else(cut_short)?;
    let tail = FooterTail::try_from(&file.get_bytes(end, FOOTER_SIZE)?[..])?;
    let start = end.checked_sub(tail.metadata_length() as u64).ok_or_else(cut_short)?;
    limits.check_footer(tail.metadata_length()).map_err(|error| file.fail(error))?;
    let stored = file.keep(start..end)?;
    if !tail.is_encrypted_footer() && options.metadata_options().schema().is_none() {
        let schema = stored_schema::checked(&stored, limits).map_err(|error| file.fail(error))?;
        options = options.with_parquet_schema(ParquetMetaDataReader::decode_schema(&schema)?);
    }
    let metadata = without_panic(|| ArrowReaderMetadata::load(file, options.clone()));
    let metadata = metadata.or_else(|error| {
        let repaired = without_mistyped_fields(&stored).ok_or(error)?;
        let choices = Some(options.metadata_options());
        let metadata = ParquetMetaDataReader::decode_metadata_with_options(&repaired, choices)?;
        ArrowReaderMetadata::try_new(metadata.into(), options)
    })?;
    Ok((metadata, start))
}
