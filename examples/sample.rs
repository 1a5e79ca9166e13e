//! Writes a small Parquet file, decodes it and prints the report.
//!
//! The argument is the device: `auto` (the default), `cpu`, `cuda` or `emulator`.

use std::error::Error;
use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{ArrayRef, Float64Array, Int64Array, ListArray, RecordBatch, StringArray};
use bytes::Bytes;
use gpudecode::{Backend, ParquetReaderBuilder};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

fn main() -> Result<(), Box<dyn Error>> {
    let device = std::env::args().nth(1).as_deref().unwrap_or("auto").parse()?;
    let backend = Backend::new(device)?;
    let trips = trips(100_000)?;

    let table = ParquetReaderBuilder::try_new(to_parquet(&trips)?, &backend)?.read_all()?;

    println!("{} rows on {}", table.num_rows(), backend.device_name());
    for column in &table.report().columns {
        let reason = column.reason.as_ref().map_or(String::new(), |reason| format!(" ({reason})"));
        println!(
            "{:6} decompress: {:?}, decode: {:?}{reason}",
            column.name, column.decompress, column.route
        );
    }
    assert_eq!(table.to_host()?, [trips]);
    Ok(())
}

fn trips(rows: i32) -> Result<RecordBatch, Box<dyn Error>> {
    let cities = ["Lisbon", "Osaka", "Nairobi"];
    let fares = (0..rows).map(|row| (row % 25 > 0).then(|| f64::from(row % 400) / 4.0));
    let stops = (0..rows).map(|row| Some((0..row % 3).map(Some)));
    let columns: [(&str, ArrayRef); 4] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..rows.into()))),
        (
            "city",
            Arc::new(StringArray::from_iter_values(
                cities.iter().cycle().take(rows as usize).collect::<Vec<_>>(),
            )),
        ),
        ("fare", Arc::new(Float64Array::from_iter(fares))),
        ("stops", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(stops))),
    ];
    Ok(RecordBatch::try_from_iter(columns)?)
}

fn to_parquet(batch: &RecordBatch) -> Result<Bytes, Box<dyn Error>> {
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties))?;
    writer.write(batch)?;
    Ok(writer.into_inner()?.into())
}
