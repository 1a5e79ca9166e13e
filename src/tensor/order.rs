//! Shuffles without a table. Saved runs resume by these numbers, so they must never change.

use bytemuck::{Pod, Zeroable};

/// A permutation: a Feistel network over the next even power of two, repeated until it names a row.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Order {
    rows: u64,
    key: u64,
    /// Zero if the rows stay where they are.
    half_bits: u64,
}

/// The finalizer of SplitMix64.
pub(crate) fn mixed(mut number: u64) -> u64 {
    number = (number ^ number >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    number = (number ^ number >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ number >> 31
}

impl Order {
    pub fn new(rows: usize, key: Option<u64>) -> Self {
        /// A narrower network mixes poorly.
        const FEWEST_BITS: u32 = 8;
        let bits = rows.next_power_of_two().ilog2().max(FEWEST_BITS);
        let half_bits = key.map_or(0, |_| bits.div_ceil(2).into());
        Self { rows: rows as u64, key: key.unwrap_or(0), half_bits }
    }

    pub fn rows(&self) -> usize {
        self.rows as usize
    }

    pub fn is_shuffled(&self) -> bool {
        self.half_bits > 0
    }

    /// Where a row goes.
    pub fn place(&self, row: usize) -> usize {
        let (mut number, mask) = (row as u64, (1 << self.half_bits) - 1);
        while self.is_shuffled() {
            for round in 0..6 {
                let low = number & mask;
                let noise = mixed(self.key.wrapping_add(8 * low + round));
                number = low << self.half_bits | ((number >> self.half_bits ^ noise) & mask);
            }
            if number < self.rows {
                break;
            }
        }
        number as usize
    }

    /// The items, each in its place. There is one for each row.
    pub fn arrange<T: Clone + Default>(&self, items: impl Iterator<Item = T>) -> Vec<T> {
        let mut arranged = vec![T::default(); self.rows()];
        items.enumerate().for_each(|(row, item)| arranged[self.place(row)] = item);
        arranged
    }
}
