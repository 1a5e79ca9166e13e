//! Times `Backend::decode` on arrays that are on the GPU, against the rate of a copy there. Both
//! count the bytes read and written.
//!
//!     cargo bench --bench arrays [-- PART_OF_A_NAME]

mod timing;

use std::sync::Arc;

use arrow_array::{ArrayRef, Int32Array, StringArray, make_array};
use arrow_buffer::Buffer;
use arrow_data::ArrayData;
use arrow_schema::DataType::{self, *};
use cudarc::driver::CudaContext;
use fastrand::Rng;
use gpudecode::{Backend, Device, DeviceArray, Encoded};
use rayon::prelude::*;
use timing::{Result, median_ms};

const ROWS: usize = 1 << 29;

/// Random bytes, of which only the bits in the repeating `mask` are kept.
fn noise(len: usize, mask: u64) -> Buffer {
    let words: Vec<u64> = (0..len.div_ceil(8))
        .into_par_iter()
        .map_init(Rng::new, |random, _| random.u64(..) & mask)
        .collect();
    Buffer::from_vec(words)
}

fn array(data_type: DataType, len: usize, mask: u64) -> Result<ArrayRef> {
    let bytes = noise(len * data_type.primitive_width().ok_or("not primitive")?, mask);
    Ok(make_array(
        ArrayData::builder(data_type).len(len).add_buffer(bytes).align_buffers(true).build()?,
    ))
}

/// Uniform codes below `1 << bits`.
fn codes(data_type: DataType, len: usize, bits: u32) -> Result<ArrayRef> {
    let width = 8 * data_type.primitive_width().ok_or("not primitive")?;
    array(data_type, len, (0..64).step_by(width).fold(0, |mask, at| mask | ((1 << bits) - 1) << at))
}

fn dictionary(keys: DataType, bits: u32, values: DataType, len: usize) -> Result<Encoded> {
    Ok(Encoded::dictionary(codes(keys, len, bits)?, array(values, 1 << bits, !0)?))
}

fn packed(data_type: DataType, bits: u32) -> Encoded {
    Encoded::bit_packed(data_type, ROWS, noise(ROWS / 8 * bits as usize, !0), bits, 0, None)
}

fn runs(mean: i32, values: DataType) -> Result<Encoded> {
    let lengths = std::iter::repeat_with(|| fastrand::i32(1..2 * mean));
    let ends = lengths.scan(0, |end, length| {
        (*end < ROWS as i32).then(|| {
            *end += length;
            *end
        })
    });
    let ends: ArrayRef = Arc::new(Int32Array::from(ends.collect::<Vec<_>>()));
    Ok(Encoded::run_end(ends.clone(), array(values, ends.len(), !0)?, 0, ROWS))
}

fn strings(mean: usize, len: usize) -> Result<Encoded> {
    let entries = (0..1024).map(|_| "x".repeat(fastrand::usize(1..2 * mean)));
    Ok(Encoded::dictionary(
        codes(UInt16, len, 10)?,
        Arc::new(StringArray::from_iter_values(entries)) as ArrayRef,
    ))
}

fn array_bytes(array: &DeviceArray) -> usize {
    array.buffers().iter().chain(array.validity()).map(|buffer| buffer.len()).sum()
}

fn tree_bytes(tree: &Encoded) -> usize {
    match tree {
        Encoded::Array(array) => array_bytes(array),
        Encoded::Node(node) => node
            .buffers
            .iter()
            .map(|buffer| buffer.len())
            .chain(node.children.iter().map(tree_bytes))
            .sum(),
    }
}

/// In GB/s.
fn copy_rate() -> Result<f64> {
    let stream = CudaContext::new(0)?.default_stream();
    let (from, mut to) =
        (stream.clone_htod(&noise(4 * ROWS, !0)[..])?, stream.alloc_zeros::<u8>(4 * ROWS)?);
    let ms = median_ms(|| {
        Ok(stream.memcpy_dtod(&from, &mut to).and_then(|()| stream.synchronize())?)
    })?;
    Ok(2.0 * from.len() as f64 / ms / 1e6)
}

fn main() -> Result<()> {
    let (backend, copy_rate) = (Backend::new(Device::Cuda(0))?, copy_rate()?);
    println!("copy on {}: {copy_rate:.0} GB/s", backend.device_name());
    let filter =
        std::env::args().skip(1).find(|argument| !argument.starts_with("--")).unwrap_or_default();
    let time = |name: &str, tree: &dyn Fn() -> Result<Encoded>| -> Result<()> {
        if !name.contains(&filter) {
            return Ok(());
        }
        let tree = backend.upload_encoded(&tree()?)?;
        let bytes = tree_bytes(&tree) + array_bytes(&backend.decode(&tree)?.data);
        let ms = median_ms(|| Ok(backend.decode(&tree).map(drop)?))?;
        let rate = bytes as f64 / ms / 1e6;
        println!("{name:52} {ms:7.3} ms {rate:5.0} GB/s {:4.0}%", 100.0 * rate / copy_rate);
        Ok(())
    };
    time("u8 codes, 256 1-byte values", &|| dictionary(UInt8, 8, Int8, 4 * ROWS))?;
    time("u8 codes, 256 2-byte values", &|| dictionary(UInt8, 8, Int16, 2 * ROWS))?;
    time("u8 codes, 256 4-byte values", &|| dictionary(UInt8, 8, Float32, 2 * ROWS))?;
    time("u16 codes, 1,024 8-byte values", &|| dictionary(UInt16, 10, Int64, ROWS))?;
    time("i32 codes, 1,024 4-byte values", &|| dictionary(Int32, 10, Int32, ROWS))?;
    time("i32 codes, 1,024 8-byte values", &|| dictionary(Int32, 10, Float64, ROWS))?;
    time("i64 codes, 1,024 8-byte values", &|| dictionary(Int64, 10, Float64, ROWS / 2))?;
    time("u16 codes, 1,024 16-byte values", &|| {
        dictionary(UInt16, 10, Decimal128(38, 2), ROWS / 2)
    })?;
    time("u16 codes, 1,024 32-byte values", &|| {
        dictionary(UInt16, 10, Decimal256(76, 2), ROWS / 4)
    })?;
    time("i32 codes, 1,048,576 8-byte values", &|| dictionary(Int32, 20, Int64, ROWS))?;
    time("10-bit codes, 1,024 8-byte values", &|| {
        Ok(Encoded::dictionary(packed(UInt16, 10), array(Int64, 1024, !0)?))
    })?;
    time("runs of 8, 8-byte values", &|| runs(8, Int64))?;
    time("runs of 100, 4-byte values", &|| runs(100, Int32))?;
    time("runs of 10,000, 8-byte values", &|| runs(10_000, Int64))?;
    time("3 bits to 1 byte", &|| Ok(packed(UInt8, 3)))?;
    time("12 bits to 4 bytes", &|| Ok(packed(UInt32, 12)))?;
    time("20 bits to 8 bytes, with a frame of reference", &|| {
        Ok(Encoded::frame_of_reference(packed(Int64, 20), -5))
    })?;
    time("40 bits to 8 bytes", &|| Ok(packed(UInt64, 40)))?;
    time("delta of 6 bits to 8 bytes", &|| Ok(Encoded::delta(packed(Int64, 6), 0)))?;
    time("u16 codes, 1,024 strings of 8 bytes", &|| strings(8, ROWS / 4))?;
    time("u16 codes, 1,024 strings of 24 bytes", &|| strings(24, ROWS / 8))?;
    time("u16 codes, 1,024 strings of 200 bytes", &|| strings(200, ROWS / 64))?;
    time("100 million rows: u16 codes, 8-byte values", &|| {
        dictionary(UInt16, 10, Int64, 100_000_000)
    })?;
    time("1,000 rows: u16 codes, 8-byte values", &|| dictionary(UInt16, 10, Int64, 1000))
}
