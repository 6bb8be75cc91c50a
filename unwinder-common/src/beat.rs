//! Counts the ticks that a CPU's clock dropped.
//!
//! While a hypervisor runs something else, time goes on but the CPU does not. Its clock then fires
//! once, at the instruction where the thread stood all that time, and keeps its old beat.

/// One CPU's.
#[derive(Default)]
#[repr(C)]
pub struct Beat {
    /// When a tick is next due; zero before the first.
    due: u64,
}

impl Beat {
    /// For a tick at `time`: how many were dropped while its thread had the CPU. Ticks in other
    /// threads need not be reported.
    #[inline(always)]
    pub fn missed(&mut self, time: u64, running_since: u64, period: u64) -> u64 {
        let period = period.max(1);
        // No tick is early, so the earliest one tells the beat best.
        if self.due == 0 || time < self.due {
            self.due = time;
        }
        let unseen = (time - self.due) / period;
        let last_due = self.due + unseen * period;
        self.due = last_due + period;
        unseen.min(last_due.saturating_sub(running_since) / period)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `ticks` are times, each with that since which its thread has run. The period is 100.
    fn missed<const N: usize>(ticks: [(u64, u64); N]) -> [u64; N] {
        let mut beat = Beat::default();
        ticks.map(|(time, since)| beat.missed(time, since, 100))
    }

    #[test]
    fn a_late_tick_stands_for_those_that_were_due_meanwhile() {
        assert_eq!(
            missed([1000, 1100, 1490, 1500, 1699, 1700].map(|it| (it, 1))),
            [0, 0, 2, 0, 0, 0]
        );
    }

    #[test]
    fn ticks_that_were_due_before_the_thread_ran_are_not_its_own() {
        assert_eq!(missed([(1000, 1), (5000, 4950), (9030, 8790)]), [0, 0, 2]);
    }

    #[test]
    fn a_late_first_tick_does_not_shift_the_beat() {
        assert_eq!(missed([1070, 1100, 1310].map(|it| (it, 1))), [0, 0, 1]);
    }
}
