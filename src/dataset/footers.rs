//! The footers of a dataset's files, grouped by schema.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::{Field, FieldRef, Schema, SchemaRef};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use rayon::prelude::*;

use super::Dataset;
use super::find::{Found, NO_FILES};
use super::partitions::partitions;
use crate::pipeline::parquet::File;
use crate::reader::footer::{Stored, Template};
use crate::source::Source;
use crate::{Backend, Error, Result};

pub(crate) struct Footers {
    pub files: Arc<[File]>,
    /// The index of each file's family.
    pub(super) family_of: Vec<usize>,
    pub(super) families: Vec<Family>,
    /// The columns of all files and partitions by name, each with the type that it first has.
    pub(super) names: SchemaRef,
    /// The values of those that are partitions.
    pub(super) partitions: Vec<Option<ArrayRef>>,
}

/// Files with the same schema.
pub(super) struct Family {
    pub metadata: ArrowReaderMetadata,
    pub files: Vec<usize>,
    /// For each of the dataset's columns, its index in that schema.
    pub columns: HashMap<usize, usize>,
}

impl Footers {
    /// Reads of the files end when those of `root` are cancelled.
    pub fn read(
        dataset: &Dataset,
        root: &Source,
        options: &ArrowReaderOptions,
        backend: &Backend,
    ) -> Result<Self> {
        backend.process().check()?;
        let mut openers = dataset.files.iter().map(Found::opener);
        let first = openers.next().ok_or_else(|| Error::InvalidArgument(NO_FILES.to_owned()))?;
        let others: Vec<_> = openers.collect();
        let open = |sources: Result<[Source; 2]>, template: Option<&Template>| -> Result<_> {
            let [for_footer, kept] = sources?;
            let stored = Stored::read(Arc::new(for_footer), backend.limits())?;
            let (source, footer_start) = (Arc::new(kept.cancelled_with(root)), stored.start);
            Ok(match template.and_then(|template| template.parse(&stored)) {
                Some(footer) => (File { source, footer, footer_start }, None),
                None => {
                    let own = stored.parse(options.clone())?;
                    (
                        File { source, footer: own.metadata.metadata().clone(), footer_start },
                        Some(own),
                    )
                }
            })
        };
        let first = open(first(), None)?;
        let others: Vec<_> = backend.threads().install(|| {
            others.into_par_iter().map(|other| open(other(), first.1.as_ref())).collect()
        });

        let (mut files, mut family_of, mut families) =
            (Vec::new(), Vec::new(), Vec::<Family>::new());
        for opened in [Ok(first)].into_iter().chain(others) {
            let (file, own) = opened?;
            let index = own.map_or(0, |Template { metadata, .. }| {
                families
                    .iter()
                    .rposition(|family| has_same_schema(&family.metadata, &metadata))
                    .unwrap_or_else(|| {
                        families.push(Family {
                            metadata,
                            files: Vec::new(),
                            columns: HashMap::new(),
                        });
                        families.len() - 1
                    })
            });
            families[index].files.push(files.len());
            family_of.push(index);
            files.push(file);
        }

        let mut names = match_by_name(&mut families);
        let mut values = vec![None; names.len()];
        for (key, array) in partitions(dataset) {
            // Some writers store the key in the files as well.
            if names.iter().all(|field| *field.name() != key) {
                names.push(Arc::new(Field::new(key, array.data_type().clone(), true)));
                values.push(Some(array));
            }
        }
        let names = Arc::new(Schema::new(names));
        Ok(Self { files: files.into(), family_of, families, names, partitions: values })
    }
}

fn has_same_schema(one: &ArrowReaderMetadata, other: &ArrowReaderMetadata) -> bool {
    one.schema().fields() == other.schema().fields()
        && one.parquet_schema().root_schema() == other.parquet_schema().root_schema()
}

/// The second column of some name matches the second of that name in other files.
fn match_by_name(families: &mut [Family]) -> Vec<FieldRef> {
    let (mut all, mut known) = (Vec::new(), HashMap::new());
    for Family { metadata, columns, .. } in families {
        let mut seen = HashMap::<&str, usize>::new();
        for (own, field) in metadata.schema().fields().iter().enumerate() {
            let count = seen.entry(field.name()).and_modify(|count| *count += 1).or_default();
            let index = known.entry((field.name().clone(), *count)).or_insert_with(|| {
                all.push(field.clone());
                all.len() - 1
            });
            columns.insert(*index, own);
        }
    }
    all
}
