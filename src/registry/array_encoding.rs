use std::any::Any;

use arrow_array::ArrayRef;

use crate::{Decoder, DeviceArray, Node, Reason, Result};

/// An encoding of arrays in memory: one kind of [`Node`]. `examples/plugin` adds one.
///
/// A decoder decodes its node's children through the [`Decoder`], so encodings nest freely.
///
/// # Safety
///
/// Whatever the node's bytes, the kernels stay within their buffers.
pub unsafe trait ArrayEncoding: Any + Send + Sync {
    /// Checks a node's type, parameters and sizes. This comes first on every route, also for a node
    /// without rows.
    fn check(&self, node: &Node) -> Result<(), String>;

    /// Decodes on the CPU.
    fn decode_on_host(&self, node: &Node, decoder: &mut Decoder) -> Result<ArrayRef>;

    /// Whether kernels decode this node.
    fn serves(&self, node: &Node) -> Result<(), Reason> {
        Err(Reason::Encoding(node.encoding.to_string()))
    }

    /// Decodes a node that is served.
    fn decode_on_gpu(&self, node: &Node, decoder: &mut Decoder) -> Result<DeviceArray> {
        Ok(self.decode_on_host(node, decoder)?.as_ref().into())
    }
}
