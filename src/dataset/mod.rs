//! Many Parquet files as one table.

mod find;
mod footers;
mod partitions;
mod request;
mod unify;

pub use find::{Dataset, FileSystem};
#[cfg(feature = "cloud")]
pub(crate) use find::{is_url, on_this_machine, within};
pub(crate) use footers::Footers;
pub(crate) use request::{Request, Stretch};
