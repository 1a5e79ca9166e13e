use super::{ByteTasks, Layout, Pages, Shape};
use crate::device::Queue;
use crate::{Error, Reason, Result};

/// The kernels for one encoding of Parquet values.
///
/// They get pages that are decompressed and whose levels are decoded, as `Page` in
/// kernels/include/page.cuh describes. The headers beside it do the placing and converting, so an
/// encoding only has to say where value number `i` is.
///
/// # Safety
///
/// Whatever a page's bytes, the kernels stay within its memory and its rows of the output, and
/// either write all those rows validly or set the page's fault.
pub unsafe trait Encoding: Send + Sync {
    /// Whether the kernels decode a column of this layout.
    fn serves(&self, layout: &Layout) -> Result<(), Reason>;

    /// Whether pages refer to their chunk's dictionary page. They then run after it.
    fn uses_dictionary(&self) -> bool {
        false
    }

    /// The scratch memory, at `Page::index`, for a page of `size` bytes and at most `values` values.
    fn index_bytes(&self, layout: &Layout, values: usize, size: usize) -> usize;

    /// Adds the launches that write fixed-width values or, for [`Shape::Bytes`], measure each
    /// tile's bytes. There is one task per tile, which a warp finds with `find_tile`.
    ///
    /// # Safety
    ///
    /// `pages` comes from the pipeline, with this queue and shape.
    unsafe fn decode(&self, queue: &mut Queue, shape: Shape, pages: Pages) -> Result<()>;

    /// Adds the launches that write the byte arrays which `decode` measured. Only an encoding that
    /// serves [`Shape::Bytes`] needs this.
    ///
    /// # Safety
    ///
    /// `tasks` comes from the pipeline, with this queue.
    unsafe fn write_bytes(&self, _queue: &mut Queue, _tasks: ByteTasks) -> Result<()> {
        Err(Error::InvalidArgument(
            "an encoding serves byte arrays but cannot write them".to_owned(),
        ))
    }
}
