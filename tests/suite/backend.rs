//! A backend as a guest: among other threads, and on the caller's allocator and streams.

use std::alloc::{Layout, alloc, dealloc};
use std::assert_matches;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cudarc::driver::{CudaContext, result, sys};
use gpudecode::device::{Allocator, DevicePtr, Stream};
use gpudecode::{Backend, Device, Error};
use rayon::prelude::*;

use crate::reader::sample;
use crate::support::*;

/// The heap on the emulator, and CUDA's default pool on a GPU.
pub struct Counting {
    on_gpu: bool,
    pub live: AtomicUsize,
    allowed: AtomicUsize,
}

// SAFETY: both sources give fresh, aligned memory of the device under test.
unsafe impl Allocator for Counting {
    fn allocate(&self, bytes: usize, stream: Stream) -> gpudecode::Result<DevicePtr> {
        self.allowed
            .try_update(SeqCst, SeqCst, |left| left.checked_sub(1))
            .map_err(|_| Error::OutOfMemory { bytes })?;
        self.live.fetch_add(1, SeqCst);
        // SAFETY: the stream is the backend's, and the size is not zero.
        Ok(DevicePtr(unsafe {
            match self.on_gpu {
                true => result::malloc_async(stream.0 as _, bytes).unwrap(),
                false => alloc(Layout::from_size_align(bytes, 16).unwrap()) as u64,
            }
        }))
    }

    unsafe fn deallocate(&self, address: DevicePtr, bytes: usize, stream: Stream) {
        self.live.fetch_sub(1, SeqCst);
        // SAFETY: passed on to the caller.
        unsafe {
            match self.on_gpu {
                true => result::free_async(address.0, stream.0 as _).unwrap(),
                false => dealloc(address.0 as _, Layout::from_size_align(bytes, 16).unwrap()),
            }
        }
    }
}

pub fn counted() -> (Arc<Counting>, Backend) {
    let allocator = Arc::new(Counting {
        on_gpu: device() != "emulator",
        live: 0.into(),
        allowed: usize::MAX.into(),
    });
    (allocator.clone(), cramped(200_000).with_allocator(allocator).build().unwrap())
}

#[test]
fn all_memory_comes_from_the_callers_allocator_and_goes_back() {
    let ((allocator, backend), (batch, file)) = (counted(), sample(9000));
    let table = open_on(&file, &backend).read_all().unwrap();
    // Four validity bitmaps, four buffers of values, offsets or views, and two of bytes.
    assert_eq!(allocator.live.load(SeqCst), 10);
    assert_same(&downloaded(&table), &batch);
    drop(table);

    let mut reader = open_on(&file, &backend).build_on_device().unwrap();
    let first = reader.next().unwrap().unwrap();
    drop((reader, backend));
    assert_same(&first.to_host().unwrap(), &batch.slice(0, first.num_rows()));
    drop(first);
    assert_eq!(allocator.live.load(SeqCst), 0);
}

#[test]
fn any_allocation_may_fail() {
    let ((allocator, backend), (batch, file)) = (counted(), sample(1200));
    for allowed in 0.. {
        allocator.allowed.store(allowed, SeqCst);
        match open_on(&file, &backend).read_all() {
            Ok(table) => {
                assert!(allowed > 20);
                return assert_same(&downloaded(&table), &batch);
            }
            Err(error) => assert_matches!(error, Error::OutOfMemory { .. }),
        }
        assert_eq!(allocator.live.load(SeqCst), 0);
    }
}

#[test]
fn reads_from_all_threads_of_the_backends_own_pool() {
    let (batch, file) = sample(3000);
    let threads = Arc::new(rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap());
    let backend = cramped(1 << 20).with_thread_pool(threads.clone()).build().unwrap();
    threads.install(|| {
        (0..16)
            .into_par_iter()
            .for_each(|_| assert_same(&by_kernels(open_on(&file, &backend.clone())), &batch))
    });
}

#[test]
fn missing_gpu_is_an_error_unless_the_device_is_auto() {
    assert_matches!(Backend::new(Device::Cuda(999)), Err(Error::NoDevice(_)));
    let backend = Backend::new(Device::Auto).unwrap();
    assert_eq!(
        backend.has_gpu(),
        gpudecode::gpus().is_ok_and(|gpus| gpus.first().is_some_and(|gpu| gpu.problem.is_none()))
    );
    let (batch, file) = sample(100);
    assert_same(&downloaded(&open_on(&file, &backend).read_all().unwrap()), &batch);
}

#[test]
#[ignore = "needs a GPU"]
fn cuda_streams_of_the_caller_and_its_context_untouched() {
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    // SAFETY: no context is a valid choice, and the stream outlives the backend and its results.
    let builder = unsafe {
        sys::cuCtxSetCurrent(std::ptr::null_mut()).result().unwrap();
        Backend::builder().with_cuda_streams(vec![Stream(stream.cu_stream() as usize)])
    };
    let (batch, file) = sample(5000);
    assert_same(&by_kernels(open_on(&file, &builder.build().unwrap())), &batch);
    assert_eq!(result::ctx::get_current().unwrap(), None);
}
