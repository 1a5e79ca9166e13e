//! An engine with its own CUDA context, stream and allocator has a file decoded with them, takes a
//! buffer over, and runs its own kernel on it. Needs a GPU.
//!
//!     cargo run --example engine

use std::error::Error;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow_array::{Int64Array, RecordBatch};
use cudarc::driver::{CudaContext, result, sys};
use gpudecode::device::{Allocator, DevicePtr, Stream};
use gpudecode::{Backend, ParquetReaderBuilder};
use parquet::arrow::ArrowWriter;

const ROWS: u64 = 1_000_000;

/// The backend calls this from its own threads, where the engine's context is not current.
struct Pool {
    context: Arc<CudaContext>,
    live: AtomicUsize,
}

// SAFETY: CUDA's default pool is stream-ordered, and aligns to 256 bytes.
unsafe impl Allocator for Pool {
    fn allocate(&self, bytes: usize, stream: Stream) -> gpudecode::Result<DevicePtr> {
        // SAFETY: the stream is the engine's own.
        let allocate = |()| unsafe { result::malloc_async(stream.0 as _, bytes) };
        let address = self
            .context
            .bind_to_thread()
            .and_then(allocate)
            .map_err(|_| gpudecode::Error::OutOfMemory { bytes })?;
        self.live.fetch_add(1, Relaxed);
        Ok(DevicePtr(address))
    }

    unsafe fn deallocate(&self, address: DevicePtr, _bytes: usize, stream: Stream) {
        // SAFETY: passed on to the caller.
        let free = |()| unsafe { result::free_async(address.0, stream.0 as _) };
        self.context.record_err(self.context.bind_to_thread().and_then(free));
        self.live.fetch_sub(1, Relaxed);
    }
}

fn sample_file() -> Result<bytes::Bytes, Box<dyn Error>> {
    let batch = RecordBatch::try_from_iter([(
        "id",
        Arc::new(Int64Array::from_iter_values(0..ROWS as i64)) as _,
    )])?;
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None)?;
    writer.write(&batch)?;
    Ok(writer.into_inner()?.into())
}

/// Queues the engine's kernel.
///
/// # Safety
///
/// `values` holds `ROWS` integers and `total` one, until the stream has run it.
unsafe fn launch_sum(
    mut values: u64,
    mut total: u64,
    stream: sys::CUstream,
) -> Result<(), Box<dyn Error>> {
    let mut ptx = Vec::new();
    flate2::read::GzDecoder::new(&include_bytes!("sum.ptx.gz")[..]).read_to_end(&mut ptx)?;
    ptx.push(0);
    let mut rows = ROWS;
    let mut arguments =
        [&mut values, &mut rows, &mut total].map(|argument| std::ptr::from_mut(argument).cast());
    // SAFETY: the text ends with a zero, and the arguments are the kernel's.
    unsafe {
        let sum = result::module::get_function(
            result::module::load_data(ptx.as_ptr().cast())?,
            c"sum".into(),
        )?;
        Ok(result::launch_kernel(
            sum,
            (ROWS.div_ceil(256) as u32, 1, 1),
            (256, 1, 1),
            0,
            stream,
            &mut arguments,
        )?)
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    gpudecode::cuda_version()?;
    let context = CudaContext::new(0)?;
    let (stream, pool) = (context.new_stream()?, Arc::new(Pool { context, live: 0.into() }));
    // SAFETY: the stream outlives the backend and its results.
    let backend =
        unsafe { Backend::builder().with_cuda_streams(vec![Stream(stream.cu_stream() as usize)]) };
    let backend = backend.with_allocator(pool.clone()).build()?;

    let table = ParquetReaderBuilder::try_new(sample_file()?, &backend)?.read_all()?;
    let (_validity, mut buffers, _children) =
        table.into_batches().remove(0).into_columns().remove(0).into_parts();
    let ids = buffers[0].address();
    let owned = buffers.remove(0).into_raw().map_err(|_| "the buffer is shared")?;
    drop(backend);

    let total = stream.alloc_zeros::<u64>(1)?;
    let (total_address, _in_use) = cudarc::driver::DevicePtr::device_ptr(&total, &stream);
    // SAFETY: the column has these rows, and is freed in the order of the same stream.
    unsafe {
        launch_sum(ids.0, total_address, stream.cu_stream())?;
        pool.deallocate(owned.address, owned.bytes, owned.stream);
    }
    let sum = stream.clone_dtoh(&total)?;
    stream.synchronize()?;
    assert_eq!((sum[0], pool.live.load(Relaxed)), (ROWS * (ROWS - 1) / 2, 0));
    println!("the ids add up to {}", sum[0]);
    Ok(())
}
