//! What the footer says, checked before anything relies on it.

use std::ops::Range;

use parquet::basic::CompressionCodec;
use parquet::file::metadata::{ColumnChunkMetaData, FileMetaData, ParquetMetaData};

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

/// The total length of a chunk's byte arrays, if the writer recorded it. Only a hint.
pub(crate) fn byte_array_size(chunk: &ColumnChunkMetaData) -> Option<usize> {
    usize::try_from(chunk.unencoded_byte_array_data_bytes()?).ok()
}

/// The footer with the row groups' total as its own, if they differ. Some writers leave that total
/// at zero, and the stock reader then returns no rows.
pub(crate) fn with_true_row_count(metadata: &ParquetMetaData) -> Option<ParquetMetaData> {
    let file = metadata.file_metadata();
    let rows = metadata
        .row_groups()
        .iter()
        .fold(0i64, |rows, group| rows.saturating_add(group.num_rows()));
    (rows != file.num_rows()).then(|| {
        let file = FileMetaData::new(
            file.version(),
            rows,
            file.created_by().map(str::to_owned),
            file.key_value_metadata().cloned(),
            file.schema_descr_ptr(),
            file.column_orders().cloned(),
        );
        ParquetMetaData::new(file, metadata.row_groups().to_vec())
    })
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
