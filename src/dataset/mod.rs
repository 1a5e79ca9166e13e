//! Many Parquet files as one table.

mod find;
mod footers;
mod partitions;
mod request;
mod unify;

pub use find::{Dataset, FileSystem};
pub(crate) use footers::Footers;
pub(crate) use request::{Request, Stretch};
