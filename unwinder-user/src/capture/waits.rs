//! Turns the beginnings and ends of waits into time charged to stacks.

use rustc_hash::FxHashMap;
use unwinder_common::record::WaitEnd;

/// The time of the waits that were not walked is shared out among at least this many that were.
const STAND_INS: usize = 16;

/// Time that a thread spent off the CPU, in nanoseconds.
#[derive(Debug, PartialEq)]
pub struct Charge<S> {
    pub spot: S,
    pub since: u64,
    pub length: u64,
    pub is_runnable: bool,
}

pub struct Wait<S> {
    pub spot: S,
    pub since: u64,
    pub is_runnable: bool,
    pub one_in: u16,
    /// For a stack that the agent read: when it was done, and what holds if the wait ended sooner.
    pub read_at: Option<(u64, S)>,
}

struct Thread<S> {
    /// With the time up to which it has been charged.
    open: Option<(Wait<S>, u64)>,
    /// Walked waits, each with an estimate of the blocked and runnable time that it stands for.
    stand_ins: Vec<(S, [u64; 2])>,
    unwalked: [u64; 2],
    /// For unwalked time that has no stand-in.
    last: Option<S>,
    seen_at: u64,
}

/// `S` tells a stack of a thread.
pub struct Waits<S> {
    threads: FxHashMap<u32, Thread<S>>,
    /// The caller takes them.
    pub charges: Vec<Charge<S>>,
}

impl<S: Clone> Waits<S> {
    pub fn new() -> Self {
        Self { threads: FxHashMap::default(), charges: Vec::new() }
    }

    /// Returns an earlier wait whose end was lost.
    pub fn begin(&mut self, tid: u32, wait: Wait<S>) -> Option<S> {
        let new = || Thread {
            open: None,
            stand_ins: Vec::new(),
            unwalked: [0; 2],
            last: None,
            seen_at: 0,
        };
        let (thread, since) = (self.threads.entry(tid).or_insert_with(new), wait.since);
        thread.seen_at = since;
        thread.open.replace((wait, since)).map(|(earlier, _)| earlier.spot)
    }

    /// The thread was running at `time`. Returns a wait whose end was lost.
    pub fn running(&mut self, tid: u32, time: u64) -> Option<S> {
        self.threads
            .get_mut(&tid)?
            .open
            .take_if(|(wait, _)| wait.since < time)
            .map(|(wait, _)| wait.spot)
    }

    /// Returns the wait that has ended.
    pub fn end(&mut self, end: &WaitEnd) -> Option<S> {
        let thread = self.threads.get_mut(&end.tid)?;
        thread.seen_at = end.time;
        thread.unwalked = [0, 1].map(|part| thread.unwalked[part] + end.unwalked[part]);
        let (wait, charged) = thread.open.take_if(|(wait, _)| wait.since == end.since)?;
        let spot = wait
            .read_at
            .filter(|(read_at, _)| end.time < *read_at)
            .map_or(wait.spot.clone(), |(_, torn)| torn);
        let woken = end.runnable_since.max(charged);
        let parts = [(charged, woken, false), (woken, end.time, true)];
        for (since, until, is_runnable) in
            parts.into_iter().filter(|(since, until, _)| since < until)
        {
            self.charges.push(Charge {
                spot: spot.clone(),
                since,
                length: until - since,
                is_runnable,
            });
        }
        if wait.one_in > 1 {
            let lengths = [
                end.runnable_since.saturating_sub(end.since),
                end.time.saturating_sub(end.runnable_since),
            ];
            thread
                .stand_ins
                .push((spot, lengths.map(|length| length * u64::from(wait.one_in - 1))));
        } else if thread.last.is_none() {
            thread.last = Some(spot);
        }
        if thread.stand_ins.len() >= STAND_INS {
            thread.share_out(&mut self.charges);
        }
        Some(wait.spot)
    }

    /// Charges all waiting up to `time`, for the waits that go on too.
    pub fn settle(&mut self, time: u64) {
        for thread in self.threads.values_mut() {
            thread.share_out(&mut self.charges);
            if let Some((wait, charged)) =
                thread.open.as_mut().filter(|(_, charged)| *charged < time)
            {
                let since = std::mem::replace(charged, time);
                self.charges.push(Charge {
                    spot: wait.spot.clone(),
                    since,
                    length: time - since,
                    is_runnable: wait.is_runnable,
                });
            }
        }
    }

    /// Forgets the threads that have not waited since `time`, and the waits that `has_ended`.
    pub fn forget(&mut self, time: u64, has_ended: impl Fn(&S) -> bool) {
        self.threads.retain(|_, thread| {
            let is_kept = thread
                .open
                .as_ref()
                .map_or(thread.seen_at >= time, |(wait, _)| !has_ended(&wait.spot));
            if !is_kept {
                thread.share_out(&mut self.charges);
            }
            is_kept
        });
    }

    /// All that is kept after [`Self::settle`].
    pub fn spots(&mut self) -> impl Iterator<Item = &mut S> {
        self.threads.values_mut().flat_map(|thread| {
            let open = thread.open.iter_mut().flat_map(|(wait, _)| {
                [&mut wait.spot].into_iter().chain(wait.read_at.as_mut().map(|(_, torn)| torn))
            });
            open.chain(&mut thread.last)
        })
    }
}

impl<S: Clone> Thread<S> {
    /// The sum is exact, and each stack's share of it is that of its estimate.
    fn share_out(&mut self, charges: &mut Vec<Charge<S>>) {
        if self.stand_ins.is_empty() {
            self.stand_ins.extend(self.last.take().map(|last| (last, [0; 2])));
        }
        for (part, unwalked) in
            std::mem::take(&mut self.unwalked).into_iter().enumerate().filter(|(_, time)| *time > 0)
        {
            let estimate = |weights: &[u64; 2]| u128::from(weights[part]) + 1;
            let whole: u128 = self.stand_ins.iter().map(|(_, weights)| estimate(weights)).sum();
            charges.extend(self.stand_ins.iter().map(|(spot, weights)| Charge {
                spot: spot.clone(),
                since: self.seen_at.saturating_sub(unwalked),
                length: (u128::from(unwalked) * estimate(weights) / whole) as u64,
                is_runnable: part == 1,
            }));
        }
        self.last = self.stand_ins.drain(..).next_back().map(|(spot, _)| spot);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait(spot: char, since: u64, one_in: u16) -> Wait<char> {
        Wait { spot, since, is_runnable: false, one_in, read_at: None }
    }

    fn end(since: u64, runnable_since: u64, time: u64, unwalked: u64) -> WaitEnd {
        WaitEnd { kind: 0, tid: 1, time, since, runnable_since, unwalked: [unwalked, 0] }
    }

    fn charged(waits: &Waits<char>) -> Vec<(char, u64, bool)> {
        waits
            .charges
            .iter()
            .map(|charge| (charge.spot, charge.length, charge.is_runnable))
            .collect()
    }

    #[test]
    fn a_wait_across_two_profiles_is_charged_once_and_split_where_it_was_woken() {
        let mut waits = Waits::new();
        waits.begin(1, wait('a', 100, 1));
        waits.settle(400);
        waits.end(&end(100, 900, 1000, 0));
        assert_eq!(charged(&waits), [('a', 300, false), ('a', 500, false), ('a', 100, true)]);
    }

    #[test]
    fn unwalked_time_is_shared_by_length_and_not_by_number() {
        let mut waits = Waits::new();
        for (spot, since, length) in
            [('a', 1_000_000, 100_000), ('a', 2_000_000, 100_000), ('b', 3_000_000, 600_000)]
        {
            waits.begin(1, wait(spot, since, 10));
            waits.end(&end(since, since + length, since + length, 1000));
        }
        waits.charges.clear();
        waits.settle(0);
        assert_eq!(charged(&waits), [('a', 375, false), ('a', 375, false), ('b', 2249, false)]);
    }

    #[test]
    fn a_stack_that_was_read_after_its_wait_had_ended_is_not_used() {
        let mut waits = Waits::new();
        waits.begin(1, Wait { read_at: Some((500, 't')), ..wait('a', 100, 1) });
        waits.end(&end(100, 400, 400, 0));
        assert_eq!(charged(&waits), [('t', 300, false)]);
    }
}
