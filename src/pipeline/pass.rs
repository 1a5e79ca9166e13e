//! Moves one pass's pieces from the file through loads and waves.

use std::collections::VecDeque;
use std::sync::Arc;

use itertools::Itertools;

use super::Read;
use super::cut::Cutter;
use super::job::Job;
use super::load::{Loaded, Surprise, load};
use super::output::Outputs;
use super::plan::total;
use super::wave::{SharedDictionary, Wave};
use crate::device::WAVE_STREAMS;
use crate::{DeviceBatch, Report, Result};

/// Large enough to fill the GPU, small enough that little is left to do after the last upload.
const WAVE_BYTES: usize = 24 << 20;

/// What passes compete for.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub loads: usize,
    pub waves: usize,
    pub bytes: usize,
}

impl Usage {
    pub fn take(&mut self, used: Self) {
        self.loads = self.loads.saturating_sub(used.loads);
        self.waves = self.waves.saturating_sub(used.waves);
        self.bytes = self.bytes.saturating_sub(used.bytes);
    }
}

struct Load {
    job: Job<Result<Loaded>>,
    upload_bytes: usize,
    working_bytes: usize,
}

/// Loaded pieces that wait to become a wave.
#[derive(Default)]
struct Gathered {
    pieces: Vec<Loaded>,
    upload_bytes: usize,
    working_bytes: usize,
}

pub(super) struct Pass {
    read: Arc<Read>,
    cutter: Cutter,
    loads: VecDeque<Load>,
    gathered: Gathered,
    waves: VecDeque<Wave>,
    dictionary: Option<SharedDictionary>,
    outputs: Outputs,
    output_bytes: usize,
}

impl Pass {
    pub fn new(read: &Arc<Read>, row_groups: Vec<usize>) -> Self {
        Self {
            read: read.clone(),
            cutter: Cutter::new(read, &row_groups),
            loads: VecDeque::new(),
            gathered: Gathered::default(),
            waves: VecDeque::new(),
            dictionary: None,
            output_bytes: read.output_bytes(&row_groups),
            outputs: Outputs::new(read, row_groups),
        }
    }

    /// The result of the pass that the caller is waiting for does not count.
    pub fn usage(&self, is_front: bool) -> Usage {
        let loads = self.loads.iter().map(|load| load.working_bytes);
        let waves = self.waves.iter().map(|wave| wave.working_bytes);
        let rest = [self.gathered.working_bytes, if is_front { 0 } else { self.output_bytes }];
        Usage {
            loads: self.loads.len(),
            waves: self.waves.len(),
            bytes: total(loads.chain(waves).chain(rest)),
        }
    }

    pub fn is_cut(&self) -> bool {
        self.cutter.is_done()
    }

    fn is_idle(&self) -> bool {
        self.loads.is_empty() && self.gathered.pieces.is_empty() && self.waves.is_empty()
    }

    pub fn is_decoded(&self) -> bool {
        self.is_cut() && self.is_idle()
    }

    /// The front pass goes on even if later ones have taken all the room.
    pub fn start_loads(&mut self, mut room: Usage, is_front: bool) -> Result<()> {
        while ((room.loads > 0 && room.bytes > 0) || (is_front && self.is_idle()))
            && let Some(piece) = self.cutter.next_piece(&self.read)?
        {
            let (upload_bytes, working_bytes) = (piece.upload_bytes(), piece.working_bytes());
            room.take(Usage { loads: 1, waves: 0, bytes: working_bytes });
            let job = Job::spawn(&self.read, move |read| load(read, &piece));
            self.loads.push_back(Load { job, upload_bytes, working_bytes });
        }
        Ok(())
    }

    fn has_full_wave(&self) -> bool {
        let share = self.read.backend.limits().working_bytes / (2 * WAVE_STREAMS);
        self.gathered.upload_bytes >= WAVE_BYTES || self.gathered.working_bytes > share
    }

    pub fn launch_waves(
        &mut self,
        mut room: Usage,
        is_front: bool,
        report: &mut Report,
    ) -> Result<()> {
        loop {
            self.gather(report)?;
            let is_due =
                self.has_full_wave() || (self.loads.is_empty() && !self.gathered.pieces.is_empty());
            if !is_due || (room.waves == 0 && !(is_front && self.waves.is_empty())) {
                return Ok(());
            }
            let Gathered { pieces, working_bytes, .. } = std::mem::take(&mut self.gathered);
            let wave = Wave::launch(
                &self.read,
                pieces,
                working_bytes,
                &mut self.outputs,
                &mut self.dictionary,
            )?;
            self.waves.push_back(wave);
            room.take(Usage { loads: 0, waves: 1, bytes: 0 });
        }
    }

    fn gather(&mut self, report: &mut Report) -> Result<()> {
        while !self.has_full_wave()
            && let Some(load) = self.loads.pop_front_if(|load| load.job.is_done())
        {
            let mut piece = load.job.join()?;
            for (column, surprise) in piece.surprises.drain(..) {
                match surprise {
                    Surprise::DecodeOnCpu(reason) => {
                        self.outputs.fall_back(&self.read, column, reason, report)?
                    }
                    Surprise::DecompressedOnHost(reason) => {
                        self.read.decompress_on_host(column, reason, &mut report.columns[column])?
                    }
                }
            }
            self.gathered.pieces.push(piece);
            self.gathered.upload_bytes =
                self.gathered.upload_bytes.saturating_add(load.upload_bytes);
            self.gathered.working_bytes =
                self.gathered.working_bytes.saturating_add(load.working_bytes);
        }
        Ok(())
    }

    /// Gives measured waves their second submission, and retires finished ones, both in order.
    pub fn advance_waves(&mut self, report: &mut Report) -> Result<()> {
        while let Some(index) = self.waves.iter().position(|wave| !wave.is_measured)
            && self.waves[index].queue().is_idle()?
        {
            let earlier = self
                .waves
                .range(..index)
                .filter_map(|wave| wave.queue().finished().cloned())
                .collect_vec();
            let wave = &mut self.waves[index];
            let outcomes = wave.check(&self.read, &mut self.outputs, report)?;
            wave.write_bytes(&self.read, &outcomes, &mut self.outputs, &earlier)?;
        }
        while let Some(wave) = self.waves.front().filter(|wave| wave.is_measured)
            && wave.queue().is_idle()?
        {
            wave.check(&self.read, &mut self.outputs, report)?;
            report.kernel_launches += wave.queue().launches();
            self.waves.pop_front();
        }
        Ok(())
    }

    /// Waits until there may be something to advance.
    pub fn wait(&mut self) -> Result<()> {
        let wants_pieces = !self.has_full_wave();
        match (self.loads.front_mut().filter(|_| wants_pieces), self.waves.front()) {
            (Some(load), _) => load.job.wait(),
            (None, Some(wave)) => wave.queue().wait()?,
            (None, None) => {}
        }
        Ok(())
    }

    /// Waits for the columns that the CPU decodes.
    pub fn finish(&mut self) -> Result<Vec<DeviceBatch>> {
        self.dictionary = None;
        self.outputs.finish(&self.read)
    }
}
