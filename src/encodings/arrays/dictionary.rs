//! Dictionaries, and constants as dictionaries whose codes have no bits.

use std::iter::repeat_n;

use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use super::bit_packed::Packed;
use super::host::{self, check_rows, from_words, integer_width, with_zero, words};
use super::select::{self, Codes};
use super::{children, require};
use crate::registry::ArrayEncoding;
use crate::{Decoder, DeviceArray, Node, Reason, Result};

pub(super) struct Dictionary;

/// The first code of this type that cannot be an index: as an unsigned number, a negative code is
/// this or more.
pub(crate) fn code_limit(codes: &DataType) -> u64 {
    let bits = 8 * integer_width(codes).expect("codes are integers")
        - usize::from(codes.is_signed_integer());
    1u64.checked_shl(bits as u32).unwrap_or(u64::MAX)
}

/// Negative codes become larger than any dictionary.
fn host_codes(codes: &dyn Array) -> impl Iterator<Item = Option<u64>> {
    let limit = code_limit(codes.data_type());
    let rows = words(codes).into_iter().enumerate();
    rows.map(move |(row, code)| {
        codes.is_valid(row).then_some(if code < limit { code } else { u64::MAX })
    })
}

// SAFETY: the kernels check each code before they follow it.
unsafe impl ArrayEncoding for Dictionary {
    fn check(&self, node: &Node) -> Result<(), String> {
        let [codes, _] = children(node, 0)?;
        require(codes.data_type().is_integer(), "the codes are not integers")?;
        require(codes.len() == node.len, "the codes have another length")
    }

    fn decode_on_host(&self, node: &Node, decoder: &mut Decoder) -> Result<ArrayRef> {
        let (codes, values) = (
            decoder.decode_on_host(&node.children[0])?,
            decoder.decode_on_host(&node.children[1])?,
        );
        host::select(decoder, &values, host_codes(&codes))
    }

    fn serves(&self, node: &Node) -> Result<(), Reason> {
        select::serves(node)
    }

    fn decode_on_gpu(&self, node: &Node, decoder: &mut Decoder) -> Result<DeviceArray> {
        let (codes, values) =
            (Packed::of(decoder, &node.children[0])?, decoder.decode(&node.children[1])?);
        select::values(
            decoder,
            Codes::Packed(&codes, code_limit(&node.children[0].data_type())),
            &values,
            node.len,
        )
    }
}

/// The rows of a flat array that `indices` name. Both are on the GPU.
pub(crate) fn gather(
    decoder: &mut Decoder,
    values: &DeviceArray,
    indices: &DeviceArray,
) -> Result<DeviceArray> {
    let codes = Codes::Packed(&Packed::of_array(indices), code_limit(indices.data_type()));
    select::values(decoder, codes, values, indices.len())
}

pub(super) struct Constant;

// SAFETY: every row selects the one value that `check` requires.
unsafe impl ArrayEncoding for Constant {
    fn check(&self, node: &Node) -> Result<(), String> {
        let [value] = children(node, 0)?;
        require(value.len() == 1, "a constant needs exactly one value")
    }

    fn decode_on_host(&self, node: &Node, decoder: &mut Decoder) -> Result<ArrayRef> {
        check_rows(decoder, node.len)?;
        let value = decoder.decode_on_host(&node.children[0])?;
        host::select(decoder, &value, repeat_n(Some(0), node.len))
    }

    fn serves(&self, node: &Node) -> Result<(), Reason> {
        select::serves(node)
    }

    fn decode_on_gpu(&self, node: &Node, decoder: &mut Decoder) -> Result<DeviceArray> {
        let value = decoder.decode(&node.children[0])?;
        select::values(decoder, Codes::Zero, &value, node.len)
    }
}

/// A dictionary array whose codes are zero under nulls and otherwise in range.
pub(crate) fn keep_dictionary(
    decoder: &mut Decoder,
    data_type: &DataType,
    keys: &DeviceArray,
    values: DeviceArray,
) -> Result<DeviceArray> {
    let entries = (values.len() as u64).min(code_limit(keys.data_type()));
    let join = |keys: DeviceArray, values| DeviceArray {
        data_type: data_type.clone(),
        children: vec![values],
        ..keys
    };
    if decoder.gpu().is_some() {
        let (safe, out_of_range) = select::keys(decoder, keys, entries)?;
        if out_of_range == 0 || decoder.refuses_out_of_range() {
            decoder.count_out_of_range(out_of_range);
            return Ok(join(safe, values));
        }
        decoder.fall_back(Reason::ZeroEntry)?;
    }

    let keys = keys.to_host()?;
    let codes: Vec<u64> =
        host_codes(&keys).map(|code| code.map_or(0, |code| code.min(entries))).collect();
    let out_of_range =
        (0..keys.len()).filter(|&row| keys.is_valid(row) && codes[row] == entries).count();
    decoder.count_out_of_range(out_of_range);
    let mut values = values;
    if out_of_range > 0 && !decoder.refuses_out_of_range() {
        if entries == code_limit(keys.data_type()) {
            let problem = "the dictionary's keys leave no room for a zero entry; decode the dictionary instead";
            return Err(decoder.place().unsupported(problem));
        }
        values = with_zero(&values.to_host()?)
            .map_err(|error| decoder.place().arrow(error))?
            .as_ref()
            .into();
    }
    let keys = from_words(keys.data_type(), codes.into_iter(), keys.nulls().cloned());
    join(keys.as_ref().into(), values).placed(decoder.gpu())
}
