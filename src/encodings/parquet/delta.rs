//! `DELTA_BINARY_PACKED`.

use parquet::basic::Type;

use super::expanding::Expanding;
use crate::device::kernels;
use crate::registry::ids;

kernels!("delta"; EXPAND = delta_expand(256));

pub(super) const ENCODING: Expanding = Expanding {
    id: ids::DELTA_BINARY_PACKED,
    types: &[Type::INT32, Type::INT64],
    kernel: &EXPAND,
    takes_whole_pages: true,
};
