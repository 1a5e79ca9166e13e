//! What the caller asks of a dataset, as one read for each family of its files.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use itertools::Itertools;
use parquet::arrow::ProjectionMask;

use super::Footers;
use super::footers::Family;
use super::unify::{in_layout_of, merged, nullable};
use crate::describe::{footer, schema};
use crate::pipeline::job::FreedLater;
use crate::pipeline::parquet::{Column, Filling, Part, Read, RowGroup, Sequence, Wanted, Window};
use crate::pipeline::{Context, Destination, Format, Planned, Settings, total};
use crate::{Backend, Dictionaries, Error, Predicate, Result};

/// Consecutive rows of one row group.
#[derive(Clone)]
pub(crate) struct Stretch {
    pub row_group: RowGroup,
    /// Of the whole row group.
    pub len: usize,
    pub rows: Range<usize>,
}

#[derive(Clone)]
pub struct Request {
    pub(crate) footers: FreedLater<Arc<Footers>>,
    /// Among the dataset's, in the order of the result.
    pub(crate) columns: Vec<usize>,
    pub(crate) stretches: Arc<[Stretch]>,
    pub(crate) int96_unit: Option<TimeUnit>,
    pub(crate) predicate: Option<Predicate>,
}

impl Request {
    /// For all of the dataset.
    pub(crate) fn new(footers: Footers, backend: &Backend) -> Result<Self> {
        let row_groups = footers.files.iter().enumerate().flat_map(|(file, stored)| {
            (0..stored.footer.num_row_groups()).map(move |number| RowGroup { file, number })
        });
        let all = Sequence { files: footers.files.clone(), row_groups: row_groups.collect() };
        let stretches = all.row_groups.iter().zip(all.rows(backend.limits())?);
        Ok(Self {
            stretches: stretches
                .map(|(&row_group, len)| Stretch { row_group, len, rows: 0..len })
                .collect(),
            columns: (0..footers.names.fields().len()).collect(),
            footers: FreedLater::new(Arc::new(footers), backend),
            int96_unit: None,
            predicate: None,
        })
    }

    /// Each row group, from the longest on, goes to the rank that has the fewest rows so far.
    pub(crate) fn keep_shard(&mut self, rank: usize, world_size: usize) {
        let ranks = 0..world_size.min(self.stretches.len());
        let mut loads: BinaryHeap<_> = ranks.map(|rank| Reverse((0, rank))).collect();
        let longest_first = self
            .stretches
            .iter()
            .enumerate()
            .sorted_by_key(|(_, stretch)| Reverse(stretch.rows.len()));
        let own = longest_first.filter(|(_, stretch)| {
            let Reverse((rows, lightest)) = &mut *loads.peek_mut().expect("there is a rank");
            *rows += stretch.rows.len();
            *lightest == rank
        });
        self.stretches =
            own.sorted_by_key(|&(index, _)| index).map(|(_, own)| own.clone()).collect();
    }

    /// About what the columns take once they are decoded, by the footers alone.
    pub(crate) fn decoded_bytes(&self) -> usize {
        let Footers { files, families, family_of, .. } = &**self.footers;
        let leaves = families.iter().map(|family| {
            let stored = schema::project(&family.metadata, &ProjectionMask::all());
            let own = self.columns.iter().filter_map(|column| family.columns.get(column));
            own.flat_map(|&index| stored[index].1.clone()).collect_vec()
        });
        let leaves = leaves.collect_vec();
        total(self.stretches.iter().flat_map(
            |&Stretch { row_group: RowGroup { file, number }, .. }| {
                leaves[family_of[file]].iter().map(move |&leaf| {
                    let chunk = files[file].footer.row_group(number).column(leaf);
                    let slots = footer::entries(chunk)
                        .saturating_mul(footer::slot_bytes(chunk.column_descr()));
                    slots.max(
                        footer::byte_array_size(chunk).unwrap_or(footer::decompressed_size(chunk)),
                    )
                })
            },
        ))
    }

    fn schemas(&self, dictionaries: Dictionaries) -> Vec<SchemaRef> {
        let Footers { files, families, .. } = &**self.footers;
        let schemas = families.iter().map(|family| {
            let footers =
                family.files.iter().map(|&file| files[file].footer.as_ref()).collect_vec();
            dictionaries.apply(&family.metadata, &footers, self.int96_unit)
        });
        schemas.collect()
    }

    /// One of the dataset's columns, given each family's schema.
    fn field(&self, schemas: &[SchemaRef], column: usize) -> Result<FieldRef> {
        let Footers { files, families, names, .. } = &**self.footers;
        let stored = families.iter().zip(schemas).filter_map(|(family, schema)| {
            Some((
                files[family.files[0]].source.place(),
                &schema.fields()[own_index(family, schema, column)?],
            ))
        });
        let stored = stored.collect_vec();
        let Some((first_file, first)) = stored.first() else {
            return Ok(names.fields()[column].clone());
        };
        let mut all =
            if stored.len() < families.len() { nullable(first) } else { (*first).clone() };
        for (file, field) in &stored[1..] {
            all = merged(&all, field).ok_or_else(|| {
                let (name, one, other) = (field.name(), first.data_type(), field.data_type());
                Error::InvalidArgument(format!(
                    "the column {name:?} is {one} in {first_file}, but {other} in {file}"
                ))
            })?;
        }
        Ok(all)
    }

    pub(crate) fn schema(&self, dictionaries: Dictionaries) -> Result<SchemaRef> {
        let schemas = self.schemas(dictionaries);
        let fields: Vec<_> =
            self.columns.iter().map(|&column| self.field(&schemas, column)).try_collect()?;
        Ok(Arc::new(Schema::new(fields)))
    }

    fn into_reads(self, settings: Settings, destination: Destination) -> Result<Vec<Read>> {
        let (footers, schemas) = (&**self.footers, self.schemas(settings.dictionaries));
        let schema = self.schema(settings.dictionaries)?;
        let mut wanted =
            self.columns.iter().copied().zip(schema.fields().iter().cloned()).collect_vec();
        // This adds the columns that only the predicate needs.
        let mut find = |name: &str| {
            let (column, _) = footers
                .names
                .fields()
                .find(name)
                .ok_or_else(|| settings.source.place().no_column(name))?;
            let index =
                wanted.iter().position(|&(known, _)| known == column).unwrap_or(wanted.len());
            if index == wanted.len() {
                wanted.push((column, self.field(&schemas, column)?));
            }
            Ok((index, wanted[index].1.data_type().clone()))
        };
        let condition =
            self.predicate.as_ref().map(|predicate| predicate.bind(&mut find)).transpose()?;

        let row_groups = self.stretches.iter().map(|stretch| stretch.row_group).collect();
        let sequence = Sequence { files: footers.files.clone(), row_groups };
        let mut parts = vec![Vec::new(); schemas.len()];
        for (index, Stretch { row_group, len, rows }) in self.stretches.iter().enumerate() {
            parts[footers.family_of[row_group.file]].extend(Part::new(index, *len, rows.clone()));
        }

        let context = Context::new(settings, destination)?;
        let reads =
            itertools::izip!(&footers.families, &schemas, parts).map(|(family, own, parts)| {
                let mut fields = own.fields().to_vec();
                for (column, merged) in &wanted {
                    if let Some(index) = own_index(family, own, *column) {
                        fields[index] = in_layout_of(&own.fields()[index], merged);
                    }
                }
                let metadata = schema::retyped_footer(&family.metadata, &Schema::new(fields))
                    .map_err(|error| {
                        footers.files[family.files[0]].source.place().unsupported(error)
                    })?;
                let stored = schema::project(&metadata, &ProjectionMask::all());
                let columns = wanted.iter().map(|(column, field)| {
                    match (own_index(family, own, *column), &footers.partitions[*column]) {
                        (Some(index), _) => Column::new(stored[index].clone()),
                        (None, Some(values)) => {
                            Column::filled(field.clone(), Filling::ByFile(values.clone()))
                        }
                        (None, None) => Column::filled(field.clone(), Filling::Nulls),
                    }
                });
                let (columns, schema, condition) =
                    (columns.collect(), schema.clone(), condition.clone());
                let wanted = Wanted {
                    columns,
                    schema,
                    condition,
                    parts,
                    row_filter: None,
                    window: Window::ALL,
                };
                Read::new(context.clone(), metadata, sequence.clone(), wanted)
            });
        reads.collect()
    }
}

/// A column of the null type, as pandas writes one without values, counts as missing.
fn own_index(family: &Family, schema: &Schema, column: usize) -> Option<usize> {
    let index = *family.columns.get(&column)?;
    (*schema.field(index).data_type() != DataType::Null).then_some(index)
}

impl Format for Request {
    fn stored_schema(&self) -> &SchemaRef {
        &self.footers.names
    }

    fn choose_columns(&mut self, columns: Vec<usize>) {
        self.columns = columns;
    }

    fn plan(self, settings: Settings, destination: Destination) -> Result<Box<dyn Planned>> {
        let backend = settings.backend.clone();
        Ok(Box::new(backend.scheduling("plan", || self.into_reads(settings, destination))?))
    }
}
