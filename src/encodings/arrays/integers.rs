//! Frame of reference, zigzag and delta. Mirrors kernels/integers.cu.

use arrow_array::ArrayRef;
use bytemuck::{Pod, Zeroable};

use super::bit_packed::{Packed, Validity};
use super::host::{from_words, integer_width, words};
use super::select::{Output, SPAN_ROWS};
use super::{children, require};
use crate::device::{DevicePtr, kernels};
use crate::registry::{ArrayEncoding, TASK_THREADS};
use crate::{Decoder, DeviceArray, Node, Reason, Result};

kernels!("integers";
    UNPACK = integers_unpack(TASK_THREADS),
    SUM_SPANS = integers_sum_spans(TASK_THREADS),
    SCAN_SPANS = integers_scan_spans(32),
    ACCUMULATE = integers_accumulate(TASK_THREADS),
);

const DELTA_SPAN: usize = 8192;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Integers {
    origin: u64,
    bits: u64,
    rows: u64,
    reference: u64,
    is_zigzag: u64,
    validity: u64,
    sums: DevicePtr,
    output: DevicePtr,
    width: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arithmetic {
    FrameOfReference,
    Zigzag,
    Delta,
}

fn reference(node: &Node) -> u64 {
    node.parameters.first().copied().unwrap_or(0)
}

// SAFETY: the kernels read and write one value per row.
unsafe impl ArrayEncoding for Arithmetic {
    fn check(&self, node: &Node) -> Result<(), String> {
        let [child] = children(node, (*self != Self::Zigzag).into())?;
        require(child.len() == node.len, "its child has another length")?;
        require(integer_width(&node.data_type).is_some(), "the type is not stored as an integer")
    }

    fn decode_on_host(&self, node: &Node, decoder: &mut Decoder) -> Result<ArrayRef> {
        let child = decoder.decode_on_host(&node.children[0])?;
        let mut sum = reference(node);
        let values = words(&child).into_iter().enumerate().map(|(row, word)| match self {
            Self::FrameOfReference => word.wrapping_add(sum),
            Self::Zigzag => word >> 1 ^ (word & 1).wrapping_neg(),
            Self::Delta => {
                sum = sum.wrapping_add(if child.is_valid(row) { word } else { 0 });
                sum
            }
        });
        Ok(from_words(&node.data_type, values, child.nulls().cloned()))
    }

    fn serves(&self, _node: &Node) -> Result<(), Reason> {
        Ok(())
    }

    fn decode_on_gpu(&self, node: &Node, decoder: &mut Decoder) -> Result<DeviceArray> {
        let input = Packed::of(decoder, &node.children[0])?;
        compute(decoder, node, &input, *self, reference(node))
    }
}

pub(super) fn compute(
    decoder: &mut Decoder,
    node: &Node,
    input: &Packed,
    arithmetic: Arithmetic,
    reference: u64,
) -> Result<DeviceArray> {
    let (rows, width) = (node.len, integer_width(&node.data_type).expect("the type was checked"));
    let output =
        Output::allocate(decoder, rows, rows.saturating_mul(width), input.validity.is_some())?;
    let mut args = Integers {
        origin: input.origin(),
        bits: input.bits as u64,
        rows: rows as u64,
        reference,
        is_zigzag: (arithmetic == Arithmetic::Zigzag).into(),
        validity: Validity::address(input.validity.as_ref()),
        sums: DevicePtr::default(),
        output: output.values.address(),
        width: width as u64,
    };
    // SAFETY: input and output both have these rows, and outlive the call.
    let tally = decoder.run_tallied(|queue, tally| unsafe {
        if let Some((validity, target)) = input.validity.as_ref().zip(output.validity.as_ref()) {
            validity.copy(queue, target, rows, tally)?;
        }
        if arithmetic != Arithmetic::Delta {
            return queue.launch_warps(&UNPACK, rows.div_ceil(SPAN_ROWS), args);
        }
        let spans = rows.div_ceil(DELTA_SPAN);
        args.sums = queue.scratch(spans * size_of::<u64>())?;
        queue.launch_warps(&SUM_SPANS, spans, args)?;
        queue.launch_warps(&SCAN_SPANS, spans.min(1), args)?;
        queue.launch_warps(&ACCUMULATE, spans, args)
    })?;
    Ok(output.finish(node.data_type.clone(), tally.nulls))
}
