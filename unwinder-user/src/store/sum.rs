//! Adds rows of counts up into one profile.

use rusqlite::Connection;
use rustc_hash::FxHashMap;

use super::Result;
use super::counts::{self, Id};
use super::intervals::{Interval, span, time};
use super::loader::Loader;
use crate::profile::{Header, Profile, Sample, ThreadId};

/// Rows are read this many entries at a time and then added thread by thread, so that each
/// thread's sums stay in the CPU's cache.
const BATCH_ENTRIES: i64 = 1_000_000;

/// How much of the rows a profile keeps.
#[derive(Clone, Copy, Default)]
pub struct Detail {
    /// Whether each sample has the time of its row.
    pub times: bool,
    /// Beyond this many stacks, the rarest are cut short.
    pub max_stacks: Option<usize>,
}

/// A stack, nanoseconds from the start, and a thread; then a count.
type Entry = ((Id, u64, ThreadId), f64);

/// The sum of `rows`, which are of one mode. Counts are in the shortest of their periods.
pub fn sum(
    connection: &Connection,
    mut loader: Loader,
    rows: &[Interval],
    detail: Detail,
) -> Result<Profile> {
    let Some((first, later)) = rows.split_first() else { return Ok(Profile::default()) };
    let period = rows.iter().map(|row| row.period).min().unwrap_or(0);
    let whole = Interval { period, ..first.joined(later, first.tier) };
    let entries = entries(connection, &mut loader, rows, &whole, detail.times)?;
    let mut stacks: Vec<_> = entries.chunk_by(|((a, ..), _), ((b, ..), _)| a == b).collect();
    let common = detail.max_stacks.unwrap_or(usize::MAX);
    if common < stacks.len() {
        let weight = |stack: &[Entry]| stack.iter().map(|&(_, count)| count).sum::<f64>();
        stacks.select_nth_unstable_by(common, |a, b| weight(b).total_cmp(&weight(a)));
        let (common, rare) = stacks.split_at_mut(common);
        for part in [common, rare] {
            part.sort_unstable_by_key(|stack| stack[0].0);
        }
    }

    let mut samples = Vec::new();
    // What rounding takes from one sample goes to the next, so the total stays true.
    let mut remainder = 0.0;
    for (rank, entries) in stacks.into_iter().enumerate() {
        let ((id, ..), _) = entries[0];
        let stack = if rank < common { loader.stack(id)? } else { loader.rare_stack(id)? };
        for &((_, time, thread), exact) in entries {
            let count = (exact + remainder).round();
            remainder += exact - count;
            samples.push(Sample { stack, thread, time, count: count as u64 });
        }
    }
    let place = |sample: &Sample| (sample.time, sample.thread, sample.stack);
    samples.sort_unstable_by_key(place);
    samples.dedup_by(|next, kept| {
        let is_same = place(next) == place(kept);
        kept.count = kept.count.saturating_add(if is_same { next.count } else { 0 });
        is_same
    });
    let header = Header {
        mode: whole.mode,
        period: span(period),
        start: Some(time(whole.start)),
        duration: span(whole.end.saturating_sub(whole.start)),
        lost: whole.lost as u64,
        ..Header::default()
    };
    Ok(Profile { header, samples, ..loader.finish() })
}

/// In order of stack, so that reading the stacks runs through their table once.
fn entries(
    connection: &Connection,
    loader: &mut Loader,
    rows: &[Interval],
    whole: &Interval,
    has_times: bool,
) -> Result<Vec<Entry>> {
    let mut sums = FxHashMap::<ThreadId, FxHashMap<(Id, u64), f64>>::default();
    let mut rows = rows.iter().peekable();
    while rows.peek().is_some() {
        let (mut batch, mut room) = (Vec::new(), BATCH_ENTRIES);
        while let Some(row) = rows.next_if(|_| room > 0) {
            room = room.saturating_sub(row.entries.max(1));
            for samples in counts::samples(connection, row.id)? {
                batch.extend(loader.thread_id(samples.thread)?.map(|it| (it, row, samples)));
            }
        }
        batch.sort_by_key(|&(thread, ..)| thread);
        for (thread, row, samples) in batch {
            let time = if has_times { row.start.abs_diff(whole.start) } else { 0 };
            let scale =
                if whole.period > 0 { row.period as f64 / whole.period as f64 } else { 1.0 };
            let sums = sums.entry(thread).or_default();
            for (stack, count) in samples.entries() {
                *sums.entry((stack, time)).or_default() += count as f64 * scale;
            }
        }
    }
    let of_thread = |(thread, sums): (ThreadId, FxHashMap<(Id, u64), f64>)| {
        sums.into_iter().map(move |((stack, time), count)| ((stack, time, thread), count))
    };
    let mut entries: Vec<Entry> = sums.into_iter().flat_map(of_thread).collect();
    entries.sort_unstable_by_key(|&(place, _)| place);
    Ok(entries)
}
