//! Moves one pass's pieces from the file through loads and waves.

use std::collections::VecDeque;
use std::sync::Arc;

use itertools::Itertools;

use super::budget::{Budget, Usage};
use super::job::Job;
use super::{Context, Waiting, total};
use crate::device::{Event, Queue};
use crate::{DeviceBatch, Report, Result};

/// What a format does at each step of a pass. The steps of waves come in the order of their pieces.
pub(crate) trait Work: Send + Sized {
    type Loaded: Send + 'static;
    type Wave: Send;

    fn is_cut(&self) -> bool;
    /// Cuts the next piece, and starts loading it. A wave is full at `share` bytes of working memory.
    fn next_load(&mut self, share: usize) -> Result<Option<Load<Self::Loaded>>>;
    /// Whether a loaded piece's bytes are on the device.
    fn has_arrived(piece: &Self::Loaded) -> bool;
    /// What a loaded piece takes in a wave, given the estimate from before it was loaded.
    fn working_bytes(piece: &Self::Loaded, estimate: usize) -> usize;
    /// Makes a wave's first submission.
    fn launch(
        &mut self,
        queue: &mut Queue,
        pieces: Vec<Self::Loaded>,
        report: &mut Report,
    ) -> Result<Self::Wave>;
    /// What a measured wave is going to add to the output, beyond the estimate of that.
    fn unforeseen_bytes(&self, _queue: &Queue, _wave: &Self::Wave) -> Result<usize> {
        Ok(0)
    }
    /// Makes the second submission, if one is needed, with what the first has measured. `earlier`
    /// are the ends of the waves before it that are still in flight.
    fn write(
        &mut self,
        queue: &mut Queue,
        wave: &mut Self::Wave,
        earlier: &[Event],
        report: &mut Report,
    ) -> Result<()>;
    /// Checks a wave that has finished.
    fn retire(&mut self, queue: &Queue, wave: Self::Wave, report: &mut Report) -> Result<()>;
    /// If it fails, it leaves no trace that would change the result of [`Self::again`].
    fn finish(&mut self, report: &mut Report) -> Result<Vec<DeviceBatch>>;
    /// The same pass from its start.
    fn again(&self) -> Waiting<Self>;
}

/// Large enough to fill the GPU, small enough that little is left to do after the last upload.
pub(crate) const WAVE_BYTES: usize = 12 << 20;

pub(crate) struct Load<L> {
    pub job: Job<Result<L>>,
    pub upload_bytes: usize,
    /// What the piece takes once it is in a wave, as far as that is known before it is loaded.
    pub working_bytes: usize,
}

/// A loaded piece that waits for a wave.
struct Ready<L> {
    piece: L,
    upload_bytes: usize,
    working_bytes: usize,
}

/// The first of the ready pieces.
#[derive(Default)]
struct Gathered {
    pieces: usize,
    upload_bytes: usize,
    working_bytes: usize,
    /// Whether it is worth a launch without more pieces.
    is_enough: bool,
}

struct InFlight<Wave> {
    queue: Queue,
    wave: Wave,
    is_measured: bool,
    working_bytes: usize,
}

pub(super) struct Pass<W: Work> {
    context: Arc<Context>,
    budget: Budget,
    loads: VecDeque<Load<W::Loaded>>,
    ready: VecDeque<Ready<W::Loaded>>,
    waves: VecDeque<InFlight<W::Wave>>,
    /// Declared after the waves, so that its outputs are dropped after they have finished.
    pub work: W,
    pub output_bytes: usize,
    /// Until then it only loads, which takes far less memory.
    has_output: bool,
}

impl<W: Work> Pass<W> {
    pub fn begin(context: &Arc<Context>, budget: Budget, waiting: Waiting<W>) -> Result<Self> {
        Ok(Self {
            context: context.clone(),
            budget,
            loads: VecDeque::new(),
            ready: VecDeque::new(),
            waves: VecDeque::new(),
            work: context.backend.scheduling("begin", waiting.begin)?,
            output_bytes: waiting.output_bytes,
            has_output: waiting.allocates_at_once,
        })
    }

    /// A batch that is too large for a stream's budget must leave some room to decode it.
    pub fn usage(&self, is_front: bool) -> Usage {
        let output = match (is_front, self.budget.is_for_stream) {
            (false, _) if self.has_output => self.output_bytes,
            (true, true) => self.output_bytes.min(self.budget.bytes / 2),
            _ => 0,
        };
        Usage {
            loads: self.loads.len(),
            loading_bytes: self.loading_bytes(),
            waves: self.waves.len(),
            bytes: total(self.waves.iter().map(|wave| wave.working_bytes).chain([output])),
        }
    }

    fn loading_bytes(&self) -> usize {
        let ready = self.ready.iter().map(|ready| ready.upload_bytes);
        total(self.loads.iter().map(|load| load.upload_bytes).chain(ready))
    }

    fn has_pieces(&self) -> bool {
        !self.loads.is_empty() || !self.ready.is_empty()
    }

    pub fn is_launched(&self) -> bool {
        self.work.is_cut() && !self.has_pieces()
    }

    pub fn is_decoded(&self) -> bool {
        self.is_launched() && self.waves.is_empty()
    }

    /// Takes the pieces that have been loaded, and starts more.
    pub fn advance_loads(&mut self, mut room: Usage, is_front: bool) -> Result<()> {
        while let Some(Load { job, upload_bytes, working_bytes }) =
            self.loads.pop_front_if(|load| load.job.is_done())
        {
            let piece = job.join()?;
            let working_bytes = W::working_bytes(&piece, working_bytes);
            self.ready.push_back(Ready { piece, upload_bytes, working_bytes });
            room.loads += 1;
        }
        let (backend, share) = (&self.context.backend, self.budget.wave_share());
        while !self.work.is_cut()
            && (room.allows_load() || (is_front && !self.has_pieces() && self.waves.is_empty()))
            && let Some(load) = backend.scheduling("cut", || self.work.next_load(share))?
        {
            room.take(Usage { loads: 1, loading_bytes: load.upload_bytes, ..Usage::default() });
            self.loads.push_back(load);
        }
        Ok(())
    }

    /// A wave grows past its usual size by pieces that have arrived, since that delays nothing. A few
    /// long chains set the GPU's time for a wave, and its launches much of the host's.
    fn gather(&self) -> Gathered {
        // Later passes overlap with this one, so there is no need for its own waves to.
        let is_all = self.budget.is_for_stream
            && self.work.is_cut()
            && self.loading_bytes() < 4 * WAVE_BYTES;
        let usual_bytes = if is_all { usize::MAX } else { WAVE_BYTES };
        let mut wave = Gathered::default();
        for Ready { piece, upload_bytes, working_bytes } in &self.ready {
            if wave.is_enough && !W::has_arrived(piece) {
                break;
            }
            wave.pieces += 1;
            wave.upload_bytes = wave.upload_bytes.saturating_add(*upload_bytes);
            wave.working_bytes = wave.working_bytes.saturating_add(*working_bytes);
            // Another piece like these would take them further from a wave's share.
            let with_next =
                wave.working_bytes.saturating_add(wave.working_bytes / (2 * wave.pieces));
            let is_full = with_next > self.budget.wave_share();
            wave.is_enough = is_full || wave.upload_bytes >= usual_bytes;
            if is_full {
                break;
            }
        }
        wave
    }

    /// Returns whether a wave was due, and had room. The front pass always has room for one.
    pub fn launch_wave(
        &mut self,
        room: Usage,
        is_front: bool,
        report: &mut Report,
    ) -> Result<bool> {
        let is_first = is_front && self.waves.is_empty();
        if room.waves == 0 && !is_first {
            return Ok(false);
        }
        let Gathered { pieces, working_bytes, is_enough, .. } = self.gather();
        let output_bytes = if is_front || self.has_output { 0 } else { self.output_bytes };
        let is_due = is_enough || (self.loads.is_empty() && pieces > 0);
        if !is_due || (working_bytes.saturating_add(output_bytes) > room.bytes && !is_first) {
            return Ok(false);
        }
        self.has_output = true;
        let pieces = self.ready.drain(..pieces).map(|ready| ready.piece).collect();
        let mut queue = Queue::new(self.context.gpu());
        let launch = || self.work.launch(&mut queue, pieces, report);
        let wave = self.context.backend.scheduling("launch", launch)?;
        self.waves.push_back(InFlight { queue, wave, is_measured: false, working_bytes });
        Ok(true)
    }

    /// Gives measured waves their second submission, and retires finished ones, both in order.
    pub fn advance_waves(
        &mut self,
        mut room: Usage,
        is_front: bool,
        report: &mut Report,
    ) -> Result<()> {
        while let Some(index) = self.waves.iter().position(|wave| !wave.is_measured)
            && self.waves[index].queue.is_idle()?
        {
            if !is_front {
                let InFlight { queue, wave, .. } = &self.waves[index];
                let more = self.work.unforeseen_bytes(queue, wave)?;
                let Some(left) = room.bytes.checked_sub(more) else { break };
                (room.bytes, self.output_bytes) = (left, self.output_bytes + more);
            }
            let earlier = self
                .waves
                .range(..index)
                .filter_map(|wave| wave.queue.finished().cloned())
                .collect_vec();
            let wave = &mut self.waves[index];
            wave.is_measured = true;
            let write = || self.work.write(&mut wave.queue, &mut wave.wave, &earlier, report);
            self.context.backend.scheduling("write", write)?;
        }
        while let Some(wave) = self.waves.front().filter(|wave| wave.is_measured)
            && wave.queue.is_idle()?
        {
            let InFlight { queue, wave, .. } = self.waves.pop_front().expect("it was just seen");
            report.kernel_launches += queue.launches();
            self.context
                .backend
                .scheduling("retire", || self.work.retire(&{ queue }, wave, report))?;
        }
        Ok(())
    }

    /// Waits until there may be something to advance.
    pub fn wait(&mut self) -> Result<()> {
        let wants_pieces = !self.gather().is_enough;
        match (self.loads.front_mut().filter(|_| wants_pieces), self.waves.front()) {
            (Some(load), _) => load.job.wait(),
            (None, Some(wave)) => wave.queue.wait()?,
            (None, None) => {}
        }
        Ok(())
    }
}
