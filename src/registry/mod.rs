//! Which decoder serves which codec or encoding, and what a decoder must do.

mod array_encoding;
mod codec;
mod encoding;
mod fault;
pub mod ids;
mod pages;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub use array_encoding::ArrayEncoding;
pub use codec::{Codec, Compressed, GpuCodec, Outline};
pub(crate) use codec::{Decompression, Prepared};
pub use encoding::Encoding;
pub use fault::Fault;
pub(crate) use fault::{Tally, out_of_range_error};
pub(crate) use pages::first_tasks;
pub use pages::{ByteTasks, Pages};
pub(crate) use pages::{
    Outcome, Page, Sink, TASK_THREADS, TILE_ROWS, VIEW_BUFFER_BYTES, WINDOW_BYTES, tile_count,
};

pub use crate::describe::layout::{Conversion, Layout, Shape};

/// Decoders by id. The default holds the built-in ones, which can be replaced or removed like any
/// other. A file's column that needs a missing id is read by arrow-rs; for an array it is an error.
///
/// ```
/// use gpudecode::Backend;
/// use gpudecode::registry::{Registry, ids};
///
/// let mut registry = Registry::default();
/// assert!(registry.remove_codec(ids::SNAPPY).is_some());
/// let backend = Backend::builder().with_registry(registry).build()?;
/// # Ok::<(), gpudecode::Error>(())
/// ```
#[derive(Clone)]
pub struct Registry {
    codecs: BTreeMap<String, Arc<dyn Codec>>,
    encodings: BTreeMap<String, Arc<dyn Encoding>>,
    array_encodings: BTreeMap<String, Arc<dyn ArrayEncoding>>,
}

impl Default for Registry {
    fn default() -> Self {
        let mut registry = Self::empty();
        crate::codecs::register(&mut registry);
        crate::encodings::register(&mut registry);
        registry
    }
}

impl Registry {
    /// A registry without the built-in decoders.
    pub fn empty() -> Self {
        Self {
            codecs: BTreeMap::new(),
            encodings: BTreeMap::new(),
            array_encodings: BTreeMap::new(),
        }
    }

    /// Registers a codec, and returns the one that it replaces.
    pub fn insert_codec(
        &mut self,
        id: impl Into<String>,
        codec: Arc<dyn Codec>,
    ) -> Option<Arc<dyn Codec>> {
        self.codecs.insert(id.into(), codec)
    }

    /// Registers a Parquet encoding, and returns the one that it replaces.
    pub fn insert_encoding(
        &mut self,
        id: impl Into<String>,
        encoding: Arc<dyn Encoding>,
    ) -> Option<Arc<dyn Encoding>> {
        self.encodings.insert(id.into(), encoding)
    }

    /// Registers an encoding of arrays in memory, and returns the one that it replaces.
    pub fn insert_array_encoding(
        &mut self,
        id: impl Into<String>,
        encoding: Arc<dyn ArrayEncoding>,
    ) -> Option<Arc<dyn ArrayEncoding>> {
        self.array_encodings.insert(id.into(), encoding)
    }

    /// Removes an encoding of arrays in memory, and returns it.
    pub fn remove_array_encoding(&mut self, id: &str) -> Option<Arc<dyn ArrayEncoding>> {
        self.array_encodings.remove(id)
    }

    /// The encoding of arrays in memory with this id.
    pub fn array_encoding(&self, id: &str) -> Option<&Arc<dyn ArrayEncoding>> {
        self.array_encodings.get(id)
    }

    /// Removes a codec, and returns it.
    pub fn remove_codec(&mut self, id: &str) -> Option<Arc<dyn Codec>> {
        self.codecs.remove(id)
    }

    /// Removes a Parquet encoding, and returns it.
    pub fn remove_encoding(&mut self, id: &str) -> Option<Arc<dyn Encoding>> {
        self.encodings.remove(id)
    }

    /// The codec with this id.
    pub fn codec(&self, id: &str) -> Option<&Arc<dyn Codec>> {
        self.codecs.get(id)
    }

    /// The Parquet encoding with this id.
    pub fn encoding(&self, id: &str) -> Option<&Arc<dyn Encoding>> {
        self.encodings.get(id)
    }

    pub(crate) fn has_kernels_for(&self, codec: &str) -> bool {
        self.codec(codec).is_some_and(|codec| codec.on_gpu().is_some())
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set()
            .entries(self.codecs.keys())
            .entries(self.encodings.keys())
            .entries(self.array_encodings.keys())
            .finish()
    }
}
