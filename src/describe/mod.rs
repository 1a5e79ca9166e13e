//! What a file stores: layouts, byte ranges, codecs and encodings.
//! Nothing here does I/O or touches a device.

pub(crate) mod compression;
pub(crate) mod footer;
pub(crate) mod ipc;
pub(crate) mod layout;
pub(crate) mod nesting;
pub(crate) mod page_body;
pub(crate) mod page_header;
pub(crate) mod repair;
pub(crate) mod schema;
pub(crate) mod stored_schema;
mod thrift;
pub(crate) mod types;
