//! Counts how often a thread waits in each place, so that frequent waits do not hide rare ones.

use unwinder_common::opaque;
use unwinder_common::tables::WAIT_WINDOW;

use crate::maps::settings;
use crate::task;

const SLOTS: usize = 8;
/// Preemption has a slot of its own, as it can happen anywhere.
const PREEMPTED: usize = 0;
/// For the places that find every other slot busy.
const OVERFLOW: usize = 1;

#[repr(C, align(8))]
pub struct Places {
    /// The waits in each slot in this window, and in the one before.
    counts: [[u16; SLOTS]; 2],
    /// The place that each slot counts.
    owners: [u16; SLOTS],
    window: u32,
}

impl Places {
    /// Counts a wait of the current task, and returns among how many such waits one is walked.
    #[inline(never)]
    pub fn count(&mut self, time: u64, is_preempted: bool) -> u32 {
        let window = (time / WAIT_WINDOW) as u32;
        if window != self.window {
            self.counts[1] =
                if window.wrapping_sub(self.window) == 1 { self.counts[0] } else { [0; SLOTS] };
            (self.counts[0], self.window) = ([0; SLOTS], window);
        }
        let slot = if is_preempted { PREEMPTED } else { self.slot(task::current_place() as u16) };
        let slot = opaque(slot as u64) as usize % SLOTS;
        self.counts[0][slot] = self.counts[0][slot].saturating_add(1);
        (self.recent(slot) / settings().walks_per_window.max(1)).max(1)
    }

    /// A new place takes over a quiet slot with its count, which bounds the walks in any case.
    #[inline(always)]
    fn slot(&mut self, place: u16) -> usize {
        let slots = OVERFLOW + 1..SLOTS;
        if let Some(own) = slots.clone().find(|slot| self.owners[*slot] == place) {
            return own;
        }
        let is_quiet = |slot: &usize| self.recent(*slot) < settings().walks_per_window;
        let slot = opaque(slots.into_iter().find(is_quiet).unwrap_or(OVERFLOW) as u64) as usize;
        self.owners[slot % SLOTS] = place;
        slot
    }

    #[inline(always)]
    fn recent(&self, slot: usize) -> u32 {
        self.counts[0][slot].max(self.counts[1][slot]).into()
    }
}
