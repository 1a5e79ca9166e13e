//! Times each way of reading the Parquet files that the arguments name, in milliseconds.
//!
//!     cargo bench --bench interfaces -- FILE...

mod timing;

use std::error::Error;

use gpudecode::{Backend, Device, ParquetReaderBuilder, Routing};
use timing::{Result, median_ms};

type Read = fn(ParquetReaderBuilder) -> Result<()>;

fn drain<T, E: Error + 'static>(
    mut batches: impl Iterator<Item = std::result::Result<T, E>>,
) -> Result<()> {
    Ok(batches.try_for_each(|batch| batch.map(drop))?)
}

fn main() -> Result<()> {
    let (gpu, cpu) = (Backend::new(Device::Cuda(0))?, Backend::new(Device::Cpu)?);
    let ways: [(&str, &Backend, Read); 6] = [
        ("read_all", &gpu, |builder| Ok(builder.read_all().map(drop)?)),
        ("device", &gpu, |builder| drain(builder.build_on_device()?)),
        ("device/8192", &gpu, |builder| drain(builder.with_batch_size(8192).build_on_device()?)),
        ("host/auto", &gpu, |builder| drain(builder.build()?)),
        ("host/gpu", &gpu, |builder| drain(builder.with_routing(Routing::Gpu).build()?)),
        ("host/no GPU", &cpu, |builder| drain(builder.build()?)),
    ];
    println!("{}", ways.map(|(name, ..)| format!("{name:>12}")).concat());
    for path in std::env::args().skip(1).filter(|argument| !argument.starts_with("--")) {
        for (_, backend, read) in ways {
            print!("{:12.2}", median_ms(|| read(ParquetReaderBuilder::try_new(&path, backend)?))?);
        }
        println!("  {path}");
    }
    Ok(())
}
