//! What a file stores: layouts, byte ranges, codecs and encodings.
//! Nothing here does I/O or touches a device.

pub(crate) mod footer;
pub(crate) mod ipc;
pub(crate) mod layout;
pub(crate) mod nesting;
pub(crate) mod page_header;
pub(crate) mod repair;
pub(crate) mod schema;
mod thrift;
pub(crate) mod types;
