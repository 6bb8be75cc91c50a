//! Keeps a store within its age and size, and makes old data coarser.

use std::collections::hash_map::Entry;
use std::time::Duration;

use rusqlite::Connection;
use rustc_hash::FxHashMap;

use super::Result;
use super::counts::{self, Tally};
use super::database::pragma;
use super::interner::anonymous_thread;
use super::intervals::{self, HOUR, Interval, MINUTE, Tier, held_by, span_nanos};
use super::sweep::sweep;

const KEEP_INTERVALS: i64 = 24 * HOUR;
/// A day more than a week, so that last Monday's night can still be seen minute by minute.
const KEEP_MINUTES: i64 = 8 * 24 * HOUR;
/// Bounds the memory that making a summary takes. A busier hour gets several.
const SUMMARY_ENTRIES: usize = 200_000;
/// Just after the hour, its last interval may still be open.
const SETTLING: i64 = MINUTE;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    pub age: Duration,
    pub bytes: u64,
}

pub struct Upkeep {
    age: i64,
    /// The database's share of the size limit. The rest is for the log and the next interval.
    budget: u64,
    /// The step of time in which the last round ran.
    round: Option<i64>,
    last_sweep: Option<i64>,
    has_garbage: bool,
}

impl Upkeep {
    pub fn new(connection: &Connection, retention: Retention) -> Result<Self> {
        let page_size = Pages::of(connection)?.size;
        let log_pages = (retention.bytes / 16 / page_size).clamp(1, 1000);
        connection.pragma_update(None, "wal_autocheckpoint", log_pages as i64)?;
        connection.pragma_update(None, "journal_size_limit", (2 * log_pages * page_size) as i64)?;
        Ok(Self {
            age: span_nanos(retention.age),
            budget: retention.bytes / 4 * 3,
            round: None,
            last_sweep: None,
            has_garbage: false,
        })
    }

    /// Calls `before_sweep` before it removes names, frames, stacks or threads.
    pub fn run(
        &mut self,
        connection: &Connection,
        now: i64,
        mut before_sweep: impl FnMut(),
    ) -> Result<bool> {
        let round = (now - SETTLING) / (self.age / 16).clamp(1, HOUR);
        let is_due = self.round.replace(round) != Some(round);
        let is_too_large = Pages::of(connection)?.used() > self.budget;
        if !is_due && !is_too_large {
            return Ok(false);
        }
        let mut collect = || {
            before_sweep();
            sweep(connection)
        };
        if is_due {
            self.has_garbage |= expire(connection, now.saturating_sub(self.age))?;
            // A sweep reads the whole store.
            let pause = (self.age / 8).min(24 * HOUR) as u64;
            if self.has_garbage && self.last_sweep.is_none_or(|last| last.abs_diff(now) >= pause) {
                collect()?;
                (self.has_garbage, self.last_sweep) = (false, Some(now));
            }
            let rows = intervals::select(connection, "ORDER BY mode, last", [])?;
            for of_mode in rows.chunk_by(|a, b| a.mode == b.mode) {
                let (fine, coarse): (Vec<_>, Vec<_>) =
                    of_mode.iter().partition(|row| row.tier.has_threads());
                summarise(connection, &fine, coarse.last().map_or(0, |row| row.last))?;
                for summary in coarse.iter().filter(|row| row.tier == Tier::Summary) {
                    coarsen(connection, summary, held_by(&fine, summary), now)?;
                }
            }
        }
        while Pages::of(connection)?.used() > self.budget && evict_oldest(connection)? {
            collect()?;
        }
        self.shrink_file(connection).map(|()| true)
    }

    /// Free pages are soon used again, so they are given back only when there are many.
    fn shrink_file(&self, connection: &Connection) -> Result<()> {
        let mut pages = Pages::of(connection)?;
        if pages.bytes() <= self.budget && pages.free <= pages.count / 4 {
            return Ok(());
        }
        while pages.free > 0 {
            let mut vacuum = connection.prepare_cached("PRAGMA incremental_vacuum(16)")?;
            let mut steps = vacuum.query([])?;
            while steps.next()?.is_some() {}
            let before = std::mem::replace(&mut pages, Pages::of(connection)?);
            if pages.free >= before.free {
                break;
            }
        }
        checkpoint(connection)
    }
}

pub struct Pages {
    count: u64,
    free: u64,
    size: u64,
}

impl Pages {
    pub fn of(connection: &Connection) -> Result<Self> {
        let read = |name| pragma(connection, name).map(|number| number as u64);
        Ok(Self {
            count: read("page_count")?,
            free: read("freelist_count")?,
            size: read("page_size")?,
        })
    }

    pub fn bytes(&self) -> u64 {
        self.count * self.size
    }

    fn used(&self) -> u64 {
        self.count.saturating_sub(self.free) * self.size
    }
}

pub fn checkpoint(connection: &Connection) -> Result<()> {
    Ok(connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?)
}

/// Removes what is older than `cutoff`. A summary goes with the first of the rows that it sums up.
fn expire(connection: &Connection, cutoff: i64) -> Result<bool> {
    let clause = "WHERE end_time < ?1 OR (tier = 'summary' AND start_time < ?1)";
    delete(connection, &intervals::select(connection, clause, [cutoff])?)
}

/// Removes the tenth of the data that was written first, but never the newest interval.
fn evict_oldest(connection: &Connection) -> Result<bool> {
    let clause = "WHERE first < (SELECT last FROM sequence) ORDER BY first";
    let rows = intervals::select(connection, clause, [])?;
    let weight = |row: &Interval| row.entries.saturating_add(16);
    let mut quota = rows.iter().map(weight).fold(0, i64::saturating_add) / 10;
    let last = rows.iter().find(|row| {
        quota = quota.saturating_sub(weight(row));
        quota <= 0
    });
    let Some(last) = last else { return Ok(false) };
    delete(connection, &rows[..rows.partition_point(|row| row.first <= last.first)])
}

fn delete(connection: &Connection, rows: &[Interval]) -> Result<bool> {
    if rows.is_empty() {
        return Ok(false);
    }
    let transaction = connection.unchecked_transaction()?;
    rows.iter().try_for_each(|row| row.delete(&transaction))?;
    transaction.commit()?;
    Ok(true)
}

/// Runs of rows, in order of writing, that lie in one step of the clock and share a period.
fn runs(rows: &[Interval], step: i64) -> impl DoubleEndedIterator<Item = &[Interval]> {
    rows.chunk_by(move |a, b| a.middle() / step == b.middle() / step && a.period == b.period)
}

/// Adds a summary for each finished hour after the sequence number `done`.
fn summarise(connection: &Connection, fine: &[Interval], done: i64) -> Result<()> {
    let mut hours = runs(&fine[fine.partition_point(|row| row.last <= done)..], HOUR);
    hours.next_back();
    for mut rest in hours {
        while !rest.is_empty() {
            let transaction = connection.unchecked_transaction()?;
            let mut anonymous = FxHashMap::default();
            let mut tally = Tally::default();
            let mut taken = 0;
            while taken < rest.len() && tally.entries() < SUMMARY_ENTRIES {
                for samples in counts::samples(&transaction, rest[taken].id)? {
                    let thread = match anonymous.entry(samples.thread) {
                        Entry::Occupied(known) => *known.get(),
                        Entry::Vacant(new) => {
                            *new.insert(anonymous_thread(&transaction, samples.thread)?)
                        }
                    };
                    samples.entries().for_each(|(stack, count)| tally.add(thread, stack, count));
                }
                taken += 1;
            }
            rest[0].joined(&rest[1..taken], Tier::Summary).insert(&transaction, tally)?;
            transaction.commit()?;
            rest = &rest[taken..];
        }
    }
    Ok(())
}

/// Turns the `fine` rows under an old summary into minutes, and later leaves the summary alone.
fn coarsen(connection: &Connection, summary: &Interval, fine: &[Interval], now: i64) -> Result<()> {
    let age = now.saturating_sub(summary.end);
    if age > KEEP_MINUTES {
        let transaction = connection.unchecked_transaction()?;
        fine.iter().try_for_each(|row| row.delete(&transaction))?;
        transaction.execute("UPDATE intervals SET tier = 'hour' WHERE id = ?", [summary.id])?;
        transaction.commit()?;
    } else if age > KEEP_INTERVALS {
        for minute in runs(fine, MINUTE).filter(|rows| rows.len() > 1) {
            let transaction = connection.unchecked_transaction()?;
            let mut tally = Tally::default();
            for row in minute {
                for samples in counts::samples(&transaction, row.id)? {
                    let thread = samples.thread;
                    samples.entries().for_each(|(stack, count)| tally.add(thread, stack, count));
                }
                row.delete(&transaction)?;
            }
            minute[0].joined(&minute[1..], Tier::Minute).insert(&transaction, tally)?;
            transaction.commit()?;
        }
    }
    Ok(())
}
