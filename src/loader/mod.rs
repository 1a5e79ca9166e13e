//! Batches of tensors for a training loop.
//!
//! An epoch lays the row groups in a ring, and each rank takes an equally long stretch of its rows.
//! That is cut into buffers, whose rows are shuffled as they are written into tensors.

mod buffers;
mod options;
mod prefetched;

use std::collections::VecDeque;
use std::ops::Range;

use arrow_array::ArrayRef;
use arrow_schema::SchemaRef;

pub use options::{LoaderOptions, Padding, Remainder};

use crate::dataset::Stretch;
use crate::reader::dataset::check_rank;
use crate::tensor::{Order, mixed};
use crate::{DatasetReaderBuilder, Dictionaries, Error, Report, Result, Tensor};
use buffers::{Buffer, Buffers, Recipe};
use prefetched::Prefetched;

const BUFFER_BYTES: usize = 128 << 20;
const MOST_BUFFER_ROWS: usize = 1 << 20;

/// One column of a batch.
#[derive(Clone, Debug)]
pub enum LoadedColumn {
    /// On the backend's device.
    Tensor {
        /// Its rows.
        values: Tensor,
        /// If [`Padding::mask`] asked for it.
        mask: Option<Tensor>,
    },
    /// One of the builder's host columns, row for row with the others.
    Host(ArrayRef),
}

/// A dataset's rows as shuffled batches of one size, equally many for each rank.
///
/// An epoch depends only on the files, the options and its number, whatever the device.
///
/// ```no_run
/// use gpudecode::{Backend, Dataset, DatasetReaderBuilder, Device, LoaderOptions};
///
/// let builder = DatasetReaderBuilder::try_new(&Dataset::find(["train/"])?, &Backend::new(Device::Auto)?)?;
/// let mut options = LoaderOptions::new(256);
/// options.seed = Some(7);
/// let loader = builder.with_columns(["vector", "label"])?.build_loader(options)?;
/// for batch in loader.epoch(0, 0)? {
///     println!("{:?}", batch?);
/// }
/// # Ok::<(), gpudecode::Error>(())
/// ```
#[derive(Clone)]
pub struct Loader {
    builder: DatasetReaderBuilder,
    options: LoaderOptions,
    schema: SchemaRef,
    recipes: Vec<Recipe>,
    rows: usize,
    batches: usize,
    buffer_batches: usize,
}

impl DatasetReaderBuilder {
    /// Makes tensors of the chosen columns, but for host columns. Dictionaries are expanded.
    pub fn build_loader(self, options: LoaderOptions) -> Result<Loader> {
        let invalid = |problem: &str| Err(Error::InvalidArgument(problem.to_owned()));
        check_rank(options.rank, options.world_size)?;
        if [options.batch_size, options.prefetch, options.buffer_rows.unwrap_or(1)].contains(&0) {
            return invalid("the batch size, the buffer's rows and the prefetch must not be zero");
        }
        if self.request.predicate.is_some() {
            return invalid(
                "a loader takes no predicate, since ranks must know their rows in advance",
            );
        }
        let builder = self.with_dictionaries(Dictionaries::Decode);
        let schema = builder.schema()?;
        let recipes = Recipe::of_all(&schema, &builder.settings.host_columns, &options.padding)?;

        let rows =
            builder.request.stretches.iter().map(|stretch| stretch.rows.len()).sum::<usize>();
        let round = options.batch_size.saturating_mul(options.world_size);
        let batches = match options.remainder {
            Remainder::Drop => rows / round,
            Remainder::Pad => rows.div_ceil(round),
        };
        builder.settings.backend.limits().check_buffer(batches.saturating_mul(round))?;
        let padded = recipes.iter().map(Recipe::padded_bytes).fold(0, usize::saturating_add);
        let row_bytes = (builder.request.decoded_bytes() / rows.max(1)).max(padded).max(1);
        let buffer_rows =
            options.buffer_rows.unwrap_or((BUFFER_BYTES / row_bytes).min(MOST_BUFFER_ROWS));
        let buffer_batches = buffer_rows.div_ceil(options.batch_size).min(batches).max(1);
        Ok(Loader { builder, options, schema, recipes, rows, batches, buffer_batches })
    }
}

impl Loader {
    /// The columns of each batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The rows of the whole dataset.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The batches of each epoch, on each rank.
    pub fn batches(&self) -> usize {
        self.batches
    }

    /// The rows that are shuffled together.
    pub fn buffer_rows(&self) -> usize {
        self.buffer_batches * self.options.batch_size
    }

    /// An epoch from one of its batches on. The buffers before that one's are not read.
    pub fn epoch(&self, epoch: u64, first_batch: usize) -> Result<Epoch> {
        let (LoaderOptions { batch_size, rank, prefetch, .. }, batches) =
            (self.options.clone(), self.batches);
        if first_batch > batches {
            return Err(Error::InvalidArgument(format!("an epoch has only {batches} batches")));
        }
        let key = self.options.seed.map(|seed| derived(derived(0, seed), epoch));
        let first_of_buffer = first_batch - first_batch % self.buffer_batches;
        let own =
            (rank * batches + first_of_buffer) * batch_size..(rank + 1) * batches * batch_size;
        let (reader, rows) = (
            self.builder.clone().with_stretches(self.stretches(key, own.clone())),
            self.buffer_rows(),
        );
        let orders = own.clone().step_by(rows).map(move |start| {
            Order::new(rows.min(own.end - start), key.map(|key| derived(key, start as u64)))
        });
        let reader = reader.build_in_passes_of(rows)?;
        let report = reader.report().clone();
        let buffers = Buffers::new(reader, self.recipes.clone(), batch_size, orders)?;
        let buffers = Prefetched::new(buffers, prefetch)?;
        Ok(Epoch {
            buffers,
            ready: VecDeque::new(),
            skipped: first_batch - first_of_buffer,
            report,
        })
    }

    /// Some rows of an epoch's ring.
    fn stretches(&self, key: Option<u64>, wanted: Range<usize>) -> Vec<Stretch> {
        let all = &self.builder.request.stretches;
        let ring = Order::new(all.len(), key).arrange(0..all.len());
        // Else the remainder would always be the end of a row group.
        let turn = key.map_or(0, |key| mixed(key) % self.rows.max(1) as u64) as usize;
        let (mut skipped, mut lacking, mut own) =
            ((wanted.start + turn) % self.rows.max(1), wanted.len(), Vec::new());
        for stretch in ring.iter().cycle().map(|&index| &all[index]) {
            if lacking == 0 {
                break;
            }
            let start = stretch.rows.start + skipped.min(stretch.rows.len());
            let rows = start..stretch.rows.end.min(start + lacking);
            (skipped, lacking) = (skipped.saturating_sub(stretch.rows.len()), lacking - rows.len());
            own.extend((!rows.is_empty()).then_some(Stretch { rows, ..*stretch }));
        }
        own
    }
}

fn derived(key: u64, number: u64) -> u64 {
    mixed(mixed(key).wrapping_add(number).wrapping_add(1))
}

/// Yields each batch's columns in the schema's order, and ends after its first error. A batch keeps the
/// memory of its whole buffer.
pub struct Epoch {
    buffers: Prefetched<Buffer>,
    ready: VecDeque<Vec<LoadedColumn>>,
    /// Of the first buffer's batches.
    skipped: usize,
    report: Report,
}

impl Epoch {
    /// What has happened so far, which includes some rows ahead.
    pub fn report(&self) -> &Report {
        &self.report
    }
}

impl Iterator for Epoch {
    type Item = Result<Vec<LoadedColumn>>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() {
            match self.buffers.next()? {
                Ok(buffer) => (self.ready, self.report) = (buffer.batches.into(), buffer.report),
                Err(error) => return Some(Err(error)),
            }
            self.ready.drain(..std::mem::take(&mut self.skipped));
        }
        self.ready.pop_front().map(Ok)
    }
}
