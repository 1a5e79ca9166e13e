//! All integration tests, in one binary. They run on the emulator, or on the device that
//! `GPUDECODE_TEST_DEVICE` names, and fail if that cannot be used.

mod arrays;
mod backend;
#[cfg(feature = "cli")]
mod cli;
mod codecs;
mod corpus;
mod damage;
mod datasets;
mod dictionaries;
mod drop_in;
mod encodings;
mod fallback;
mod faults;
mod ffi;
mod ipc;
mod limits;
mod loader;
mod lz4;
mod memory;
mod nested;
mod properties;
mod ptx;
mod reader;
mod registry;
mod runs;
mod selection;
mod snappy;
mod stores;
mod strings;
mod support;
mod tensors;
mod types;
