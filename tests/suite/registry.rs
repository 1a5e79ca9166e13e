//! Built-in decoders are replaced and removed through the public API.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use gpudecode::device::Queue;
use gpudecode::registry::{ByteTasks, Codec, Encoding, Layout, Pages, Registry, Shape, ids};
use gpudecode::{Decompress, Reason, Report, Route};

use crate::reader::sample;
use crate::support::*;

fn read_with(registry: Registry) -> Report {
    let (batch, file) = sample(2000);
    let table = open_on(&file, &backend_builder().with_registry(registry).build().unwrap())
        .read_all()
        .unwrap();
    assert_same(&downloaded(&table), &batch);
    table.report().clone()
}

#[test]
fn missing_decoders_send_their_columns_to_the_cpu() {
    let mut registry = Registry::default();
    assert!(registry.remove_encoding(ids::DICTIONARY).is_some());
    let report = read_with(registry.clone());
    assert_eq!(report.columns[0].reason, Some(Reason::Encoding(ids::DICTIONARY.into())));
    assert_eq!(report.columns[2].route, Route::Gpu);

    assert!(registry.remove_codec(ids::SNAPPY).is_some());
    let report = read_with(registry);
    assert_eq!(
        (&report.columns[2].reason, report.kernel_launches),
        (&Some(Reason::Codec(ids::SNAPPY.into())), 0)
    );
}

struct HostOnly(Arc<dyn Codec>, AtomicUsize);

impl Codec for HostOnly {
    fn decompress(&self, input: &[u8], output: &mut [u8]) -> std::io::Result<()> {
        self.1.fetch_add(1, Ordering::Relaxed);
        self.0.decompress(input, output)
    }
}

#[test]
fn replaced_codec_is_the_one_that_runs() {
    let mut registry = Registry::default();
    let codec = Arc::new(HostOnly(registry.codec(ids::SNAPPY).unwrap().clone(), 0.into()));
    assert!(registry.insert_codec(ids::SNAPPY, codec.clone()).is_some());
    assert!(
        read_with(registry)
            .columns
            .iter()
            .all(|column| (column.route, column.decompress) == (Route::Gpu, Decompress::Cpu))
    );
    assert_eq!(codec.1.load(Ordering::Relaxed), 14);
}

struct NoStrings(Arc<dyn Encoding>, AtomicUsize);

// SAFETY: the kernels are those of a built-in encoding.
unsafe impl Encoding for NoStrings {
    fn serves(&self, layout: &Layout) -> Result<(), Reason> {
        if layout.shape() == Shape::Bytes {
            Err(Reason::Other("no strings".into()))
        } else {
            Ok(())
        }
    }

    fn uses_dictionary(&self) -> bool {
        self.0.uses_dictionary()
    }

    fn index_bytes(&self, layout: &Layout, values: usize, size: usize) -> usize {
        self.0.index_bytes(layout, values, size)
    }

    unsafe fn decode(
        &self,
        queue: &mut Queue,
        shape: Shape,
        pages: Pages,
    ) -> gpudecode::Result<()> {
        self.1.fetch_add(pages.count() as usize, Ordering::Relaxed);
        // SAFETY: passed on to the caller.
        unsafe { self.0.decode(queue, shape, pages) }
    }

    unsafe fn write_bytes(&self, _: &mut Queue, _: ByteTasks) -> gpudecode::Result<()> {
        unreachable!("strings are not served")
    }
}

#[test]
fn replaced_encoding_chooses_what_it_serves() {
    let mut registry = Registry::default();
    let encoding =
        Arc::new(NoStrings(registry.encoding(ids::DICTIONARY).unwrap().clone(), 0.into()));
    registry.insert_encoding(ids::DICTIONARY, encoding.clone());
    let report = read_with(registry);
    assert_eq!(
        (&report.columns[0].reason, &report.columns[1].reason),
        (&None, &Some(Reason::Other("no strings".into())))
    );
    assert_eq!(encoding.1.load(Ordering::Relaxed), 2);
}
