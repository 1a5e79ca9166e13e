//! Adds an encoding, Gray codes, with its own PTX and CPU decoder, and nests it among built-in ones.
//!
//! The argument is the device: `auto` (the default), `cpu`, `cuda` or `emulator`.

use std::error::Error;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt32Type;
use arrow_array::{ArrayRef, StringArray, UInt32Array};
use arrow_schema::DataType;
use bytemuck::{Pod, Zeroable};
use gpudecode::device::{DevicePtr, Kernel, Module, emulated_thread};
use gpudecode::registry::{ArrayEncoding, Registry};
use gpudecode::{Backend, Decoder, DeviceArray, Encoded, Node, Reason, encode};

const GRAY: &str = "example.gray";

static MODULE: Module = Module { gzipped_ptx: include_bytes!("gray.ptx.gz") };
static DECODE: Kernel =
    Kernel { module: &MODULE, name: "gray_decode", threads: 256, emulated: Some(emulate) };

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Args {
    input: DevicePtr,
    output: DevicePtr,
    rows: u64,
}

fn from_gray(code: u32) -> u32 {
    [1, 2, 4, 8, 16].into_iter().fold(code, |value, shift| value ^ value >> shift)
}

/// One thread of the kernel, so that it can be tested without a GPU. This is optional.
unsafe extern "C" fn emulate(args: *const u8) {
    // SAFETY: the emulator calls this with the launch's arguments, and its memory is the host's.
    unsafe {
        let (args, (block, thread)) = (args.cast::<Args>().read_unaligned(), emulated_thread());
        let row = block * DECODE.threads as usize + thread;
        if row < args.rows as usize {
            *(args.output.0 as *mut u32).add(row) =
                from_gray(*(args.input.0 as *const u32).add(row));
        }
    }
}

/// A node with one child, of codes. Nulls are not looked at.
struct Gray;

// SAFETY: the kernel reads and writes one value per row, and `check` compares the lengths.
unsafe impl ArrayEncoding for Gray {
    fn check(&self, node: &Node) -> Result<(), String> {
        match &node.children[..] {
            [codes]
                if (codes.data_type(), codes.len(), &node.data_type)
                    == (DataType::UInt32, node.len, &DataType::UInt32) =>
            {
                Ok(())
            }
            _ => Err("needs one child of as many 32-bit codes".to_owned()),
        }
    }

    fn decode_on_host(&self, node: &Node, decoder: &mut Decoder) -> gpudecode::Result<ArrayRef> {
        let codes = decoder.decode_on_host(&node.children[0])?;
        let values =
            codes.as_primitive::<UInt32Type>().values().iter().map(|&code| from_gray(code));
        Ok(Arc::new(UInt32Array::from_iter_values(values)))
    }

    fn serves(&self, _node: &Node) -> Result<(), Reason> {
        Ok(())
    }

    fn decode_on_gpu(&self, node: &Node, decoder: &mut Decoder) -> gpudecode::Result<DeviceArray> {
        let codes = decoder.decode(&node.children[0])?;
        let input = codes.buffers()[0].address().offset(codes.offset() * size_of::<u32>());
        // SAFETY: both buffers have the node's rows and outlive `run`, and all the output is written.
        unsafe {
            let output = decoder.allocate(node.len * size_of::<u32>())?;
            let args = Args { input, output: output.address(), rows: node.len as u64 };
            decoder.run(|queue| {
                queue.launch(&DECODE, node.len.div_ceil(DECODE.threads as usize), args)
            })?;
            Ok(DeviceArray::new_unchecked(DataType::UInt32, node.len, None, vec![output]))
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut registry = Registry::default();
    registry.insert_array_encoding(GRAY, Arc::new(Gray));
    let device = std::env::args().nth(1).as_deref().unwrap_or("auto").parse()?;
    let backend = Backend::builder().with_device(device).with_registry(registry).build()?;

    let seasons = ["spring", "summer", "autumn", "winter"];
    let picks = || (0..1000).map(|row| row % 4);
    let packed =
        encode::bit_packed(&UInt32Array::from_iter_values(picks().map(|pick| pick ^ pick >> 1)));
    let codes = Node { children: vec![packed], ..Node::new(GRAY, DataType::UInt32, 1000) };
    let decoded = backend
        .decode(&Encoded::dictionary(codes, encode::plain(&StringArray::from(seasons.to_vec()))))?;

    assert_eq!(
        *decoded.data.to_host()?,
        StringArray::from_iter_values(picks().map(|pick| seasons[pick as usize]))
    );
    assert_eq!(decoded.report.columns[0].reason.is_none(), backend.has_gpu());
    println!("{:?} on {}", decoded.report.columns[0].encodings, backend.device_name());
    Ok(())
}
