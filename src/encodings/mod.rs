//! The built-in encodings, and the steps that they share.

pub(crate) mod append;
pub(crate) mod arrays;
pub(crate) mod bytes;
pub(crate) mod parquet;

use crate::registry::Registry;

pub(crate) fn register(registry: &mut Registry) {
    parquet::register(registry);
    arrays::register(registry);
}
