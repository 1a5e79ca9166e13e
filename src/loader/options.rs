//! What a loader is asked for.

use std::collections::BTreeMap;

/// How a [`Loader`](super::Loader) makes batches. All ranks must agree on all but `rank` and `prefetch`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LoaderOptions {
    /// The rows of every batch.
    pub batch_size: usize,
    /// Shuffles the row groups, and the rows within each buffer. Without it, rows keep their order.
    pub seed: Option<u64>,
    /// The rows that are shuffled together, rounded up to whole batches. By default, those of about
    /// 128 MiB, and at most 1,048,576.
    pub buffer_rows: Option<usize>,
    /// The buffers that are made ahead of the one in use. The default is 2.
    pub prefetch: usize,
    /// Which of the ranks this is.
    pub rank: usize,
    /// How many ranks share each epoch.
    pub world_size: usize,
    /// What becomes of the rows that do not make a batch for every rank.
    pub remainder: Remainder,
    /// By column. Without an entry, nulls and lists of several lengths in a batch are an error.
    pub padding: BTreeMap<String, Padding>,
}

impl LoaderOptions {
    /// For one rank, without shuffling or padding.
    pub fn new(batch_size: usize) -> Self {
        Self {
            batch_size,
            seed: None,
            buffer_rows: None,
            prefetch: 2,
            rank: 0,
            world_size: 1,
            remainder: Remainder::Drop,
            padding: BTreeMap::new(),
        }
    }
}

/// The remainder is less than `world_size * batch_size` rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remainder {
    /// They are left out of the epoch. With a seed, they are other rows in each.
    Drop,
    /// The epoch's first rows come again to fill their batches.
    Pad,
}

/// How a column becomes a tensor, as in [`DeviceArray::to_tensor`](crate::DeviceArray::to_tensor).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Padding {
    /// The bits of the value for nulls and padding.
    pub fill: Option<u64>,
    /// Lists are padded or cut to this; by default to the longest in their batch.
    pub length: Option<usize>,
    /// Whether the tensor comes with its mask.
    pub mask: bool,
}
