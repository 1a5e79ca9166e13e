//! The little that the host must know of a data page's body, which it does not decode.

use super::thrift::Reader;

fn bit_width(highest: i16) -> usize {
    highest.cast_unsigned().bit_width() as usize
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

/// Calls `take` with each of the first `count` values of up to 32 bits, as far as `bytes` has them.
fn for_each_packed(bytes: &[u8], width: usize, count: usize, mut take: impl FnMut(u32)) {
    let (mut bytes, mut word, mut bits) = (bytes.iter(), 0u64, 0);
    for _ in 0..count {
        while bits < width {
            let Some(&byte) = bytes.next() else { return };
            (word, bits) = (word | u64::from(byte) << bits, bits + 8);
        }
        take((word & ((1 << width) - 1)) as u32);
        (word, bits) = (word >> width, bits - width);
    }
}

/// Calls `take` with the values of hybrid runs, and how often each stands there. Returns whether the
/// runs hold all `entries`.
pub(crate) fn for_each_run(
    runs: &[u8],
    width: usize,
    entries: usize,
    mut take: impl FnMut(u32, usize),
) -> bool {
    let (mut reader, mut left) = (Reader { rest: runs }, entries);
    while left > 0 {
        let Ok(header) = reader.varint() else { return false };
        let is_packed = header & 1 == 1;
        let count = (header as usize >> 1).saturating_mul(if is_packed { 8 } else { 1 }).min(left);
        let (stored, each) = if is_packed && width > 0 { (count, 1) } else { (1, count) };
        for_each_packed(reader.rest, width, stored, |value| take(value, each));
        if reader.advance((stored * width).div_ceil(8) as u64).is_err() {
            return false;
        }
        left -= count;
    }
    true
}

/// Whether runs of repetition levels start with a row, and how many rows start in them.
pub(crate) fn rows_begun(runs: &[u8], highest: i16, entries: usize) -> Option<(bool, usize)> {
    let (mut starts_row, mut rows) = (None, 0);
    let is_whole = for_each_run(runs, bit_width(highest), entries, |level, count| {
        starts_row = starts_row.or((count > 0).then_some(level == 0));
        rows += if level == 0 { count } else { 0 };
    });
    Some((starts_row.filter(|_| is_whole)?, rows))
}

/// Of PLAIN byte arrays, up to the first that is cut short.
pub(crate) fn plain_lengths(mut bytes: &[u8]) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let len: u32 = bytemuck::pod_read_unaligned(bytes.split_off(..size_of::<u32>())?);
        bytes.split_off(..len as usize).map(|_| len)
    })
}

/// Takes a DELTA_BINARY_PACKED stream of 32-bit integers off the front, and shows them to `take`.
/// Returns how many it declares. Of a stream that is invalid, or declares more than `most`, it leaves
/// nothing.
pub(crate) fn take_deltas(bytes: &mut &[u8], most: usize, mut take: impl FnMut(i32)) -> usize {
    let unzigzag = |value: usize| ((value >> 1) as i32) ^ -((value & 1) as i32);
    let mut reader = Reader { rest: std::mem::take(bytes) };
    let [block, miniblocks, count, first] = [(); 4].map(|()| reader.varint().unwrap_or(0) as usize);
    let mut walk = || {
        let (each, mut left) = (block.checked_div(miniblocks)?, count.saturating_sub(1));
        let mut value = unzigzag(first);
        take(value);
        while left > 0 {
            let least = unzigzag(reader.varint().ok()? as usize);
            for &width in reader.rest.split_off(..miniblocks)? {
                let (width, values) = (if left > 0 { width.into() } else { 0 }, left.min(each));
                for_each_packed(reader.rest, width.min(32), values, |delta| {
                    value = value.wrapping_add(least).wrapping_add(delta as i32);
                    take(value);
                });
                reader.advance((each.checked_mul(width)? / 8) as u64).ok()?;
                left -= values;
            }
        }
        Some(reader.rest)
    };
    if count <= most {
        *bytes = walk().unwrap_or_default();
    }
    count
}
