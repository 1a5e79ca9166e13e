//! A device, a file or a process that fails under a read gives an error, and nothing leaks or hangs.

use std::assert_matches;
use std::io::Write;

use arrow_ipc::CompressionType;
use arrow_ipc::writer::IpcWriteOptions;
use gpudecode::{
    AnyReaderBuilder, Backend, Comparison, Device, Dictionaries, Error, Predicate, Routing,
};

use crate::reader::sample;
use crate::support::observed::observed;
use crate::support::*;

fn files(rows: usize) -> (arrow_array::RecordBatch, [bytes::Bytes; 2]) {
    let (batch, parquet) = sample(rows);
    let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::ZSTD));
    let ipc = write_ipc(
        &[batch.slice(0, rows / 2), batch.slice(rows / 2, rows / 2)],
        options.unwrap(),
        false,
    );
    (batch, [parquet, ipc])
}

#[test]
fn any_call_to_the_device_may_fail() {
    let ((_, [parquet, ipc]), (seen, backend)) = (files(200), observed(backend_builder()));
    let filtered = open_on(&parquet, &backend).with_dictionaries(Dictionaries::Preserve);
    let filtered = filtered
        .with_predicate(Predicate::compare("c0", Comparison::Greater, 0))
        .with_offset(3)
        .with_limit(50);
    let builders: [AnyReaderBuilder; 3] =
        [open_on(&parquet, &backend).into(), filtered.into(), open_ipc(&ipc, &backend).into()];
    for builder in builders {
        let read = || builder.clone().with_fallback(false).read_all()?.to_host();
        let (expected, mut errors) = (read().unwrap(), 0);
        for calls in 0.. {
            backend.release_memory().unwrap();
            seen.lock().calls_to_failure = Some(calls);
            match read() {
                Ok(batches) => assert_eq!(batches, expected),
                Err(Error::Device(_) | Error::OutOfMemory { .. }) => errors += 1,
                Err(other) => panic!("{other}"),
            }
            assert_eq!(seen.lock().device_bytes, 0, "after {calls} calls");
            if seen.lock().calls_to_failure.take().is_some() {
                break;
            }
        }
        assert!(errors > 20);
    }
    drop(backend);
    assert_eq!(seen.lock().pinned_bytes, 0);
}

#[test]
fn a_file_that_shrinks_while_it_is_read() {
    let (batch, files) = files(3000);
    for (bytes, backend) in itertools::iproduct!(&files, [backend(), cpu()]) {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(bytes).unwrap();
        let builder =
            AnyReaderBuilder::try_new(file.path(), backend).unwrap().with_routing(Routing::Gpu);
        assert_same(&downloaded(&builder.clone().read_all().unwrap()), &batch);
        for len in [bytes.len() / 2, 100, 0] {
            file.as_file().set_len(len as u64).unwrap();
            let error = builder.clone().read_all().unwrap_err();
            assert_matches!(&error, Error::Io { place, .. } if place.file.is_some());
        }
    }
}

#[test]
fn a_stream_dropped_at_any_point_frees_everything() {
    let ((_, file), (seen, backend)) =
        (sample(6000), observed(with_limits("streaming_bytes=400000")));
    for batches in 0..5 {
        let mut reader = open_on(&file, &backend).with_batch_size(700).build_on_device().unwrap();
        assert_eq!(reader.by_ref().take(batches).map(Result::unwrap).count(), batches);
        assert_eq!(seen.lock().device_bytes > 0, batches > 0);
        drop(reader);
        assert_eq!(seen.lock().device_bytes, 0);
    }
}

#[test]
fn sixteen_threads_share_a_backend_through_good_and_bad_files() {
    let ((batch, files), backend) = (files(2000), cramped(1 << 20).build().unwrap());
    let read = |file: bytes::Bytes| AnyReaderBuilder::try_new(file, &backend)?.read_all();
    let work = |thread: usize| {
        let mut damaged = files[thread % 2].to_vec();
        damaged[1000..files[thread % 2].len() * 3 / 4].fill(0xff);
        assert_matches!(read(damaged.into()), Err(Error::Corrupt { .. }));
        assert_same(&downloaded(&read(files[thread % 2].clone()).unwrap()), &batch);
        backend.release_memory().unwrap();
    };
    std::thread::scope(|scope| (0..16).for_each(|thread| _ = scope.spawn(move || work(thread))));
}

unsafe extern "C" {
    fn fork() -> i32;
    fn waitpid(child: i32, status: &mut i32, options: i32) -> i32;
    safe fn alarm(seconds: u32) -> u32;
    safe fn _exit(status: i32) -> !;
}

#[test]
#[ignore = "must run alone, since a child would inherit the locks of other tests' threads"]
fn alone_a_forked_child_gets_an_error() {
    let ((batch, [parquet, ipc]), backend) =
        (files(6000), with_limits("streaming_bytes=200000").build().unwrap());
    let mut reader = open_on(&parquet, &backend).build_on_device().unwrap();
    let first = reader.next().unwrap().unwrap();
    // SAFETY: the child leaves by `_exit`.
    let child = unsafe { fork() };
    if child == 0 {
        alarm(60);
        let errors = [
            reader.find_map(Result::err),
            first.to_host().err(),
            open_on(&parquet, &backend).read_all().err(),
            open_on(&parquet, &backend).with_host_columns(["c0"]).unwrap().build().err(),
            AnyReaderBuilder::try_new(ipc, &backend).err(),
            backend.upload(batch.column(0)).err(),
            backend.decompress(&[]).err(),
            backend.release_memory().err(),
        ];
        drop((reader, first, backend));
        let own = open_on(&parquet, &Backend::new(Device::Cpu).unwrap()).read_all();
        let is_right = errors.iter().all(|error| matches!(error, Some(Error::Forked)))
            && own.is_ok_and(|table| table.num_rows() == 6000);
        _exit(if is_right { 42 } else { 1 });
    }
    let mut status = 0;
    // SAFETY: the call only fills in the status.
    assert_eq!((unsafe { waitpid(child, &mut status, 0) }, status), (child, 42 << 8));
    assert_eq!(
        first.num_rows() + reader.map(|batch| batch.unwrap().num_rows()).sum::<usize>(),
        6000
    );
}
