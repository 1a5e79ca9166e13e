//! How the levels of a leaf column map onto the Arrow fields above it.

use arrow_schema::{DataType, FieldRef};
use parquet::schema::types::ColumnDescriptor;
use smallvec::SmallVec;

use super::types::{children, map_children, offset_width, retyped, without_list_views};
use crate::Reason;

/// A field on the way from a column down to one of its leaves.
#[derive(Clone)]
pub(crate) struct Node {
    pub field: FieldRef,
    /// The number of lists above it.
    pub depth: usize,
    /// The definition level from which it is not null.
    pub defined: usize,
    /// Bytes per offset, if it is a list. Lists of a fixed size have offsets until they are checked.
    pub offset_width: Option<usize>,
    /// Whether it needs a validity bitmap while it is decoded.
    pub has_validity: bool,
    /// Whether this is the first leaf under it, which writes its buffers.
    pub is_own: bool,
    /// Whether the file lets it be null, which for a map's key is more than Arrow does.
    pub is_optional: bool,
}

/// Fields, each with its position among its siblings. A file may have thousands of flat columns.
type Path = SmallVec<(FieldRef, usize), 1>;

/// The nodes from the column down to the leaf.
#[derive(Clone)]
pub(crate) struct Nesting(pub SmallVec<Node, 1>);

impl Nesting {
    /// Of each of a column's leaves, in order. List views are lists here.
    pub fn of<'a>(
        column: &FieldRef,
        stored: impl ExactSizeIterator<Item = &'a ColumnDescriptor>,
    ) -> Result<SmallVec<Self, 1>, Reason> {
        let mut paths = SmallVec::new();
        find_paths(&mut Path::from([(without_list_views(column), 0)]), &mut paths)?;
        if paths.len() != stored.len() {
            return Err(Reason::Nested);
        }
        let nestings = paths.iter().zip(stored).map(|(path, stored)| {
            let levels =
                [stored.max_rep_level(), stored.max_def_level()].map(|level| level as usize);
            // Some writers make the keys of maps optional.
            let mut tries = [false, true].into_iter().map(|optional| Self::along(path, optional));
            tries.find(|nesting| nesting.highest_levels() == levels).ok_or(Reason::Nested)
        });
        nestings.collect()
    }

    fn along(path: &[(FieldRef, usize)], has_optional_keys: bool) -> Self {
        // `present` is the level from which an entry is a slot at this depth.
        let (mut depth, mut level, mut present) = (0, 0, 0);
        let nodes = path.iter().enumerate().map(|(index, (field, position))| {
            let is_key = index >= 2
                && *position == 0
                && matches!(path[index - 2].0.data_type(), DataType::Map(..));
            let is_optional = field.is_nullable() || (is_key && has_optional_keys);
            level += usize::from(is_optional);
            let (is_leaf, is_fixed) =
                (index + 1 == path.len(), matches!(field.data_type(), DataType::FixedSizeList(..)));
            let node = Node {
                field: field.clone(),
                depth,
                defined: level,
                offset_width: offset_width(field.data_type())
                    .filter(|_| !is_leaf)
                    .or(is_fixed.then_some(size_of::<u64>())),
                has_validity: level > present && (is_optional || is_leaf || is_fixed),
                is_own: path[index + 1..].iter().all(|(_, position)| *position == 0),
                is_optional,
            };
            if node.offset_width.is_some() {
                (depth, level, present) = (depth + 1, level + 1, level + 1);
            }
            node
        });
        Self(nodes.collect())
    }

    /// As if a projection had left only this leaf.
    pub fn alone(&self) -> Self {
        let (mut nodes, mut below) = (self.0.clone(), None::<FieldRef>);
        for node in nodes.iter_mut().rev() {
            let data_type = match (node.field.data_type(), below) {
                (DataType::Struct(_), Some(only)) => DataType::Struct([only].into()),
                (other, only) => map_children(other, |_| only.clone().expect("it is no leaf")),
            };
            (node.field, node.is_own) = (retyped(&node.field, data_type), true);
            below = Some(node.field.clone());
        }
        Self(nodes)
    }

    pub fn leaf(&self) -> &Node {
        self.0.last().expect("a path ends in a leaf")
    }

    /// Repetition and definition.
    pub fn highest_levels(&self) -> [usize; 2] {
        [self.leaf().depth, self.leaf().defined]
    }

    pub fn is_repeated(&self) -> bool {
        self.leaf().depth > 0
    }

    /// Whether the levels, if there are any, are just the leaf's validity.
    pub fn is_flat(&self) -> bool {
        self.leaf().defined == usize::from(self.leaf().is_optional)
    }
}

/// Adds the paths to all leaves that start with `above`.
fn find_paths(above: &mut Path, paths: &mut SmallVec<Path, 1>) -> Result<(), Reason> {
    let data_type = above.last().expect("it starts with the column").0.data_type();
    // A projection can leave a map with only its keys.
    if matches!(data_type, DataType::Map(entries, _) if children(entries.data_type()).len() != 2) {
        return Err(Reason::Type(data_type.clone()));
    }
    let below = children(data_type);
    if below.is_empty() {
        paths.push(above.clone());
    }
    for (position, child) in below.into_iter().enumerate() {
        above.push((child, position));
        find_paths(above, paths)?;
        above.pop();
    }
    Ok(())
}
