//! The pipeline's steps for Arrow IPC, whose pieces are whole columns of record batches.
//!
//! Waves append each batch's arrays to those of the pass, with keys in place of dictionaries. When
//! the pass ends, its columns get their dictionaries and are decoded as arrays in memory.

mod file;
mod host;
mod load;
mod output;
mod plan;
mod wave;

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use itertools::Itertools;

pub(crate) use file::{IpcFile, read_stream_message};
pub(crate) use plan::{Read, Request};

use super::job::Job;
use super::{Load, PassSize, Passes, Pipeline, Planned, Waiting, Work, total};
use crate::device::{Event, Queue};
use crate::{Decoder, DeviceArray, DeviceBatch, Plan, Report, Result};
use load::{Item, Loaded, Piece};
use output::Outputs;
use wave::Wave;

impl Planned for Read {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn summary(&self) -> Plan {
        let all = 0..self.batches.len();
        let output_bytes = self.output_bytes(all.clone());
        let working_bytes = output_bytes.saturating_mul(2).min(self.context.working_bytes);
        Plan { rows: self.rows(all), output_bytes, working_bytes, columns: self.column_reports() }
    }

    fn start(self: Box<Self>, size: PassSize) -> Box<dyn Passes> {
        let read = Arc::<Self>::from(self);
        let (context, columns) = (read.context.clone(), read.column_reports());
        let passes = read.passes(size).into_iter().map(move |batches| Ok(waiting(&read, batches)));
        Box::new(Pipeline::new(context, columns, size, passes))
    }
}

fn waiting(read: &Arc<Read>, batches: Range<usize>) -> Waiting<Batches> {
    let (read, output_bytes) = (read.clone(), read.output_bytes(batches.clone()));
    Waiting {
        output_bytes,
        allocates_at_once: false,
        begin: Box::new(move || Ok(Batches::new(read, batches))),
    }
}

struct Batches {
    read: Arc<Read>,
    batches: Range<usize>,
    uncut: std::vec::IntoIter<Item>,
    piece_bytes: usize,
    outputs: Outputs,
}

impl Batches {
    fn new(read: Arc<Read>, batches: Range<usize>) -> Self {
        let on_gpu = (0..read.columns.len())
            .filter(|&column| read.columns[column].is_on_gpu())
            .collect_vec();
        let starts = batches.clone().scan(0, |end, batch| {
            Some((batch, std::mem::replace(end, *end + read.batches[batch].rows)))
        });
        let items = starts.cartesian_product(on_gpu).map(|((batch, first_row), column)| Item {
            batch,
            column,
            first_row,
        });
        Self {
            uncut: items.collect_vec().into_iter(),
            piece_bytes: read.context.piece_bytes(read.output_bytes(batches.clone())),
            outputs: Outputs::new(&read, batches.clone()),
            batches,
            read,
        }
    }
}

impl Work for Batches {
    type Loaded = Loaded;
    type Wave = Wave;

    fn is_cut(&self) -> bool {
        self.uncut.len() == 0
    }

    fn next_load(&mut self, share: usize) -> Result<Option<Load<Loaded>>> {
        // Codecs may take twice as much again, and a wave should have several pieces.
        let most_working = share / 10;
        let (mut items, mut upload_bytes, mut working_bytes) = (Vec::new(), 0usize, 0usize);
        while let Some(&item) = self.uncut.as_slice().first() {
            let upload = upload_bytes.saturating_add(item.upload_bytes(&self.read));
            let working = working_bytes.saturating_add(item.working_bytes(&self.read));
            if (upload > self.piece_bytes || working > most_working) && !items.is_empty() {
                break;
            }
            items.extend(self.uncut.next());
            (upload_bytes, working_bytes) = (upload, working);
        }
        if items.is_empty() {
            return Ok(None);
        }
        let (read, piece) = (self.read.clone(), Piece::new(&self.read, items)?);
        let job = Job::spawn(&self.read.context, move || piece.load(&read));
        Ok(Some(Load { job, upload_bytes, working_bytes }))
    }

    fn has_arrived(piece: &Loaded) -> bool {
        piece.uploads.iter().all(|upload| upload.has_arrived())
    }

    fn working_bytes(piece: &Loaded, estimate: usize) -> usize {
        let outlines = piece.buffers.iter().filter_map(|(_, outline)| outline.as_ref());
        total(outlines.map(|outline| outline.scratch_bytes).chain([estimate]))
    }

    fn launch(
        &mut self,
        queue: &mut Queue,
        mut pieces: Vec<Loaded>,
        report: &mut Report,
    ) -> Result<Wave> {
        for (column, reason) in pieces.iter_mut().flat_map(|piece| piece.on_host.drain(..)) {
            self.read.context.fallback.decompress(&mut report.columns[column], reason)?;
        }
        Wave::launch(&self.read, queue, pieces, &mut self.outputs)
    }

    fn write(
        &mut self,
        queue: &mut Queue,
        wave: &mut Wave,
        _earlier: &[Event],
        _report: &mut Report,
    ) -> Result<()> {
        wave.check(&self.read, queue)?;
        wave.append(&self.read, queue, &mut self.outputs)
    }

    fn retire(&mut self, queue: &Queue, wave: Wave, _report: &mut Report) -> Result<()> {
        wave.count_nulls(&self.read, queue, &mut self.outputs)
    }

    fn finish(&mut self, report: &mut Report) -> Result<Vec<DeviceBatch>> {
        let (read, context) = (&self.read, &self.read.context);
        let on_cpu = (0..read.columns.len())
            .filter(|&column| !read.columns[column].is_on_gpu())
            .collect_vec();
        let mut from_cpu = host::read_columns(read, &on_cpu, self.batches.clone())?.into_iter();
        let dictionaries =
            host::dictionaries(read, read.batches[self.batches.start].dictionaries, report)?;
        let out_of_range_codes = report.out_of_range_codes;
        let columns = (0..read.columns.len()).map(|column| {
            let (keys_only, gpu) = match self.outputs.finish(read, column) {
                Some(array) => (vec![array], context.backend.gpu()),
                None => (from_cpu.next().expect("the CPU read all other columns"), None),
            };
            let decode = |keys_only: DeviceArray| {
                let stored =
                    host::with_dictionaries(&read.columns[column].field, keys_only, &dictionaries);
                let decoder = Decoder::new(
                    &context.backend,
                    gpu,
                    read.options,
                    &context.fallback,
                    report,
                    column,
                );
                decoder
                    .decode_column(&stored.into())?
                    .placed(context.result_gpu(&read.columns[column].field))
            };
            keys_only.into_iter().map(decode).collect()
        });
        let columns = columns.collect::<Result<Vec<_>>>();
        let columns = columns.inspect_err(|_| report.out_of_range_codes = out_of_range_codes)?;
        Ok(DeviceBatch::from_chunked(&read.schema, read.rows(self.batches.clone()), &columns))
    }

    fn again(&self) -> Waiting<Self> {
        waiting(&self.read, self.batches.clone())
    }
}
