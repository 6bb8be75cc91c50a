//! Counts ticks and waits as samples, as far as the mode wants them.

use rustc_hash::FxHashMap;
use unwinder_common::record::{Sample, WaitEnd, state};
use unwinder_common::tables::ImageId;

use super::Stats;
use super::merge::Root;
use super::recorder::{Location, Recorder};
use super::waits::{Charge, Wait, Waits};
use crate::profile::{Frame, Mode, Text};

/// A long wait is spread over the timeline in at most this many pieces.
const MOST_PIECES: u64 = 16;
const MOST_BLOCKERS: usize = 4096;
/// What is known of a thread that has not waited for this many nanoseconds is dropped.
const THREAD_LIFETIME: u64 = 5_000_000_000;

/// Where a thread was, and what it was doing about the GIL.
#[derive(Clone)]
pub struct Spot {
    pub location: Location,
    pub root: Root,
    pub image: ImageId,
    /// Bits of [`state`].
    pub state: u8,
    /// The innermost Python function, if the thread holds the GIL.
    pub holder: Option<Text>,
}

pub struct Tally {
    pub stats: Stats,
    mode: Mode,
    period: u64,
    waits: Waits<Spot>,
    /// For each thread, the waiting time that has not yet made a whole period.
    remainders: FxHashMap<u32, u64>,
    /// How many threads of each process are waiting for the GIL.
    gil_queues: FxHashMap<ImageId, u32>,
}

impl Tally {
    pub fn new(mode: Mode, period: u64) -> Self {
        let stats = Stats { gil: mode.reads_gil().then(Default::default), ..Stats::default() };
        Self {
            stats,
            mode,
            period,
            waits: Waits::new(),
            remainders: FxHashMap::default(),
            gil_queues: FxHashMap::default(),
        }
    }

    pub fn tick(&mut self, recorder: &mut Recorder, tick: &Sample, spot: Spot) {
        let lost = self.waits.running(tick.tid, tick.time);
        self.leave_gil_queue(lost);
        let count = 1 + u64::from(tick.missed_ticks);
        self.count_gil(&spot, count * self.period);
        if self.wants(&spot) {
            self.count(recorder, &spot, spot.location, tick.time, count);
        }
    }

    pub fn begin_wait(&mut self, tid: u32, wait: Wait<Spot>) {
        if wait.spot.state & state::AWAITS_GIL != 0 {
            *self.gil_queues.entry(wait.spot.image).or_default() += 1;
        }
        let lost = self.waits.begin(tid, wait);
        self.leave_gil_queue(lost);
    }

    pub fn end_wait(&mut self, recorder: &mut Recorder, end: &WaitEnd) {
        let ended = self.waits.end(end);
        self.charge(recorder);
        self.leave_gil_queue(ended);
    }

    /// Charges the waits up to `time`. The caller must move the spots into the next profile.
    pub fn settle(
        &mut self,
        recorder: &mut Recorder,
        time: u64,
    ) -> impl Iterator<Item = &mut Location> + use<'_> {
        self.waits.settle(time);
        self.charge(recorder);
        self.remainders.clear();
        self.waits.spots().map(|spot| &mut spot.location)
    }

    pub fn forget_old(
        &mut self,
        recorder: &mut Recorder,
        now: u64,
        is_alive: impl Fn(ImageId) -> bool,
    ) {
        self.waits.forget(now.saturating_sub(THREAD_LIFETIME), |spot| !is_alive(spot.image));
        self.gil_queues.retain(|image, _| is_alive(*image));
        self.charge(recorder);
    }

    fn leave_gil_queue(&mut self, ended: Option<Spot>) {
        let spot = ended.filter(|spot| spot.state & state::AWAITS_GIL != 0);
        if let Some(length) = spot.and_then(|spot| self.gil_queues.get_mut(&spot.image)) {
            *length = length.saturating_sub(1);
        }
    }

    fn wants(&self, spot: &Spot) -> bool {
        match self.mode {
            Mode::Cpu | Mode::Wall | Mode::OffCpu => true,
            Mode::Gil => spot.state & state::HOLDS_GIL != 0,
            Mode::GilWait => spot.state & state::AWAITS_GIL != 0,
        }
    }

    fn charge(&mut self, recorder: &mut Recorder) {
        for Charge { spot, since, length, is_runnable } in std::mem::take(&mut self.waits.charges) {
            // The threads that were asleep already are found a moment before the recording begins.
            let length = length.saturating_sub(recorder.first_start.saturating_sub(since));
            self.count_gil(&spot, length);
            if !self.wants(&spot) {
                continue;
            }
            // A start that differs by thread keeps the rounding fair to threads that wait only once.
            let first = unwinder_common::mix(since, 1) % self.period;
            let remainder = self.remainders.entry(spot.location.thread.0).or_insert(first);
            let count = (*remainder + length) / self.period;
            *remainder = (*remainder + length) % self.period;
            let location = match is_runnable && count > 0 {
                true => recorder.with_leaf(spot.location, Frame::runnable()),
                false => spot.location,
            };
            let pieces = count.div_ceil(100).min(MOST_PIECES);
            for piece in 0..pieces {
                let share = count * (piece + 1) / pieces - count * piece / pieces;
                self.count(recorder, &spot, location, since + length / pieces * piece, share);
            }
        }
    }

    pub fn count(
        &mut self,
        recorder: &mut Recorder,
        spot: &Spot,
        location: Location,
        time: u64,
        count: u64,
    ) {
        recorder.add(location, time, count);
        self.stats.samples += count;
        match spot.root {
            Root::Incomplete(stop) => {
                *self.stats.incomplete.entry(stop.name()).or_default() += count
            }
            Root::Thread | Root::Greenlet => self.stats.complete += count,
        }
    }

    fn count_gil(&mut self, spot: &Spot, nanoseconds: u64) {
        let (Some(gil), seconds) = (&mut self.stats.gil, nanoseconds as f64 / 1e9) else { return };
        if spot.state & state::AWAITS_GIL != 0 {
            gil.awaited_seconds += seconds;
        }
        if spot.state & state::HOLDS_GIL != 0 {
            gil.held_seconds += seconds;
        }
        let is_contended = self.gil_queues.get(&spot.image).is_some_and(|length| *length > 0);
        if let Some(holder) = spot
            .holder
            .clone()
            .filter(|_| is_contended && gil.held_while_awaited.len() < MOST_BLOCKERS)
        {
            *gil.held_while_awaited.entry(holder).or_default() += seconds;
        }
    }
}
