//! The ids under which decoders are looked for. Not all have a built-in one.

/// Raw Snappy.
pub const SNAPPY: &str = "snappy";
/// Gzip, of one or more members.
pub const GZIP: &str = "gzip";
/// LZO.
pub const LZO: &str = "lzo";
/// Brotli.
pub const BROTLI: &str = "brotli";
/// Parquet's deprecated `LZ4`: Hadoop's framing, or from old writers a frame or a bare block.
pub const LZ4_HADOOP: &str = "lz4_hadoop";
/// One LZ4 block.
pub const LZ4_RAW: &str = "lz4_raw";
/// One LZ4 frame, as in Arrow IPC.
pub const LZ4_FRAME: &str = "lz4_frame";
/// Zstandard, of one or more frames.
pub const ZSTD: &str = "zstd";

/// `PLAIN`, in data pages and dictionary pages.
pub const PLAIN: &str = "parquet.plain";
/// `RLE_DICTIONARY` and `PLAIN_DICTIONARY`, which are the same in a data page.
pub const DICTIONARY: &str = "parquet.dictionary";
/// `RLE`, of boolean values.
pub const RLE: &str = "parquet.rle";
/// The deprecated `BIT_PACKED`.
pub const BIT_PACKED: &str = "parquet.bit_packed";
/// `DELTA_BINARY_PACKED`.
pub const DELTA_BINARY_PACKED: &str = "parquet.delta_binary_packed";
/// `DELTA_LENGTH_BYTE_ARRAY`.
pub const DELTA_LENGTH_BYTE_ARRAY: &str = "parquet.delta_length_byte_array";
/// `DELTA_BYTE_ARRAY`.
pub const DELTA_BYTE_ARRAY: &str = "parquet.delta_byte_array";
/// `BYTE_STREAM_SPLIT`.
pub const BYTE_STREAM_SPLIT: &str = "parquet.byte_stream_split";
/// `ALP`.
pub const ALP: &str = "parquet.alp";

/// See [`Encoded::dictionary`](crate::Encoded::dictionary).
pub const ARRAY_DICTIONARY: &str = "array.dictionary";
/// See [`Encoded::run_end`](crate::Encoded::run_end).
pub const ARRAY_RUN_END: &str = "array.run_end";
/// See [`Encoded::constant`](crate::Encoded::constant).
pub const ARRAY_CONSTANT: &str = "array.constant";
/// See [`Encoded::bit_packed`](crate::Encoded::bit_packed).
pub const ARRAY_BIT_PACKED: &str = "array.bit_packed";
/// See [`Encoded::frame_of_reference`](crate::Encoded::frame_of_reference).
pub const ARRAY_FRAME_OF_REFERENCE: &str = "array.frame_of_reference";
/// See [`Encoded::zigzag`](crate::Encoded::zigzag).
pub const ARRAY_ZIGZAG: &str = "array.zigzag";
/// See [`Encoded::delta`](crate::Encoded::delta).
pub const ARRAY_DELTA: &str = "array.delta";
/// See [`Encoded::compressed`](crate::Encoded::compressed).
pub const ARRAY_COMPRESSED: &str = "array.compressed";
