//! What a Parquet file stores: its columns' layouts, and its pages' sizes, codecs and encodings.
//! Nothing here does I/O or touches a device.

pub(crate) mod footer;
pub(crate) mod layout;
pub(crate) mod page_header;
pub(crate) mod schema;
mod thrift;
