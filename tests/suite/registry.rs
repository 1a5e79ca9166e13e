//! Built-in decoders are replaced and removed through the public API.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow_array::{ArrayRef, Int32Array};
use arrow_schema::DataType;
use gpudecode::device::Queue;
use gpudecode::registry::{
    ArrayEncoding, ByteTasks, Codec, Encoding, Layout, Pages, Registry, Shape, ids,
};
use gpudecode::{Decoder, Decompress, DeviceArray, Encoded, Node, Reason, Report, Route, encode};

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
    fn decompress(&self, input: &[u8], output: &mut [u8]) -> std::io::Result<usize> {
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
        self.1.fetch_add(pages.count(), Ordering::Relaxed);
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
    // Views from a dictionary are values of one width.
    assert_eq!(encoding.1.load(Ordering::Relaxed), 4);
}

/// One row that holds its number.
struct Numbered(i32);

// SAFETY: it has no kernels.
unsafe impl ArrayEncoding for Numbered {
    fn check(&self, _: &Node) -> Result<(), String> {
        Ok(())
    }

    fn decode_on_host(&self, _: &Node, _: &mut Decoder) -> gpudecode::Result<ArrayRef> {
        Ok(Arc::new(Int32Array::from(vec![self.0])))
    }
}

#[test]
fn no_id_is_dropped_or_confused() {
    let mut registry = Registry::default();
    assert!((0..1000).all(|number| {
        registry.insert_array_encoding(format!("n{number}"), Arc::new(Numbered(number))).is_none()
    }));
    assert!(registry.insert_array_encoding("n7", Arc::new(Numbered(-7))).is_some());
    let backend = backend_builder().with_registry(registry).build().unwrap();
    let decode =
        |id: String, len| backend.decode(&Encoded::from(Node::new(id, DataType::Int32, len)));
    for number in 0..1000 {
        let decoded = decode(format!("n{number}"), 1).unwrap();
        assert_eq!(
            *on_host(&decoded.data),
            Int32Array::from(vec![if number == 7 { -7 } else { number }])
        );
        assert_eq!(decoded.report.columns[0].reason, Some(Reason::Encoding(format!("n{number}"))));
    }
    assert!(decode("n1000".into(), 0).unwrap_err().to_string().contains("\"n1000\""));
    assert!(decode("n1".into(), 2).unwrap_err().to_string().contains("another type or length"));
}

struct Wrapped(Arc<dyn ArrayEncoding>);

// SAFETY: the kernels are those of a built-in encoding.
unsafe impl ArrayEncoding for Wrapped {
    fn check(&self, node: &Node) -> Result<(), String> {
        self.0.check(node)
    }

    fn decode_on_host(&self, node: &Node, decoder: &mut Decoder) -> gpudecode::Result<ArrayRef> {
        self.0.decode_on_host(node, decoder)
    }

    fn serves(&self, node: &Node) -> Result<(), Reason> {
        self.0.serves(node)
    }

    fn decode_on_gpu(&self, node: &Node, decoder: &mut Decoder) -> gpudecode::Result<DeviceArray> {
        self.0.decode_on_gpu(node, decoder)
    }
}

#[test]
fn bit_packed_child_is_fused_unless_it_is_replaced() {
    let mut registry = Registry::default();
    let built_in = registry.array_encoding(ids::ARRAY_BIT_PACKED).unwrap().clone();
    registry.insert_array_encoding(ids::ARRAY_BIT_PACKED, Arc::new(Wrapped(built_in)));
    let replaced = backend_builder().with_registry(registry).build().unwrap();
    let numbers = Int32Array::from_iter_values((0..1000).map(|row| 500 + row % 37));
    for tree in [
        encode::dictionary(&numbers, encode::bit_packed),
        encode::frame_of_reference(&numbers, encode::bit_packed),
    ] {
        for (backend, launches) in [(backend(), 1), (&replaced, 2)] {
            let decoded = backend.decode(&tree).unwrap();
            assert_eq!(
                (decoded.report.kernel_launches, &*on_host(&decoded.data)),
                (launches, &numbers as _)
            );
        }
    }
}
