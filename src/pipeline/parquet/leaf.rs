//! A leaf column that kernels decode.

use arrow_schema::DataType;

use crate::Reason;
use crate::describe::layout::VIEW_WIDTH;
use crate::describe::nesting::Nesting;
use crate::registry::{Conversion, Encoding, Layout, Registry, ids};

#[derive(Clone)]
pub(super) struct Leaf {
    pub column: usize,
    /// Its number among the file's leaf columns.
    pub stored: usize,
    /// Of its dictionaries, and of the pages that hold values.
    pub layout: Layout,
    pub nesting: Nesting,
}

impl Leaf {
    pub fn data_type(&self) -> &DataType {
        self.nesting.leaf().field.data_type()
    }

    /// The same in a column without other leaves.
    pub fn alone(&self) -> Self {
        Self { nesting: self.nesting.alone(), ..*self }
    }

    /// Whether it becomes a dictionary array.
    pub fn keeps_codes(&self) -> bool {
        matches!(self.data_type(), DataType::Dictionary(..))
    }

    pub fn has_values(&self) -> bool {
        self.layout.conversion != Conversion::Nothing
    }

    /// Whether pages of this encoding copy their dictionary's views, and so wait for those.
    pub fn shares_views(&self, encoding: &dyn Encoding) -> bool {
        encoding.uses_dictionary() && self.layout.has_views() && !self.keeps_codes()
    }

    /// What pages of this encoding are asked to do.
    pub fn layout_for(&self, encoding: &dyn Encoding) -> Layout {
        let (conversion, width) = match encoding.uses_dictionary() {
            true if self.keeps_codes() => (Conversion::Code, size_of::<u32>()),
            true if self.shares_views(encoding) => (Conversion::Verbatim, VIEW_WIDTH),
            _ => return self.layout,
        };
        Layout { conversion, width, stored_width: width, ..self.layout }
    }

    /// The encoding that serves its pages of the one with this id.
    pub fn encoding<'r, 'i>(
        &self,
        registry: &'r Registry,
        id: &'i str,
    ) -> Result<(&'i str, &'r dyn Encoding), Reason> {
        let id = if self.has_values() { id } else { ids::PLAIN };
        let encoding =
            registry.encoding(id).ok_or_else(|| Reason::Encoding(id.to_owned()))?.as_ref();
        encoding.serves(&self.layout_for(encoding)).map(|()| (id, encoding))
    }
}
