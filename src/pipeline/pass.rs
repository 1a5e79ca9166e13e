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
    /// The scratch memory that a piece turns out to take once it is loaded.
    fn scratch_bytes(piece: &Self::Loaded) -> usize;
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
    fn retire(&mut self, queue: &Queue, wave: &Self::Wave, report: &mut Report) -> Result<()>;
    /// If it fails, it leaves no trace that would change the result of [`Self::again`].
    fn finish(&mut self, report: &mut Report) -> Result<Vec<DeviceBatch>>;
    /// The same pass from its start.
    fn again(&self) -> Waiting<Self>;
}

/// Large enough to fill the GPU, small enough that little is left to do after the last upload.
pub(crate) const WAVE_BYTES: usize = 24 << 20;

pub(crate) struct Load<L> {
    pub job: Job<Result<L>>,
    pub upload_bytes: usize,
    /// What the piece takes once it is in a wave, as far as that is known before it is loaded.
    pub working_bytes: usize,
}

/// Loaded pieces that wait to become a wave.
struct Gathered<L> {
    pieces: Vec<L>,
    upload_bytes: usize,
    working_bytes: usize,
}

impl<L> Default for Gathered<L> {
    fn default() -> Self {
        Self { pieces: Vec::new(), upload_bytes: 0, working_bytes: 0 }
    }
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
    gathered: Gathered<W::Loaded>,
    waves: VecDeque<InFlight<W::Wave>>,
    /// Declared after the waves, so that its outputs are dropped after they have finished.
    pub work: W,
    pub output_bytes: usize,
}

impl<W: Work> Pass<W> {
    pub fn new(context: &Arc<Context>, budget: Budget, work: W, output_bytes: usize) -> Self {
        Self {
            context: context.clone(),
            budget,
            loads: VecDeque::new(),
            gathered: Gathered::default(),
            waves: VecDeque::new(),
            work,
            output_bytes,
        }
    }

    /// A batch that is too large for a stream's budget must leave some room to decode it.
    pub fn usage(&self, is_front: bool) -> Usage {
        let output = match (is_front, self.budget.is_for_stream) {
            (false, _) => self.output_bytes,
            (true, true) => self.output_bytes.min(self.budget.bytes / 2),
            (true, false) => 0,
        };
        let held = self.waves.iter().map(|wave| wave.working_bytes).chain([output]);
        let loads = self.loads.iter().map(|load| (load.upload_bytes, load.working_bytes));
        let pieces = loads.chain([(self.gathered.upload_bytes, self.gathered.working_bytes)]);
        Usage {
            loads: self.loads.len(),
            waves: self.waves.len(),
            bytes: total(pieces.clone().map(|(now, _)| now).chain(held.clone())),
            promised_bytes: total(pieces.map(|(_, later)| later).chain(held)),
        }
    }

    fn is_idle(&self) -> bool {
        self.loads.is_empty() && self.gathered.pieces.is_empty() && self.waves.is_empty()
    }

    pub fn is_decoded(&self) -> bool {
        self.work.is_cut() && self.is_idle()
    }

    /// The front pass has its share even if waves or later passes have taken all the room.
    pub fn start_loads(&mut self, mut room: Usage, is_front: bool) -> Result<()> {
        let loading = total(self.loads.iter().map(|load| load.upload_bytes));
        let mut share = if is_front { self.budget.wave_share().saturating_sub(loading) } else { 0 };
        while ((room.loads > 0 && room.promised_bytes.max(share) > 0)
            || (is_front && self.is_idle()))
            && let Some(load) = self
                .context
                .backend
                .scheduling("cut", || self.work.next_load(self.budget.wave_share()))?
        {
            let (bytes, promised_bytes) = (load.upload_bytes, load.working_bytes);
            room.take(Usage { loads: 1, waves: 0, bytes, promised_bytes });
            share = share.saturating_sub(bytes);
            self.loads.push_back(load);
        }
        Ok(())
    }

    /// Whether another piece like those gathered would take them further from a wave's share.
    fn is_full(&self) -> bool {
        let Gathered { pieces, working_bytes, .. } = &self.gathered;
        let with_next = working_bytes.saturating_add(working_bytes / (2 * pieces.len()).max(1));
        with_next > self.budget.wave_share()
    }

    fn has_wave(&self) -> bool {
        self.gathered.upload_bytes >= WAVE_BYTES || self.is_full()
    }

    /// Returns whether a wave was due, and had room.
    pub fn launch_wave(
        &mut self,
        room: Usage,
        is_front: bool,
        report: &mut Report,
    ) -> Result<bool> {
        let is_first = is_front && self.waves.is_empty();
        let (loads, must_wait) = (self.loads.len(), room.waves == 0 && !is_first);
        self.gather(must_wait)?;
        let more_bytes = self.gathered.working_bytes.saturating_sub(self.gathered.upload_bytes);
        let lacks_room = self.budget.is_for_stream && more_bytes > room.bytes && !is_first;
        let is_due = self.has_wave() || (self.loads.is_empty() && !self.gathered.pieces.is_empty());
        if !is_due || must_wait || lacks_room {
            return Ok(false);
        }
        // The threads would idle while the wave is described.
        self.start_loads(Usage { loads: room.loads + loads - self.loads.len(), ..room }, is_front)?;
        let Gathered { pieces, working_bytes, .. } = std::mem::take(&mut self.gathered);
        let mut queue = Queue::new(self.context.gpu());
        let wave = self
            .context
            .backend
            .scheduling("launch", || self.work.launch(&mut queue, pieces, report))?;
        self.waves.push_back(InFlight { queue, wave, is_measured: false, working_bytes });
        Ok(true)
    }

    /// A wave grows past its usual size where that delays nothing. A few long chains set the GPU's time
    /// for a wave, and its launches much of the host's.
    fn gather(&mut self, must_wait: bool) -> Result<()> {
        let has_arrived = |load: &Load<W::Loaded>| matches!(load.job.result(), Some(Ok(piece)) if W::has_arrived(piece));
        while !self.is_full()
            && let is_wanted = (must_wait || !self.has_wave())
            && let Some(load) = self
                .loads
                .pop_front_if(|load| load.job.is_done() && (is_wanted || has_arrived(load)))
        {
            let scratch_bytes = W::scratch_bytes(self.gathered.pieces.push_mut(load.job.join()?));
            self.gathered.upload_bytes =
                self.gathered.upload_bytes.saturating_add(load.upload_bytes);
            self.gathered.working_bytes =
                total([self.gathered.working_bytes, load.working_bytes, scratch_bytes].into_iter());
        }
        Ok(())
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
                let Some(left) = room.promised_bytes.checked_sub(more) else { break };
                (room.promised_bytes, self.output_bytes) = (left, self.output_bytes + more);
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
            let wave = self.waves.pop_front().expect("it was just seen");
            report.kernel_launches += wave.queue.launches();
            let (work, report) = (&mut self.work, &mut *report);
            self.context.backend.scheduling("retire", move || {
                let wave = wave;
                work.retire(&wave.queue, &wave.wave, report)
            })?;
        }
        Ok(())
    }

    /// Waits until there may be something to advance.
    pub fn wait(&mut self) -> Result<()> {
        let wants_pieces = !self.has_wave();
        match (self.loads.front_mut().filter(|_| wants_pieces), self.waves.front()) {
            (Some(load), _) => load.job.wait(),
            (None, Some(wave)) => wave.queue.wait()?,
            (None, None) => {}
        }
        Ok(())
    }
}
