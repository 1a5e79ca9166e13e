//! `ALP`.

use parquet::basic::Type;

use super::expanding::Expanding;
use crate::device::kernels;
use crate::registry::{TASK_THREADS, ids};

kernels!("alp"; EXPAND = alp_expand(TASK_THREADS));

pub(super) const ENCODING: Expanding = Expanding {
    id: ids::ALP,
    types: &[Type::FLOAT, Type::DOUBLE],
    kernel: &EXPAND,
    takes_whole_pages: false,
};
