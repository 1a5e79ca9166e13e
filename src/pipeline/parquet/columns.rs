//! A pass's columns while they are being decoded.

use std::ops::Range;
use std::sync::Arc;

use itertools::{Itertools, izip};

use super::byte_data::ByteData;
use super::claims::Claims;
use super::coverage::{Coverage, Covered};
use super::output::{Bitmaps, Output};
use super::plan::schema_of;
use super::rows::{Part, wanted_rows};
use super::{Read, assemble, fallback};
use crate::compute::Unfinished;
use crate::device::Queue;
use crate::pipeline::job::Job;
use crate::{DeviceArray, DeviceBatch, Reason, Report, Result};

/// Enough that no thread is left with much more than the others.
const JOBS_PER_THREAD: usize = 8;

enum Column {
    Gpu { is_staggered: bool },
    Cpu,
    Filled,
}

/// Consecutive columns that arrow-rs decodes together.
struct OnCpu {
    first: usize,
    job: Job<Result<Vec<Vec<DeviceArray>>>>,
}

pub(super) struct Outputs {
    pub parts: Arc<[Part]>,
    columns: Vec<Column>,
    on_cpu: Vec<OnCpu>,
    claims: Claims,
    /// Each is allocated with its first page, so that reading starts at once however wide the file is.
    leaves: Vec<Option<Box<Output>>>,
    covered: Vec<Covered>,
    /// The leaves that the queue being built has borrowed.
    borrowed: Vec<bool>,
    bitmaps: Bitmaps,
}

impl Outputs {
    pub fn new(read: &Arc<Read>, parts: Vec<Part>, coverages: Vec<Coverage>) -> Self {
        let leaves = read.leaves.iter().map(|_| None).collect();
        let columns = coverages.iter().zip(&read.columns).map(|(coverage, column)| {
            match column.is_on_gpu() || parts.is_empty() {
                true => Column::Gpu { is_staggered: coverage.is_staggered },
                false if column.filling.is_some() => Column::Filled,
                false => Column::Cpu,
            }
        });
        let (columns, on_cpu) = (columns.collect_vec(), Vec::new());
        let for_cpu =
            columns.iter().positions(|column| matches!(column, Column::Cpu)).collect_vec();
        let mut outputs = Self {
            parts: parts.into(),
            columns,
            on_cpu,
            claims: Claims::default(),
            leaves,
            covered: coverages.into_iter().flat_map(|coverage| coverage.leaves).collect(),
            borrowed: vec![false; read.leaves.len()],
            bitmaps: Bitmaps::new(read),
        };

        // To open a reader, arrow-rs walks all the file's columns.
        let jobs = JOBS_PER_THREAD * read.context.backend.threads().current_num_threads();
        let together = (for_cpu.len() / jobs).max(1);
        for group in
            for_cpu.chunk_by(|one, next| one + 1 == *next).flat_map(|run| run.chunks(together))
        {
            outputs.decode_on_cpu(read, group[0]..group[0] + group.len());
        }
        outputs
    }

    fn decode_on_cpu(&mut self, read: &Arc<Read>, columns: Range<usize>) {
        let (shared, parts, first) = (read.clone(), self.parts.clone(), columns.start);
        let shares = fallback::ask_for_shares(read, &read.columns[columns.clone()], &parts);
        let claims = self.claims.clone();
        let decode =
            move || fallback::decode(&shared, &shared.columns[columns], &parts, shares, &claims);
        self.on_cpu.push(OnCpu { first, job: Job::spawn(&read.context, decode) });
    }

    /// Gives a leaf's column to the CPU after all, because of something in its pages.
    pub fn fall_back(
        &mut self,
        read: &Arc<Read>,
        leaf: usize,
        reason: Reason,
        report: &mut Report,
    ) -> Result<()> {
        if self.is_on_gpu(read, leaf) {
            let column = read.leaves[leaf].column;
            read.context.fallback.read(&mut report.columns[column], reason)?;
            self.leaves[read.columns[column].leaves.clone()].fill_with(|| None);
            self.columns[column] = Column::Cpu;
            self.decode_on_cpu(read, column..column + 1);
        }
        Ok(())
    }

    pub fn is_on_gpu(&self, read: &Read, leaf: usize) -> bool {
        matches!(self.columns[read.leaves[leaf].column], Column::Gpu { .. })
    }

    /// A leaf's buffers, which `queue` borrows. It may use them after [`Self::make_usable`].
    pub fn for_writing(
        &mut self,
        read: &Read,
        leaf: usize,
        queue: &mut Queue,
    ) -> Result<&mut Output> {
        let Column::Gpu { is_staggered } = self.columns[read.leaves[leaf].column] else {
            unreachable!("the CPU's columns have no pages")
        };
        let output = match &mut self.leaves[leaf] {
            Some(output) => output,
            absent => {
                let Covered { rows, entries, .. } = self.covered[leaf];
                let alone = is_staggered.then(|| read.leaves[leaf].alone());
                let own = alone.as_ref().unwrap_or(&read.leaves[leaf]);
                let place = || read.column_place(&read.columns[own.column]);
                let output = Output::new(read, own, &self.parts, rows, entries, &mut self.bitmaps);
                absent.insert(output.map_err(|error| error.at(place()))?.into())
            }
        };
        if !std::mem::replace(&mut self.borrowed[leaf], true) {
            output.buffers().for_each(|buffer| queue.borrow(buffer));
        }
        Ok(output)
    }

    /// Makes `queue` wait for the allocations so far, which are ordered on another stream.
    pub fn make_usable(&mut self, queue: &mut Queue) -> Result<()> {
        self.borrowed.fill(false);
        queue.after_allocations()
    }

    pub fn byte_data(&self, leaf: usize) -> Option<&ByteData> {
        self.leaves[leaf].as_ref()?.data.as_ref()
    }

    pub fn written(&mut self, leaf: usize) -> Option<&mut Output> {
        self.leaves[leaf].as_deref_mut()
    }

    /// The wanted rows of all the read's columns. All waves must have finished.
    pub fn finish(&mut self, read: &Arc<Read>, report: &mut Report) -> Result<Vec<DeviceBatch>> {
        if self.parts.is_empty() {
            return Ok(Vec::new());
        }
        let needs_kernels = !self.parts.iter().all(Part::is_whole)
            || read.leaves.iter().any(|leaf| leaf.keeps_codes() || !leaf.nesting.is_flat());
        let mut leaves = self.leaves.as_mut_slice();
        let on_gpu =
            izip!(0.., &self.columns, &read.columns).filter_map(|(index, state, column)| {
                let outputs =
                    leaves.split_off_mut(..column.leaves.len()).expect("leaves are in order");
                let Column::Gpu { is_staggered } = *state else { return None };
                let assemble =
                    if is_staggered { assemble::staggered_column } else { assemble::column };
                Some((index, column, outputs, assemble))
            });
        let assembled = read.context.map(
            on_gpu.collect(),
            needs_kernels,
            |(index, column, outputs, assemble)| {
                Ok((
                    index,
                    read.context.on_gpu(column.field.name(), |decoder| {
                        assemble(
                            read,
                            decoder,
                            column,
                            outputs,
                            &self.covered[column.leaves.clone()],
                        )
                    }),
                ))
            },
        )?;

        let mut columns = vec![Vec::new(); read.columns.len()];
        for (index, arrays) in assembled {
            match arrays {
                Ok(arrays) => columns[index] = arrays,
                Err(Unfinished::Failed(error)) => return Err(error),
                Err(Unfinished::Unserved(reason)) => {
                    read.context.fallback.read(&mut report.columns[index], reason)?;
                    self.decode_on_cpu(read, index..index + 1);
                }
            }
        }
        for (arrays, column) in columns.iter_mut().zip(&read.columns) {
            if let Some(filling) = &column.filling {
                arrays.push(filling.fill(read, column, &self.parts)?);
            }
        }
        for OnCpu { first, job } in self.on_cpu.drain(..) {
            columns[first..]
                .iter_mut()
                .zip(job.join()?)
                .for_each(|(column, arrays)| *column = arrays);
        }
        let schema = if read.columns.len() > read.schema.fields().len() {
            schema_of(&read.columns)
        } else {
            read.schema.clone()
        };
        Ok(DeviceBatch::from_chunked(&schema, wanted_rows(&self.parts), &columns))
    }
}
