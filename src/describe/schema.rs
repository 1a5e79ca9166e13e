//! The schema of a read's result.

use std::iter::repeat;
use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::schema::types::SchemaDescriptor;

use super::footer::encoding_ids;
use super::types::{children, map_children, retyped};
use crate::error::without_panic;
use crate::registry::ids;

/// Which columns are returned as dictionary arrays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Dictionaries {
    /// Those that the file's Arrow schema declares so, as in the stock reader.
    #[default]
    Stored,
    /// None: all are expanded, and so are run-end columns.
    Decode,
    /// Also every string or binary column of Parquet that has a dictionary-encoded chunk.
    Preserve,
}

impl Dictionaries {
    /// The schema that files with these footers share, under this setting and with INT96 timestamps in this unit.
    pub(crate) fn apply(
        self,
        metadata: &ArrowReaderMetadata,
        footers: &[&ParquetMetaData],
        int96_unit: Option<TimeUnit>,
    ) -> SchemaRef {
        if (self, int96_unit) == (Self::Stored, None) {
            return metadata.schema().clone();
        }
        use DataType::{
            Binary, BinaryView, Dictionary, Int32, LargeBinary, LargeUtf8, Utf8, Utf8View,
        };
        let has_dictionary = |leaf: usize| {
            let chunks = footers
                .iter()
                .flat_map(|footer| footer.row_groups())
                .filter_map(|group| group.columns().get(leaf));
            chunks.flat_map(encoding_ids).any(|id| id == ids::DICTIONARY)
        };
        let mut leaves = metadata.parquet_schema().columns().iter().enumerate();
        let mut change = |data_type: &DataType| {
            let Some((leaf, stored)) = leaves.next() else { return data_type.clone() };
            let preserve = self == Self::Preserve && has_dictionary(leaf);
            let unit = int96_unit.filter(|_| stored.physical_type() == Type::INT96);
            let data_type =
                &unit.map_or_else(|| data_type.clone(), |unit| in_unit(data_type, unit));
            let keyed = |values| Dictionary(Box::new(Int32), Box::new(values));
            match data_type {
                Dictionary(_, values) if self == Self::Decode => values.as_ref().clone(),
                Utf8 | LargeUtf8 | Binary | LargeBinary if preserve => keyed(data_type.clone()),
                Utf8View if preserve => keyed(Utf8),
                BinaryView if preserve => keyed(Binary),
                other => other.clone(),
            }
        };
        let schema = metadata.schema();
        let fields: Fields =
            schema.fields().iter().map(|field| map_leaves(field, &mut change)).collect();
        Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
    }
}

fn in_unit(data_type: &DataType, unit: TimeUnit) -> DataType {
    match data_type {
        DataType::Timestamp(_, zone) => DataType::Timestamp(unit, zone.clone()),
        DataType::Dictionary(keys, values) => {
            DataType::Dictionary(keys.clone(), in_unit(values, unit).into())
        }
        other => other.clone(),
    }
}

fn map_leaves(field: &FieldRef, change: &mut impl FnMut(&DataType) -> DataType) -> FieldRef {
    let data_type = field.data_type();
    retyped(
        field,
        match children(data_type).is_empty() {
            true => change(data_type),
            false => map_children(data_type, |child| map_leaves(child, change)),
        },
    )
}

/// A footer with a schema for it, whose last fields may be virtual.
pub(crate) fn with_schema(
    footer: Arc<ParquetMetaData>,
    schema: &Schema,
) -> Result<ArrowReaderMetadata, ParquetError> {
    let (stored, virtuals) =
        schema.fields().split_at(roots(footer.file_metadata().schema_descr()).len());
    let stored = Schema::new_with_metadata(stored, schema.metadata().clone());
    let options = ArrowReaderOptions::new().with_schema(stored.into());
    ArrowReaderMetadata::try_new(footer, options.with_virtual_columns(virtuals.to_vec())?)
}

/// The same footer, to be read in this schema.
pub(crate) fn retyped_footer(
    metadata: &ArrowReaderMetadata,
    schema: &Schema,
) -> Result<ArrowReaderMetadata, ParquetError> {
    match schema.fields() == metadata.schema().fields() {
        true => Ok(metadata.clone()),
        false => without_panic(|| with_schema(metadata.metadata().clone(), schema)),
    }
}

/// The leaf columns of each top-level field that the file stores.
fn roots(stored: &SchemaDescriptor) -> Vec<Vec<usize>> {
    let by_root = (0..stored.num_columns()).chunk_by(|&leaf| stored.get_column_root_idx(leaf));
    by_root.into_iter().map(|(_, leaves)| leaves.collect()).collect()
}

/// The top-level fields that `mask` leaves, each with its chosen leaf columns. Virtual fields have
/// none, and are always there.
pub(crate) fn project(
    metadata: &ArrowReaderMetadata,
    mask: &ProjectionMask,
) -> Vec<(FieldRef, Vec<usize>)> {
    let roots = roots(metadata.parquet_schema()).into_iter().chain(repeat(Vec::new()));
    let fields = metadata.schema().fields();
    let project = |(field, leaves): (&FieldRef, Vec<usize>)| {
        if leaves.iter().all(|&leaf| mask.leaf_included(leaf)) {
            return Some((field.clone(), leaves));
        }
        let chosen = leaves.iter().copied().filter(|&leaf| mask.leaf_included(leaf)).collect_vec();
        let pruned = Fields::from([field.clone()])
            .filter_leaves(|index, _| chosen.contains(&(leaves[0] + index)));
        Some((pruned.first()?.clone(), chosen))
    };
    fields.iter().zip(roots).filter_map(project).collect()
}
