//! Files of one column chunk whose pages no writer would produce.

use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::SchemaDescriptor;

pub struct Handmade {
    field: &'static str,
    pub codec: Compression,
    pub level_encoding: Encoding,
    /// The one that the footer lists, whatever the pages use.
    pub listed_encoding: Encoding,
    pub rows: usize,
    /// The footer's total, if it is not `rows`.
    pub total_rows: Option<usize>,
    pages: Vec<CompressedPage>,
}

impl Handmade {
    /// `field` is like `required int32 a`.
    pub fn new(field: &'static str) -> Self {
        Self {
            field,
            codec: Compression::UNCOMPRESSED,
            level_encoding: Encoding::RLE,
            listed_encoding: Encoding::PLAIN,
            rows: 0,
            total_rows: None,
            pages: Vec::new(),
        }
    }

    pub fn dictionary(mut self, entries: usize, body: Vec<u8>) -> Self {
        let size = body.len();
        let page = Page::DictionaryPage {
            buf: body.into(),
            num_values: entries as u32,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        };
        self.pages.push(CompressedPage::new(page, size));
        self
    }

    pub fn page(self, rows: usize, encoding: Encoding, body: Vec<u8>) -> Self {
        let size = body.len();
        self.compressed_page(rows, encoding, body, size)
    }

    pub fn compressed_page(
        mut self,
        rows: usize,
        encoding: Encoding,
        body: Vec<u8>,
        size: usize,
    ) -> Self {
        let page = Page::DataPage {
            buf: body.into(),
            num_values: rows as u32,
            encoding,
            def_level_encoding: self.level_encoding,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        self.pages.push(CompressedPage::new(page, size));
        self.rows += rows;
        self
    }

    pub fn finish(self) -> Bytes {
        let end = if self.field.ends_with('}') { "" } else { ";" };
        let schema = parse_message_type(&format!("message m {{ {}{end} }}", self.field)).unwrap();
        let schema = Arc::new(SchemaDescriptor::new(Arc::new(schema)));
        let mut file = TrackedWrite::new(Vec::new());
        file.write_all(b"PAR1").unwrap();
        let values: u32 = self
            .pages
            .iter()
            .filter(|page| page.compressed_page().is_data_page())
            .map(CompressedPage::num_values)
            .sum();
        let mut writer = SerializedPageWriter::new(&mut file);
        let size: usize = self
            .pages
            .into_iter()
            .map(|page| writer.write_page(page).unwrap().uncompressed_size)
            .sum();
        let chunk = ColumnChunkMetaData::builder(schema.column(0))
            .set_encodings(vec![self.listed_encoding])
            .set_compression(self.codec)
            .set_num_values(values as i64)
            .set_data_page_offset(4)
            .set_total_compressed_size(file.bytes_written() as i64 - 4)
            .set_total_uncompressed_size(size as i64);
        let group = RowGroupMetaData::builder(schema.clone())
            .set_num_rows(self.rows as i64)
            .add_column_metadata(chunk.build().unwrap());
        let summary = FileMetaData::new(
            1,
            self.total_rows.unwrap_or(self.rows) as i64,
            None,
            None,
            schema,
            None,
        );
        let mut file = file.into_inner().unwrap();
        ParquetMetaDataWriter::new(
            &mut file,
            &ParquetMetaData::new(summary, vec![group.build().unwrap()]),
        )
        .finish()
        .unwrap();
        if self.total_rows.is_some() {
            return with_total(file, self.rows, self.total_rows.unwrap_or(0));
        }
        file.into()
    }
}

/// The footer writer computes the total itself. It is the 64-bit field before the row groups' list.
fn with_total(mut file: Vec<u8>, rows: usize, total: usize) -> Bytes {
    let at = file.windows(3).position(|bytes| bytes == [0x16, 2 * rows as u8, 0x19]).unwrap();
    file[at + 1] = 2 * total as u8;
    file.into()
}

pub fn varint(mut value: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 128 {
        bytes.push(value as u8 | 128);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

pub fn repeated_run(count: usize, value: u32, width: usize) -> Vec<u8> {
    [varint(count << 1), value.to_le_bytes()[..width.div_ceil(8)].to_vec()].concat()
}

/// Pads the last group of eight with zeros.
pub fn packed_run(values: &[u32], width: usize) -> Vec<u8> {
    let groups = values.len().div_ceil(8);
    let mut bytes = vec![0u8; groups * width];
    for bit in 0..values.len() * width {
        bytes[bit / 8] |= ((values[bit / width] >> (bit % width) & 1) as u8) << (bit % 8);
    }
    [varint(groups << 1 | 1), bytes].concat()
}

/// Levels of a V1 page, and PLAIN byte arrays.
pub fn prefixed(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

pub fn plain_i32(values: impl IntoIterator<Item = i32>) -> Vec<u8> {
    values.into_iter().flat_map(i32::to_le_bytes).collect()
}
