//! `BYTE_STREAM_SPLIT`.

use parquet::basic::Type;

use super::expanding::Expanding;
use crate::device::kernels;
use crate::registry::{TASK_THREADS, ids};

kernels!("split"; EXPAND = split_expand(TASK_THREADS));

pub(super) const ENCODING: Expanding = Expanding {
    id: ids::BYTE_STREAM_SPLIT,
    types: &[Type::INT32, Type::INT64, Type::FLOAT, Type::DOUBLE, Type::FIXED_LEN_BYTE_ARRAY],
    kernel: &EXPAND,
    takes_whole_pages: false,
};
