//! The C Device interface. capi/tests and python/tests are its outside consumers.

use std::assert_matches;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use arrow_array::{Array, Int64Array, make_array};
use cudarc::driver::{CudaContext, result, sys};
use gpudecode::device::Stream;
use gpudecode::ffi::{DeviceType, Exporter};
use gpudecode::{Backend, Device, Error};

use crate::backend::counted;
use crate::reader::sample;
use crate::support::dice::Dice;
use crate::support::trees::{Shapes, arrow};
use crate::support::*;

#[test]
fn slices_of_every_type_survive_export_and_import() {
    for seed in 0..600u32 {
        println!("seed {seed}");
        let seed = seed.to_le_bytes();
        let dice = &mut Dice::new(&seed);
        let rows = dice.rows();
        let whole = arrow(dice, rows, Shapes { depth: 3, strays: false, flat: false });
        let offset = dice.roll(0..rows + 1);
        let len = dice.roll(0..rows - offset + 1);
        let (expected, part) =
            (whole.slice(offset, len), backend().upload(&whole).unwrap().slice(offset, len));

        let exported = Exporter::new(backend()).array(&part).unwrap();
        assert_ne!(exported.device_type(), DeviceType::CPU);
        if !expected.data_type().is_null() {
            assert_eq!(exported.array().null_count_opt(), Some(expected.null_count()));
        }
        if let Some(first) = part.buffers().first() {
            assert_eq!(exported.array().buffer(1) as u64, first.address().0);
        }
        // SAFETY: it was exported with this type.
        let imported = unsafe { backend().import(exported, part.data_type()) }.unwrap();
        let plain =
            |decoded: gpudecode::Result<gpudecode::Decoded<_>>| on_host(&decoded.unwrap().data);
        assert_eq!(&plain(backend().decode(&imported)), &plain(cpu().decode(&expected)));

        let exported = Exporter::to_host().array(&part).unwrap();
        assert!(exported.device_id() == -1 && exported.sync_event().is_null());
        // SAFETY: as above.
        let data = unsafe {
            arrow_array::ffi::from_ffi_and_data_type(
                exported.into_array(),
                part.data_type().clone(),
            )
        };
        assert_eq!(
            &plain(cpu().decode(&make_array(data.unwrap()))),
            &plain(cpu().decode(&expected))
        );
    }
}

#[test]
fn import_refuses_another_device_or_layout() {
    let array = backend().upload(&Int64Array::from(vec![1])).unwrap();
    let exported = || Exporter::new(backend()).array(&array).unwrap();
    // SAFETY: both are refused before any buffer is read.
    unsafe {
        assert_matches!(
            cpu().import(exported(), array.data_type()),
            Err(Error::Unsupported { .. })
        );
        assert_matches!(
            backend().import(exported(), &arrow_schema::DataType::Utf8),
            Err(Error::Corrupt { .. })
        );
    }
}

#[test]
fn ten_thousand_exports_leave_no_device_memory() {
    let ((allocator, backend), file) = (counted(), sample(300).1);
    let batch = open_on(&file, &backend).read_all().unwrap().into_batches().remove(0);
    for round in 0..10_000 {
        let array = backend.upload(&Int64Array::from(vec![round])).unwrap();
        drop((
            Exporter::new(&backend).array(&array).unwrap(),
            Exporter::new(&backend).batch(&batch).unwrap(),
        ));
    }
    drop(batch);
    let deadline = Instant::now() + Duration::from_secs(60);
    while allocator.live.load(SeqCst) > 0 {
        assert!(Instant::now() < deadline, "memory was never freed");
        std::thread::yield_now();
    }
}

#[test]
fn only_a_buffer_that_nobody_shares_is_taken_over() {
    let (allocator, backend) = counted();
    let buffer = backend.upload(&Int64Array::from(vec![1])).unwrap().into_parts().1.remove(0);
    drop(buffer.clone().into_raw().unwrap_err());
    let (address, raw) = (buffer.address(), buffer.into_raw().unwrap());
    assert_eq!((raw.address, allocator.live.load(SeqCst)), (address, 1));
    // SAFETY: it is ours now.
    unsafe {
        gpudecode::device::Allocator::deallocate(
            allocator.as_ref(),
            raw.address,
            raw.bytes,
            raw.stream,
        )
    };
}

/// Spins until the host sets a word, or for ten seconds.
const SPIN: &std::ffi::CStr = c".version 7.0\n.target sm_75\n.address_size 64
.visible .entry spin(.param .u64 flag) {
  .reg .u64 address, start, now; .reg .u32 word; .reg .pred waits;
  ld.param.u64 address, [flag]; mov.u64 start, %globaltimer;
again:
  ld.volatile.global.u32 word, [address]; mov.u64 now, %globaltimer; sub.u64 now, now, start;
  setp.eq.u32 waits, word, 0; setp.lt.and.u64 waits, now, 10000000000, waits; @waits bra again;
  ret;
}";

#[test]
#[ignore = "needs a GPU, and no other test beside it"]
fn cuda_release_keeps_memory_for_queued_work_and_waits_for_none() {
    const ROWS: usize = 100_000;
    let (context, backend) = (CudaContext::new(0).unwrap(), Backend::new(Device::Cuda(0)).unwrap());
    let stream = context.new_stream().unwrap();
    let files = [1, 2]
        .map(|value| write(&batch([Arc::new(Int64Array::from(vec![value; ROWS])) as _]), snappy()));
    let read =
        |file: usize| open_on(&files[file], &backend).read_all().unwrap().into_batches().remove(0);
    // SAFETY: the stream outlives all exports, and the pinned memory all work on it.
    unsafe {
        let spin = result::module::get_function(
            result::module::load_data(SPIN.as_ptr().cast()).unwrap(),
            c"spin".into(),
        )
        .unwrap();
        let mut flag = result::malloc_host(8 + 8 * ROWS, 0).unwrap().cast::<i64>();
        let copied = std::slice::from_raw_parts_mut(flag.add(1), ROWS);
        for exporter in [
            Exporter::new(&backend),
            Exporter::new(&backend).released_on(Stream(stream.cu_stream() as usize)),
        ] {
            // Loading kernels and pinning memory, which the first reads do, may wait for the device.
            (0..20).for_each(|_| drop(read(1)));
            let exported = exporter.batch(&read(0)).unwrap();
            flag.write_volatile(0);
            copied.fill(0);
            sys::cuStreamWaitEvent(stream.cu_stream(), *exported.sync_event().cast(), 0)
                .result()
                .unwrap();
            result::launch_kernel(
                spin,
                (1, 1, 1),
                (1, 1, 1),
                0,
                stream.cu_stream(),
                &mut [(&raw mut flag).cast()],
            )
            .unwrap();
            result::memcpy_dtoh_async(
                copied,
                exported.array().child(0).buffer(1) as u64,
                stream.cu_stream(),
            )
            .unwrap();
            drop(exported);
            (0..20).for_each(|_| drop(exporter.batch(&read(1)).unwrap()));
            assert_eq!(sys::cuStreamQuery(stream.cu_stream()), sys::CUresult::CUDA_ERROR_NOT_READY);
            flag.write_volatile(1);
            stream.synchronize().unwrap();
            assert!(copied.iter().all(|&value| value == 1));
        }
        result::free_host(flag.cast()).unwrap();
    }
}
