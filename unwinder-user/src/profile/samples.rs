//! Counts of samples over a timeline that grows coarser instead of larger.

use rustc_hash::FxHashMap;

use super::{Sample, StackId, ThreadId};

const FINEST_SLICE_BITS: u32 = 16;
/// Up to this many entries, every sample keeps its own time.
const ROOMY_ENTRIES: usize = 100_000;
/// The timeline never has fewer slices than this.
const FEWEST_SLICES: u64 = 128;

#[derive(Debug, Default)]
pub struct SampleTable {
    counts: FxHashMap<(u64, ThreadId, StackId), u64>,
    halvings: u32,
    latest: u64,
}

impl SampleTable {
    pub fn add(&mut self, sample: Sample) {
        self.latest = self.latest.max(sample.time);
        let count = self.counts.entry((self.slice(sample.time), sample.thread, sample.stack));
        let count = count.or_default();
        *count = count.saturating_add(sample.count);
        while self.counts.len() > ROOMY_ENTRIES && self.slice(self.latest) >= 2 * FEWEST_SLICES {
            self.halve_resolution();
        }
    }

    /// In order of time.
    pub fn into_samples(self) -> Vec<Sample> {
        let bits = FINEST_SLICE_BITS + self.halvings;
        let mut samples: Vec<_> = (self.counts.into_iter())
            .map(|((slice, thread, stack), count)| Sample {
                stack,
                thread,
                time: slice << bits,
                count,
            })
            .collect();
        samples.sort_unstable_by_key(|sample| (sample.time, sample.thread, sample.stack));
        samples
    }

    fn slice(&self, time: u64) -> u64 {
        time >> (FINEST_SLICE_BITS + self.halvings)
    }

    fn halve_resolution(&mut self) {
        self.halvings += 1;
        for ((slice, thread, stack), count) in std::mem::take(&mut self.counts) {
            let merged = self.counts.entry((slice / 2, thread, stack)).or_default();
            *merged = merged.saturating_add(count);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_recording_keeps_every_sample_in_a_bounded_table() {
        let mut table = SampleTable::default();
        for tick in 0..1_000_000_u64 {
            let stack = StackId(tick as u32 % 7);
            table.add(Sample { stack, thread: ThreadId(0), time: tick * 1_000_000, count: 1 });
        }
        let samples = table.into_samples();
        assert!(samples.len() <= ROOMY_ENTRIES);
        assert_eq!(samples.iter().map(|sample| sample.count).sum::<u64>(), 1_000_000);
        assert!(samples.last().unwrap().time > 990_000_000_000);
    }
}
