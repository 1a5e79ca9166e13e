//! The pipeline's steps for Parquet, whose pieces are whole pages.

mod assemble;
mod boundaries;
mod byte_data;
mod checked;
mod claims;
mod columns;
mod coverage;
mod cut;
mod expansion;
mod fallback;
mod files;
mod filling;
mod filter;
mod indexes;
mod leaf;
mod load;
mod nested;
mod order;
mod output;
mod page_table;
mod passes;
mod plan;
mod prune;
mod request;
mod rows;
mod walk;
mod wave;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow_schema::SchemaRef;
use itertools::Itertools;

pub(crate) use files::{File, RowGroup, Sequence};
pub(crate) use filling::Filling;
pub(crate) use plan::{Column, Read, Wanted};
pub(crate) use request::Request;
pub(crate) use rows::{Part, Window};

use super::job::Job;
use super::{Load, PassSize, Passes, Pipeline, Planned, Waiting, Work, total};
use crate::describe::footer;
use crate::device::{Event, Queue};
use crate::{ColumnReport, DeviceBatch, Plan, Report, Result};
use columns::Outputs;
use cut::Cutter;
use load::{Loaded, Surprise, load};
use plan::working_bytes;
use wave::{Earlier, Wave};

const TOO_FEW_ROWS: &str = "the pages hold fewer rows than the row group";

impl Read {
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn working_bytes(&self) -> usize {
        let on_gpu = self.columns.iter().filter(|column| column.is_on_gpu());
        let chunks = on_gpu.flat_map(|column| self.chunks(&column.stored, &self.parts));
        total(chunks.map(|chunk| {
            working_bytes(
                usize::try_from(chunk.compressed_size()).unwrap_or(0),
                footer::decompressed_size(chunk),
            )
        }))
    }
}

fn column_reports(reads: &[Read]) -> Vec<ColumnReport> {
    let mut all = Report::default();
    for read in reads {
        all.add(&Report { columns: read.column_reports(), ..Report::default() });
    }
    all.columns
}

/// At least one. They share their context, their sequence and the schema of their result.
impl Planned for Vec<Read> {
    fn schema(&self) -> SchemaRef {
        self[0].schema()
    }

    fn summary(&self) -> Plan {
        Plan {
            rows: total(self.iter().map(|read| rows::wanted_rows(&read.parts))),
            output_bytes: total(self.iter().map(|read| read.output_bytes(&read.parts))),
            working_bytes: total(self.iter().map(Read::working_bytes))
                .min(self[0].context.working_bytes),
            columns: column_reports(self),
        }
    }

    fn start(self: Box<Self>, size: PassSize) -> Box<dyn Passes> {
        let (context, columns) = (self[0].context.clone(), column_reports(&self));
        let parts = self.into_iter().map(|mut read| {
            let parts = read.take_parts();
            std::iter::repeat(Arc::new(read)).zip(parts)
        });
        let parts = parts.kmerge_by(|one, other| one.1.row_group < other.1.row_group);
        let mut grouped = Vec::new();
        for (_, run) in &parts.chunk_by(|(read, _)| Arc::as_ptr(read)) {
            let (reads, parts): (Vec<_>, _) = run.unzip();
            let passes = reads[0].passes(parts, size);
            grouped.extend(reads.into_iter().zip(passes));
        }
        context.passes.store(grouped.len(), Ordering::Relaxed);
        let passes = grouped.into_iter().map(move |(read, parts)| {
            let passes = passes::split(&read, parts, size.bytes)?.into_iter();
            Ok(passes.map(|parts| waiting(&read, parts, RowGroups::filtered)).collect_vec())
        });
        Box::new(Pipeline::new(context, columns, size, passes.flatten_ok()))
    }
}

fn waiting(
    read: &Arc<Read>,
    parts: Vec<Part>,
    begin: fn(Arc<Read>, Vec<Part>) -> Result<RowGroups>,
) -> Waiting<RowGroups> {
    let (read, output_bytes) = (read.clone(), read.output_bytes(&parts));
    let allocates_at_once = read.gpu_columns < read.columns.len();
    Waiting { output_bytes, allocates_at_once, begin: Box::new(move || begin(read, parts)) }
}

struct RowGroups {
    read: Arc<Read>,
    cutter: Cutter,
    earlier: Earlier,
    outputs: Outputs,
}

impl RowGroups {
    fn filtered(read: Arc<Read>, mut parts: Vec<Part>) -> Result<Self> {
        if read.has_reached_limit() {
            parts.clear();
        }
        if let Some(predicates) = &read.row_filter {
            for predicate in predicates.lock().iter_mut() {
                parts = fallback::filter(&read, predicate.as_mut(), &parts)?;
            }
            if read.condition.is_none() {
                parts = read.window.lock().apply(&parts);
            }
        }
        Self::new(read, parts)
    }

    fn new(read: Arc<Read>, parts: Vec<Part>) -> Result<Self> {
        fallback::check_rows(&read, &parts)?;
        let mut coverages = coverage::cover(&read, &parts)?;
        let segments = coverages.iter_mut().flat_map(|coverage| coverage.segments.drain(..));
        Ok(Self {
            cutter: Cutter::new(&read, segments.collect(), parts.len()),
            earlier: Earlier::default(),
            outputs: Outputs::new(&read, parts, coverages),
            read,
        })
    }

    fn batches(&mut self, report: &mut Report) -> Result<Vec<DeviceBatch>> {
        let (read, mut finished) = (&self.read, Vec::new());
        for batch in self.outputs.finish(read, report)? {
            let kept = match &read.condition {
                Some(condition) => {
                    let filter = || filter::filter(read, condition, &batch);
                    read.context.backend.scheduling("filter", filter)?
                }
                None => Some(batch),
            };
            finished.extend(kept.map(|batch| assemble::retype(read, batch)).transpose()?);
        }
        Ok(finished)
    }
}

impl Work for RowGroups {
    type Loaded = Loaded;
    type Wave = Wave;

    fn is_cut(&self) -> bool {
        self.cutter.is_done()
    }

    fn next_load(&mut self, share: usize) -> Result<Option<Load<Loaded>>> {
        let Some(piece) = self.cutter.next_piece(&self.read, share)? else { return Ok(None) };
        let (read, ranges) = (self.read.clone(), piece.ranges(&self.read)?);
        Ok(Some(Load {
            upload_bytes: piece.upload_bytes(),
            working_bytes: piece.working_bytes(),
            job: Job::spawn(&self.read.context, move || load(&read, &piece, ranges)),
        }))
    }

    fn has_arrived(piece: &Loaded) -> bool {
        piece.uploads.iter().flatten().all(|upload| upload.has_arrived())
    }

    fn working_bytes(piece: &Loaded, _estimate: usize) -> usize {
        piece.working_bytes
    }

    fn launch(
        &mut self,
        queue: &mut Queue,
        mut pieces: Vec<Loaded>,
        report: &mut Report,
    ) -> Result<Wave> {
        for (leaf, surprise) in pieces.iter_mut().flat_map(|piece| piece.surprises.drain(..)) {
            match surprise {
                Surprise::DecodeOnCpu(reason) => {
                    self.outputs.fall_back(&self.read, leaf, reason, report)?
                }
                Surprise::DecompressedOnHost(reason) => {
                    let column = &mut report.columns[self.read.leaves[leaf].column];
                    self.read.context.fallback.decompress(column, reason)?
                }
            }
        }
        Wave::launch(&self.read, queue, pieces, &mut self.outputs, &mut self.earlier)
    }

    fn unforeseen_bytes(&self, queue: &Queue, wave: &Wave) -> Result<usize> {
        wave.unforeseen_bytes(queue, &self.outputs)
    }

    fn write(
        &mut self,
        queue: &mut Queue,
        wave: &mut Wave,
        earlier: &[Event],
        report: &mut Report,
    ) -> Result<()> {
        let outcomes = wave.check(&self.read, queue, &mut self.outputs, report)?;
        wave.write_bytes(&self.read, queue, &outcomes, &mut self.outputs, earlier)
    }

    fn retire(&mut self, queue: &Queue, wave: Wave, report: &mut Report) -> Result<()> {
        wave.retire(&self.read, queue, &mut self.outputs, report)
    }

    fn finish(&mut self, report: &mut Report) -> Result<Vec<DeviceBatch>> {
        self.earlier = Earlier::default();
        let window = *self.read.window.lock();
        self.batches(report).inspect_err(|_| *self.read.window.lock() = window)
    }

    fn again(&self) -> Waiting<Self> {
        waiting(&self.read, self.outputs.parts.to_vec(), Self::new)
    }
}
