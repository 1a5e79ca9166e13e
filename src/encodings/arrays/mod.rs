//! The encodings of arrays in memory. [`Encoded`]'s constructors say what their nodes hold.

mod bit_packed;
mod compressed;
mod dictionary;
pub(crate) mod host;
mod integers;
mod run_end;
mod select;

use std::sync::Arc;

pub(crate) use dictionary::{code_limit, gather, keep_dictionary};
pub(crate) use select::MOST_VALUE_BYTES;

use crate::device::DeviceBuffer;
use crate::registry::{Registry, ids};
use crate::{Encoded, Node};
use integers::Arithmetic;

pub(crate) fn register(registry: &mut Registry) {
    registry.insert_array_encoding(ids::ARRAY_DICTIONARY, Arc::new(dictionary::Dictionary));
    registry.insert_array_encoding(ids::ARRAY_CONSTANT, Arc::new(dictionary::Constant));
    registry.insert_array_encoding(ids::ARRAY_RUN_END, Arc::new(run_end::RunEnd));
    registry.insert_array_encoding(ids::ARRAY_BIT_PACKED, Arc::new(bit_packed::BitPacked));
    registry.insert_array_encoding(
        ids::ARRAY_FRAME_OF_REFERENCE,
        Arc::new(Arithmetic::FrameOfReference),
    );
    registry.insert_array_encoding(ids::ARRAY_ZIGZAG, Arc::new(Arithmetic::Zigzag));
    registry.insert_array_encoding(ids::ARRAY_DELTA, Arc::new(Arithmetic::Delta));
    registry.insert_array_encoding(ids::ARRAY_COMPRESSED, Arc::new(compressed::CompressedValues));
}

fn require(condition: bool, problem: &str) -> Result<(), String> {
    if condition { Ok(()) } else { Err(problem.to_owned()) }
}

/// The children of a node that has these many and these many parameters, and no buffers. The last
/// child has the node's type.
fn children<const N: usize>(node: &Node, parameters: usize) -> Result<&[Encoded; N], String> {
    let shape = (node.children.len(), node.parameters.len(), node.buffers.len());
    require(shape == (N, parameters, 0), "wrong number of children, parameters or buffers")?;
    require(node.children[N - 1].data_type() == node.data_type, "its values are of another type")?;
    Ok(node.children.first_chunk().expect("counted above"))
}

/// The data of a node that has one buffer of it, and perhaps a validity bitmap of `bits` bits.
fn data_buffer(node: &Node, parameters: usize, bits: usize) -> Result<&DeviceBuffer, String> {
    let has_shape = node.children.is_empty()
        && node.parameters.len() == parameters
        && (1..=2).contains(&node.buffers.len());
    require(has_shape, "wrong number of children, parameters or buffers")?;
    require(
        node.buffers.get(1).is_none_or(|validity| validity.len() >= bits.div_ceil(8)),
        "the validity bitmap is too short",
    )?;
    Ok(&node.buffers[0])
}
