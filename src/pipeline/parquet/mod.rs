//! The pipeline's steps for Parquet, whose pieces are whole pages.

mod cut;
mod fallback;
mod load;
mod output;
mod page_table;
mod plan;
mod wave;

use std::sync::Arc;

use arrow_schema::SchemaRef;

pub(crate) use plan::{Read, Request};

use super::job::Job;
use super::ranges::Ranges;
use super::{Load, PassSize, Passes, Pipeline, Planned, Waiting, Work, total};
use crate::describe::footer;
use crate::device::{Event, Queue};
use crate::{DeviceBatch, Plan, Report, Result};
use cut::Cutter;
use load::{Loaded, Surprise, load};
use output::Outputs;
use plan::working_bytes;
use wave::{SharedDictionary, Wave};

impl Planned for Read {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn summary(&self) -> Plan {
        let on_gpu = self.columns.iter().filter(|column| column.layout.is_some());
        let chunks = on_gpu.flat_map(|column| self.chunks(&column.leaves, &self.row_groups));
        let working = chunks.map(|chunk| {
            working_bytes(
                usize::try_from(chunk.compressed_size()).unwrap_or(0),
                footer::decompressed_size(chunk),
            )
        });
        Plan {
            rows: self.rows(&self.row_groups),
            output_bytes: self.output_bytes(&self.row_groups),
            working_bytes: total(working).min(self.context.working_bytes),
            columns: self.column_reports(),
        }
    }

    fn start(self: Box<Self>, size: PassSize) -> Box<dyn Passes> {
        let read = Arc::<Self>::from(self);
        let waiting = read.passes(size).into_iter().map(|row_groups| {
            let read = read.clone();
            Waiting {
                output_bytes: read.output_bytes(&row_groups),
                begin: Box::new(move || RowGroups::new(read, row_groups)),
            }
        });
        Box::new(Pipeline::new(read.context.clone(), read.column_reports(), waiting.collect()))
    }
}

struct RowGroups {
    read: Arc<Read>,
    cutter: Cutter,
    dictionary: Option<SharedDictionary>,
    outputs: Outputs,
}

impl RowGroups {
    fn new(read: Arc<Read>, row_groups: Vec<usize>) -> Self {
        Self {
            cutter: Cutter::new(&read, &row_groups),
            dictionary: None,
            outputs: Outputs::new(&read, row_groups),
            read,
        }
    }
}

impl Work for RowGroups {
    type Loaded = Loaded;
    type Wave = Wave;

    fn is_cut(&self) -> bool {
        self.cutter.is_done()
    }

    fn next_load(&mut self) -> Result<Option<Load<Loaded>>> {
        let Some(piece) = self.cutter.next_piece(&self.read)? else { return Ok(None) };
        let (read, ranges) =
            (self.read.clone(), Ranges::new(&self.read.context, piece.stored_ranges())?);
        Ok(Some(Load {
            upload_bytes: piece.upload_bytes(),
            working_bytes: piece.working_bytes(),
            job: Job::spawn(&self.read.context, move || load(&read, &piece, ranges)),
        }))
    }

    fn has_arrived(piece: &Loaded) -> bool {
        piece.uploads.iter().flatten().all(|upload| upload.has_arrived())
    }

    fn codec_bytes(piece: &Loaded) -> usize {
        piece.pages.iter().filter_map(|page| Some(page.codec.as_ref()?.1.scratch_bytes)).sum()
    }

    fn launch(
        &mut self,
        queue: &mut Queue,
        mut pieces: Vec<Loaded>,
        report: &mut Report,
    ) -> Result<Wave> {
        for (column, surprise) in pieces.iter_mut().flat_map(|piece| piece.surprises.drain(..)) {
            match surprise {
                Surprise::DecodeOnCpu(reason) => {
                    self.outputs.fall_back(&self.read, column, reason, report)?
                }
                Surprise::DecompressedOnHost(reason) => {
                    self.read.context.fallback.decompress(&mut report.columns[column], reason)?
                }
            }
        }
        Wave::launch(&self.read, queue, pieces, &mut self.outputs, &mut self.dictionary)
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

    fn retire(&mut self, queue: &Queue, wave: &Wave, report: &mut Report) -> Result<()> {
        wave.check(&self.read, queue, &mut self.outputs, report).map(drop)
    }

    fn finish(&mut self, _report: &mut Report) -> Result<Vec<DeviceBatch>> {
        self.dictionary = None;
        self.outputs.finish(&self.read)
    }
}
