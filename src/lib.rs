//! Decodes Parquet, Arrow IPC and encoded arrays into Arrow arrays in GPU memory.
//!
//! Make a [`Backend`] once, then a [`ParquetReaderBuilder`] or [`IpcReaderBuilder`] for each file,
//! or call [`Backend::decode`] on arrays. Whatever the GPU cannot
//! decode goes to arrow-rs, and with no GPU everything does; the [`Report`] says which and why.
//!
//! ```
//! use gpudecode::{Backend, Device, ParquetReaderBuilder};
//! # use std::sync::Arc;
//! # let ids = Arc::new(arrow_array::Int64Array::from(vec![1, 2, 3]));
//! # let batch = arrow_array::RecordBatch::try_from_iter([("id", ids as _)])?;
//! # let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None)?;
//! # writer.write(&batch)?;
//! # let file = bytes::Bytes::from(writer.into_inner()?);
//!
//! let backend = Backend::new(Device::Auto)?;
//! let table = ParquetReaderBuilder::try_new(file, &backend)?.read_all()?;
//! assert_eq!(table.num_rows(), 3);
//! for column in &table.report().columns {
//!     println!("{}: {:?}", column.name, column.route);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod arrays;
mod backend;
mod batch;
mod codecs;
mod compute;
mod dataset;
mod decompress;
mod describe;
pub mod device;
mod encodings;
mod error;
pub mod ffi;
mod limits;
mod loader;
mod pipeline;
mod predicate;
mod process;
mod reader;
pub mod registry;
mod report;
mod source;
#[cfg(feature = "object-store")]
mod store;
mod tensor;

pub use arrays::{Decodable, DecodeOptions, Decoded, Decoder, Encoded, Node, OutOfRange, encode};
pub use backend::{Backend, BackendBuilder, Device, GpuInfo, cuda_version, gpus};
pub use batch::{DeviceArray, DeviceBatch, DeviceTable};
pub use dataset::{Dataset, FileSystem};
pub use decompress::{CompressedItem, Decompressed};
pub use describe::schema::Dictionaries;
pub use device::{Profile, Span, Stage};
pub use error::{Error, Place, Result};
pub use limits::Limits;
pub use loader::{Epoch, LoadedColumn, Loader, LoaderOptions, Padding, Remainder};
pub use pipeline::Routing;
pub use predicate::{Comparison, Literal, Predicate};
pub use reader::{
    AnyReaderBuilder, DatasetReaderBuilder, DecodeOn, DeviceReader, HostReader, IpcFileReader,
    IpcReaderBuilder, IpcStreamReader, ParquetReaderBuilder, PushDecoder, ReaderBuilder,
};
pub use report::{ColumnReport, Decompress, Plan, Reason, Report, Route};
pub use source::{Canceller, Fetch, Input, RemoteFile};
pub use tensor::Tensor;
