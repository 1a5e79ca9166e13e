//! The little that the host must know of a data page's body, which it does not decode.

use super::thrift::Reader;

fn bit_width(highest: i16) -> usize {
    (i16::BITS - highest.leading_zeros()) as usize
}

/// Takes one kind of levels off the front of a V1 page's body.
pub(crate) fn take_levels<'a>(
    body: &mut &'a [u8],
    highest: i16,
    is_rle: bool,
    entries: usize,
) -> Option<&'a [u8]> {
    let len = match is_rle && highest > 0 {
        true => bytemuck::pod_read_unaligned::<u32>(body.split_off(..size_of::<u32>())?) as usize,
        false => (entries * bit_width(highest)).div_ceil(8),
    };
    body.split_off(..len)
}

/// Whether runs of repetition levels start with a row, and how many rows start in them.
pub(crate) fn rows_begun(runs: &[u8], highest: i16, entries: usize) -> Option<(bool, usize)> {
    let (mut reader, width) = (Reader { rest: runs }, bit_width(highest));
    let (mut starts_row, mut rows, mut left) = (None, 0, entries);
    let mut add = |is_zero: bool, count: usize| {
        starts_row = starts_row.or((count > 0).then_some(is_zero));
        rows += if is_zero { count } else { 0 };
    };
    while left > 0 {
        let header = reader.varint().ok()? as usize;
        let is_packed = header & 1 == 1;
        let count = (header >> 1).saturating_mul(if is_packed { 8 } else { 1 }).min(left);
        let stored = if is_packed { count } else { 1 };
        let bytes = reader.rest.split_off(..(stored * width).div_ceil(8))?;
        let is_clear = |bit: usize| bytes[bit / 8] >> (bit % 8) & 1 == 0;
        for index in 0..stored {
            add((index * width..(index + 1) * width).all(is_clear), count / stored);
        }
        left -= count;
    }
    Some((starts_row?, rows))
}

/// Takes a DELTA_BINARY_PACKED stream off the front, and returns the number of values that it declares.
/// Of a stream that is invalid, or declares more than `most`, it leaves nothing.
pub(crate) fn take_deltas(bytes: &mut &[u8], most: u64) -> u64 {
    let mut reader = Reader { rest: std::mem::take(bytes) };
    let [block, miniblocks, count, _first] = [(); 4].map(|()| reader.varint().unwrap_or(0));
    let mut skip = || {
        let (each, mut left) = (block.checked_div(miniblocks)?, count.saturating_sub(1));
        while left > 0 {
            reader.varint().ok()?;
            for &width in reader.rest.split_off(..miniblocks as usize)? {
                reader
                    .advance(if left > 0 { each.checked_mul(width.into())? / 8 } else { 0 })
                    .ok()?;
                left = left.saturating_sub(each);
            }
        }
        Some(reader.rest)
    };
    if count <= most {
        *bytes = skip().unwrap_or_default();
    }
    count
}
