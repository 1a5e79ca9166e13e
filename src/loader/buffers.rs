//! Collects decoded rows into buffers, and makes each buffer's batches.

use std::collections::BTreeMap;

use arrow_array::{Array, new_empty_array};
use arrow_schema::{FieldRef, Schema};
use arrow_select::interleave::interleave;
use itertools::Itertools;

use super::prefetched::Prefetched;
use super::{LoadedColumn, Padding};
use crate::describe::types::{children, least_row_bytes};
use crate::tensor::{Grid, Order};
use crate::{DeviceArray, DeviceBatch, DeviceReader, Error, Place, Report, Result};

/// What becomes of a column.
#[derive(Clone)]
pub(super) struct Recipe {
    field: FieldRef,
    /// Unless it stays on the host.
    padding: Option<Padding>,
}

impl Recipe {
    pub fn of_all(
        schema: &Schema,
        host_columns: &[String],
        padding: &BTreeMap<String, Padding>,
    ) -> Result<Vec<Self>> {
        let is_tensor =
            |name: &String| schema.fields().find(name).is_some() && !host_columns.contains(name);
        if let Some(name) = padding.keys().find(|name| !is_tensor(name)) {
            return Err(Error::InvalidArgument(format!(
                "{name:?} is not among the columns that become tensors"
            )));
        }
        let recipes = schema.fields().iter().map(|field| {
            let padding = is_tensor(field.name())
                .then(|| padding.get(field.name()).copied().unwrap_or_default());
            let recipe = Self { field: field.clone(), padding };
            // A type that no tensor holds is refused before anything is read.
            recipe.batches(
                &[new_empty_array(field.data_type()).as_ref().into()],
                Order::new(0, None),
                1,
            )?;
            Ok(recipe)
        });
        recipes.collect()
    }

    /// Of a row, if its length is given.
    pub fn padded_bytes(&self) -> usize {
        let item = children(self.field.data_type())
            .first()
            .map_or(0, |item| least_row_bytes(item.data_type()));
        self.padding.and_then(|padding| padding.length).unwrap_or(0).saturating_mul(item)
    }

    fn batches(
        &self,
        arrays: &[DeviceArray],
        order: Order,
        batch_size: usize,
    ) -> Result<Vec<LoadedColumn>> {
        let name = self.field.name();
        let Some(padding) = self.padding else {
            let arrays: Vec<_> = arrays.iter().map(DeviceArray::to_host).try_collect()?;
            let rows = arrays
                .iter()
                .enumerate()
                .flat_map(|(index, array)| (0..array.len()).map(move |row| (index, row)));
            let (rows, arrays) =
                (order.arrange(rows), arrays.iter().map(AsRef::as_ref).collect_vec());
            let batches = rows
                .chunks(batch_size)
                .map(|rows| interleave(&arrays, rows).map(LoadedColumn::Host));
            return batches
                .try_collect()
                .map_err(|error| Place::default().in_column(name).arrow(error));
        };
        tensors(arrays, order, batch_size, padding).map_err(|error| match error {
            Error::InvalidArgument(problem) => {
                Error::InvalidArgument(format!("column {name:?}: {problem}"))
            }
            other => other,
        })
    }
}

fn tensors(
    arrays: &[DeviceArray],
    order: Order,
    batch_size: usize,
    padding: Padding,
) -> Result<Vec<LoadedColumn>> {
    let grid = Grid::new(arrays, order, batch_size, padding.length)?;
    let values = grid.values(padding.fill)?.into_iter();
    let mut masks = padding.mask.then(|| grid.masks()).transpose()?.into_iter().flatten();
    Ok(values.map(|values| LoadedColumn::Tensor { values, mask: masks.next() }).collect())
}

pub(super) struct Buffer {
    pub batches: Vec<Vec<LoadedColumn>>,
    pub report: Report,
}

pub(super) struct Buffers<Orders> {
    /// A read stalls while its thread does anything else.
    decoded: Prefetched<(DeviceBatch, Report)>,
    /// Rows that the last buffer left.
    held: Option<(DeviceBatch, Report)>,
    recipes: Vec<Recipe>,
    batch_size: usize,
    orders: Orders,
}

impl<Orders> Buffers<Orders> {
    /// The reader has the rows of all the orders.
    pub fn new(
        mut reader: DeviceReader,
        recipes: Vec<Recipe>,
        batch_size: usize,
        orders: Orders,
    ) -> Result<Self> {
        let decoded = std::iter::from_fn(move || {
            Some(reader.next()?.map(|batch| (batch, reader.report().clone())))
        });
        Ok(Self { decoded: Prefetched::new(decoded, 1)?, held: None, recipes, batch_size, orders })
    }

    fn fill(&mut self, order: Order) -> Result<Buffer> {
        let (mut parts, mut lacking, mut report) = (Vec::new(), order.rows(), Report::default());
        while lacking > 0 {
            let next = self.held.take().map(Ok).or_else(|| self.decoded.next());
            let (batch, so_far) = next.expect("a read returns all its rows, or an error")?;
            let (rows, taken) = (batch.num_rows(), batch.num_rows().min(lacking));
            parts.push(batch.slice(0, taken));
            self.held = (taken < rows).then(|| (batch.slice(taken, rows - taken), so_far.clone()));
            (lacking, report) = (lacking - taken, so_far);
        }
        let mut batches = vec![Vec::new(); order.rows() / self.batch_size];
        for (index, recipe) in self.recipes.iter().enumerate() {
            let arrays = parts.iter().map(|part| part.columns()[index].clone()).collect_vec();
            let columns = recipe.batches(&arrays, order, self.batch_size)?;
            batches.iter_mut().zip(columns).for_each(|(batch, column)| batch.push(column));
        }
        Ok(Buffer { batches, report })
    }
}

impl<Orders: Iterator<Item = Order>> Iterator for Buffers<Orders> {
    type Item = Result<Buffer>;

    fn next(&mut self) -> Option<Self::Item> {
        self.orders.next().map(|order| self.fill(order))
    }
}
