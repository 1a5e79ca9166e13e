//! Values of one width, compressed by any registered codec.

use std::sync::Arc;

use arrow_array::ArrayRef;

use super::bit_packed::Validity;
use super::host::{from_bytes, node_nulls};
use super::select::Output;
use super::{data_buffer, require};
use crate::describe::types::{value_width, values_bytes};
use crate::registry::{ArrayEncoding, Codec, Compressed, Decompression, Fault};
use crate::report::extend_unique;
use crate::{Decoder, Decompress, DeviceArray, Node, Reason, Result};

pub(super) struct CompressedValues;

/// The node's codec, and its size once decompressed.
fn codec<'a>(node: &Node, decoder: &mut Decoder<'a>) -> Result<(&'a Arc<dyn Codec>, usize)> {
    let id = node.codec.as_ref().expect("it was checked");
    let codec = decoder.backend().registry().codec(id);
    let codec = codec
        .ok_or_else(|| decoder.place().unsupported(format!("no codec is registered as {id:?}")))?;
    extend_unique(&mut decoder.column_report().codecs, [id.clone()]);
    let size = values_bytes(value_width(&node.data_type).expect("it was checked"), node.len);
    Ok((codec, decoder.backend().limits().check_buffer(size)?))
}

// SAFETY: the codec vouches for its kernels.
unsafe impl ArrayEncoding for CompressedValues {
    fn check(&self, node: &Node) -> Result<(), String> {
        data_buffer(node, 0, node.len)?;
        require(node.codec.is_some(), "it names no codec")?;
        require(value_width(&node.data_type).is_some(), "the type's values are not of one width")
    }

    fn decode_on_host(&self, node: &Node, decoder: &mut Decoder) -> Result<ArrayRef> {
        let (codec, size) = codec(node, decoder)?;
        let report = decoder.column_report();
        report.decompress = report.decompress.and(Decompress::Cpu);
        let (id, input) = (node.codec.as_deref().unwrap_or_default(), node.buffers[0].to_host()?);
        let bytes = codec
            .on_host(id, &input, size..=size, decoder.backend().limits(), || decoder.place())?;
        Ok(from_bytes(&node.data_type, node.len, bytes.into(), node_nulls(node, 0)?))
    }

    fn serves(&self, _node: &Node) -> Result<(), Reason> {
        Ok(())
    }

    fn decode_on_gpu(&self, node: &Node, decoder: &mut Decoder) -> Result<DeviceArray> {
        // Kernels take no empty output, but the input must still be valid.
        if node.len > 0 {
            match by_kernels(node, decoder)? {
                Ok(array) => return Ok(array),
                Err(reason) => decoder.decompress_on_host(reason)?,
            }
        }
        Ok(self.decode_on_host(node, decoder)?.as_ref().into())
    }
}

fn by_kernels(node: &Node, decoder: &mut Decoder) -> Result<Result<DeviceArray, Reason>> {
    let ((codec, output_len), stored) = (codec(node, decoder)?, &node.buffers[0]);
    let (id, registry) = (node.codec.as_deref().unwrap_or_default(), decoder.backend().registry());
    let notes = match codec.outline(id, &stored.to_host()?, output_len) {
        Ok(outline) => outline.notes,
        Err(reason) => return Ok(Err(reason)),
    };
    let (input, validity) = (decoder.upload(stored)?, Validity::of_node(decoder, node, 0)?);
    let output = Output::allocate(decoder, node.len, output_len, validity.is_some())?;
    // SAFETY: the buffer is served, and all buffers have these sizes and outlive the call.
    let tally = decoder.run_tallied(|queue, tally| unsafe {
        if let Some((validity, target)) = validity.as_ref().zip(output.validity.as_ref()) {
            validity.copy(queue, target, node.len, tally)?;
        }
        let buffer = Compressed {
            input: input.address(),
            input_len: input.len(),
            output: output.values.address(),
            output_len,
            status: tally,
            notes: &notes,
        };
        let mut compressed = Decompression::default();
        compressed.push(id, buffer);
        compressed.enqueue(registry, queue)
    })?;
    if tally.fault != 0 {
        return Err(Fault::error(tally.fault, decoder.place()));
    }
    let report = decoder.column_report();
    report.decompress = report.decompress.and(Decompress::Gpu);
    Ok(Ok(output.finish(node.data_type.clone(), tally.nulls)))
}
