//! Queries. Each sees the store as it stood at one moment, and none holds up the writer.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::time::SystemTime;

use rusqlite::{Connection, OpenFlags};
use rustc_hash::FxHashSet;

use super::filter::value_of;
use super::intervals::{self, Interval, Tier, nanos, time};
use super::loader::Loader;
use super::sum::{Detail, sum};
use super::timeline::{self, Timeline};
use super::{Filter, Result, counts, database, key};
use crate::profile::{Mode, Profile};

/// Up to this many entries, a profile keeps each sample's thread and interval.
const DETAILED_ENTRIES: i64 = 100_000;

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub since: Option<SystemTime>,
    pub until: Option<SystemTime>,
    /// By default, the mode of the range's newest interval.
    pub mode: Option<Mode>,
    pub filter: Filter,
    /// Whether pids and threads must be told apart, which makes a long query slower.
    pub needs_threads: bool,
    /// Bounds a profile's time and memory: the rarest stacks end early, in `[rare stacks]`.
    pub max_stacks: Option<usize>,
}

impl Selection {
    fn range(&self) -> Range<i64> {
        self.since.map_or(0, nanos)..self.until.map_or(i64::MAX, nanos)
    }

    fn needs_threads(&self) -> bool {
        self.needs_threads || self.filter.needs_threads()
    }
}

pub struct Answer {
    pub profile: Profile,
    /// Whether threads were asked for, and part of the range is too old to have them.
    pub lacks_threads: bool,
}

pub struct Reader {
    connection: Connection,
}

impl Reader {
    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self { connection: database::open(folder, OpenFlags::SQLITE_OPEN_READ_ONLY)? })
    }

    /// From the start of the oldest interval to the end of the newest.
    pub fn extent(&self) -> Result<Option<Range<SystemTime>>> {
        let sql = "SELECT min(start_time), max(end_time) FROM intervals";
        let (start, end): (Option<i64>, _) =
            self.connection.query_row(sql, [], |r| r.try_into())?;
        Ok(start.zip(end).map(|(start, end)| time(start)..time(end)))
    }

    pub fn profile(&self, selection: &Selection) -> Result<Answer> {
        let snapshot = self.connection.unchecked_transaction()?;
        let (rows, is_detailed) = rows_to_add(&snapshot, selection)?;
        let loader = Loader::new(&snapshot, &selection.filter)
            .keeping_threads(is_detailed || selection.needs_threads());
        let detail = Detail { times: is_detailed, max_stacks: selection.max_stacks };
        let mut profile = sum(&snapshot, loader, &rows, detail)?;
        let conditions: Vec<_> = selection.filter.0.iter().map(ToString::to_string).collect();
        profile.header.title =
            if conditions.is_empty() { "all services".into() } else { conditions.join(" ") };
        let has_hours = rows.iter().any(|row| row.tier == Tier::Hour);
        Ok(Answer { profile, lacks_threads: has_hours && selection.needs_threads() })
    }

    /// Every key that a filter can use on the selection, with its values; pids and threads aside.
    pub fn labels(&self, selection: &Selection) -> Result<BTreeMap<String, BTreeSet<String>>> {
        let snapshot = self.connection.unchecked_transaction()?;
        let mut loader =
            Loader::new(&snapshot, &selection.filter).keeping_threads(selection.needs_threads());
        let mut seen = FxHashSet::default();
        let mut labels = BTreeMap::<_, BTreeSet<_>>::new();
        for row in rows_to_add(&snapshot, selection)?.0 {
            for (id, _) in counts::totals(&snapshot, row.id)?.filter(|&(id, _)| seen.insert(id)) {
                let Some(thread) = loader.thread(id)? else { continue };
                for key in thread.process.labels.keys().map(|key| &**key).chain([key::PROCESS]) {
                    labels.entry(key.into()).or_default().insert(value_of(thread, key).into());
                }
            }
        }
        Ok(labels)
    }

    /// The selection over time, with one series for each value of the key `by`.
    pub fn timeline(&self, selection: &Selection, by: &str) -> Result<Timeline> {
        let snapshot = self.connection.unchecked_transaction()?;
        let rows = overlapping(&snapshot, selection)?;
        let asked = selection.range();
        let start = selection.since.map(nanos).or(rows.iter().map(|row| row.start).min());
        let end = selection.until.map(nanos).or(rows.iter().map(|row| row.end).max());
        let range = start.or(end).unwrap_or(0)..end.unwrap_or(asked.start);
        let needs_threads = selection.needs_threads() || key::needs_threads(by);
        timeline::draw(&snapshot, &rows, range, &selection.filter, by, needs_threads)
    }
}

/// The rows of every tier, and of one mode, that touch the selection.
fn overlapping(connection: &Connection, selection: &Selection) -> Result<Vec<Interval>> {
    let range = selection.range();
    let clause = "WHERE end_time >= ? AND start_time < ?";
    let mut rows = intervals::select(connection, clause, [range.start, range.end])?;
    let newest = rows.iter().max_by_key(|row| (row.belongs_to(&range), row.last));
    let mode = selection.mode.or(newest.map(|row| row.mode));
    rows.retain(|row| Some(row.mode) == mode);
    Ok(rows)
}

/// Rows that hold each sample of the selection once: the finest, unless there are too many. Also
/// whether they are few enough to keep every detail.
fn rows_to_add(connection: &Connection, selection: &Selection) -> Result<(Vec<Interval>, bool)> {
    let range = selection.range();
    let mut rows = overlapping(connection, selection)?;
    rows.retain(|row| row.belongs_to(&range));
    let finest = intervals::plan(&rows, |_| false);
    let entries = finest.iter().map(|row| row.entries).fold(0, i64::saturating_add);
    if selection.needs_threads() || entries <= DETAILED_ENTRIES {
        return Ok((finest, entries <= DETAILED_ENTRIES));
    }
    // A summary may stand in only if the finer rows that belong to the range make up all of it.
    let mut fine: Vec<_> = finest.into_iter().filter(|row| row.tier.has_threads()).collect();
    fine.sort_unstable_by_key(|row| row.first);
    let rows = intervals::plan(&rows, |summary| {
        let held = intervals::held_by(&fine, summary);
        held.iter().map(|row| row.recorded).fold(0, i64::saturating_add) == summary.recorded
    });
    Ok((rows, false))
}
