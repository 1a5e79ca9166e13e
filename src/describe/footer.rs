//! What the footer says, checked before anything relies on it.

use std::ops::Range;

use parquet::basic::{CompressionCodec, Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataBuilder,
};
use parquet::schema::types::ColumnDescriptor;

use crate::registry::ids;

/// Where a column chunk lies, if that is before the footer.
pub(crate) fn chunk_range(chunk: &ColumnChunkMetaData, footer_start: u64) -> Option<Range<u64>> {
    let start =
        u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok()?;
    let end = start.checked_add(u64::try_from(chunk.compressed_size()).ok()?)?;
    (end <= footer_start).then_some(start..end)
}

pub(crate) fn decompressed_size(chunk: &ColumnChunkMetaData) -> usize {
    usize::try_from(chunk.uncompressed_size()).unwrap_or(0)
}

/// The entries of a chunk's levels: values, nulls and empty lists.
pub(crate) fn entries(chunk: &ColumnChunkMetaData) -> usize {
    usize::try_from(chunk.num_values()).unwrap_or(0)
}

/// The least that a PLAIN value takes. Zero for booleans.
pub(crate) fn plain_bytes(column: &ColumnDescriptor) -> usize {
    match column.physical_type() {
        Type::BOOLEAN => 0,
        Type::INT32 | Type::FLOAT | Type::BYTE_ARRAY => 4,
        Type::INT64 | Type::DOUBLE => 8,
        Type::INT96 => 12,
        Type::FIXED_LEN_BYTE_ARRAY => usize::try_from(column.type_length()).unwrap_or(0),
    }
}

/// The most values that `bytes` bytes of PLAIN data can hold.
pub(crate) fn most_plain_values(column: &ColumnDescriptor, bytes: usize) -> usize {
    match (column.physical_type(), plain_bytes(column)) {
        (Type::BOOLEAN, _) => 8 * bytes,
        (_, width) => bytes.checked_div(width).unwrap_or(usize::MAX),
    }
}

/// About what each entry of its levels takes once it is decoded.
pub(crate) fn slot_bytes(column: &ColumnDescriptor) -> usize {
    plain_bytes(column).max(1)
}

/// The total length of a chunk's byte arrays, if the writer recorded it. Only a hint.
pub(crate) fn byte_array_size(chunk: &ColumnChunkMetaData) -> Option<usize> {
    usize::try_from(chunk.unencoded_byte_array_data_bytes()?).ok()
}

/// The footer without two mistakes of some writers, if it has either. With a row total of zero the
/// stock reader returns no rows, and with a dictionary at offset zero it reads the file's magic.
pub(crate) fn corrected(
    metadata: &ParquetMetaData,
) -> Result<Option<ParquetMetaData>, ParquetError> {
    let (file, groups) = (metadata.file_metadata(), metadata.row_groups());
    let rows = groups.iter().fold(0i64, |rows, group| rows.saturating_add(group.num_rows()));
    let is_misplaced = |chunk: &ColumnChunkMetaData| chunk.dictionary_page_offset() == Some(0);
    if rows == file.num_rows() && !groups.iter().flat_map(|group| group.columns()).any(is_misplaced)
    {
        return Ok(None);
    }
    let mut groups = groups.to_vec();
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()) {
        if is_misplaced(chunk) {
            *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
        }
    }
    let file = FileMetaData::new(
        file.version(),
        rows,
        file.created_by().map(str::to_owned),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    let builder = ParquetMetaDataBuilder::new(file).set_row_groups(groups);
    Ok(Some(builder.set_page_index(metadata.page_index().cloned()).build()))
}

#[cfg(feature = "encryption")]
pub(crate) fn is_encrypted(chunk: &ColumnChunkMetaData) -> bool {
    chunk.crypto_metadata().is_some()
}

#[cfg(not(feature = "encryption"))]
pub(crate) fn is_encrypted(_: &ColumnChunkMetaData) -> bool {
    false
}

/// The registry id of a chunk's codec, unless it is stored uncompressed.
pub(crate) fn codec_id(chunk: &ColumnChunkMetaData) -> Option<&'static str> {
    Some(match chunk.compression_codec() {
        CompressionCodec::UNCOMPRESSED => return None,
        CompressionCodec::SNAPPY => ids::SNAPPY,
        CompressionCodec::GZIP => ids::GZIP,
        CompressionCodec::LZO => ids::LZO,
        CompressionCodec::BROTLI => ids::BROTLI,
        CompressionCodec::LZ4 => ids::LZ4_HADOOP,
        CompressionCodec::ZSTD => ids::ZSTD,
        CompressionCodec::LZ4_RAW => ids::LZ4_RAW,
    })
}

/// The registry ids of the encodings that the footer lists for a chunk.
pub(crate) fn encoding_ids(chunk: &ColumnChunkMetaData) -> impl Iterator<Item = &'static str> {
    chunk.encodings().filter_map(|encoding| encoding_id(encoding as i32))
}

/// The registry id of the encoding with this number in parquet.thrift.
pub(crate) fn encoding_id(number: i32) -> Option<&'static str> {
    Some(match number {
        0 => ids::PLAIN,
        2 | 8 => ids::DICTIONARY,
        3 => ids::RLE,
        4 => ids::BIT_PACKED,
        5 => ids::DELTA_BINARY_PACKED,
        6 => ids::DELTA_LENGTH_BYTE_ARRAY,
        7 => ids::DELTA_BYTE_ARRAY,
        9 => ids::BYTE_STREAM_SPLIT,
        10 => ids::ALP,
        _ => return None,
    })
}
