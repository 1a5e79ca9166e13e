//! Runs.

use arrow_array::ArrayRef;
use itertools::Itertools;

use super::bit_packed::Validity;
use super::host::{self, check_rows, integer_width, signed_words};
use super::select::{self, Codes};
use super::{children, require};
use crate::encodings::append::{Append, append, kind};
use crate::registry::{ArrayEncoding, Fault};
use crate::{Decoder, DeviceArray, Node, Reason, Result};

pub(super) struct RunEnd;

fn rows(node: &Node) -> std::ops::Range<usize> {
    let offset = node.parameters[0] as usize;
    offset..offset.saturating_add(node.len)
}

// SAFETY: the run ends are validated before any kernel searches them.
unsafe impl ArrayEncoding for RunEnd {
    fn check(&self, node: &Node) -> Result<(), String> {
        let [ends, values] = children(node, 1)?;
        require(
            ends.data_type().is_run_ends_type(),
            "run ends must be 16-, 32- or 64-bit signed integers",
        )?;
        require(ends.len() <= values.len(), "there are more runs than values")?;
        require(
            i64::try_from(rows(node).end).is_ok() && (rows(node).end == 0 || !ends.is_empty()),
            "the runs stop before the array does",
        )
    }

    fn decode_on_host(&self, node: &Node, decoder: &mut Decoder) -> Result<ArrayRef> {
        check_rows(decoder, node.len)?;
        let (stored, values) = (
            decoder.decode_on_host(&node.children[0])?,
            decoder.decode_on_host(&node.children[1])?,
        );
        let ends = signed_words(&stored);
        let rise = [0].iter().chain(&ends).tuple_windows().all(|(start, end)| start < end);
        if !rise
            || stored.null_count() > 0
            || ends.last().is_some_and(|&end| end < rows(node).end as i64)
        {
            return Err(decoder.place().corrupt(Fault::BadRunEnds));
        }
        let mut run = 0;
        let runs = rows(node).map(|row| {
            run += ends[run..].iter().take_while(|&&end| end <= row as i64).count();
            Some(run as u64)
        });
        host::select(decoder, &values, runs)
    }

    fn serves(&self, node: &Node) -> Result<(), Reason> {
        // Kernels number runs with 32 bits, and search 32 at a time.
        if node.children[0].len() > i32::MAX as usize {
            Err(Reason::ValuesTooLarge)
        } else {
            select::serves(node)
        }
    }

    fn decode_on_gpu(&self, node: &Node, decoder: &mut Decoder) -> Result<DeviceArray> {
        let (ends, values) =
            (decoder.decode(&node.children[0])?, decoder.decode(&node.children[1])?);
        let width = integer_width(ends.data_type()).expect("the type was checked");
        let source = ends.buffers[0].address().offset(ends.offset * width);
        let tally = decoder.run_tallied(|queue, tally| {
            let (count, high) = (ends.len() as u64, rows(node).end as i64);
            let validate = Append {
                kind: kind::RUN_ENDS,
                source,
                count,
                high,
                width: width as u16,
                tally,
                ..Append::default()
            };
            // SAFETY: this only reads the run ends, which outlive the call.
            unsafe { append(queue, &[validate]) }
        })?;
        if tally.fault != 0 || (Validity::of(&ends).is_some() && ends.to_host()?.null_count() > 0) {
            return Err(decoder.place().corrupt(Fault::BadRunEnds));
        }
        select::values(
            decoder,
            Codes::Runs { ends: source, width, count: ends.len(), first_row: rows(node).start },
            &values,
            node.len,
        )
    }
}
