//! The `intervals` table: which stretch of time each row of counts stands for.

use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rusqlite::{Connection, Params, Row};

use super::counts::{Id, Tally};
use super::{Error, Result, parse_mode};
use crate::profile::Mode;

pub const MINUTE: i64 = 60_000_000_000;
pub const HOUR: i64 = 60 * MINUTE;

/// Nanoseconds since the epoch, clamped to what the store can hold.
pub fn nanos(time: SystemTime) -> i64 {
    span_nanos(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub fn span_nanos(span: Duration) -> i64 {
    i64::try_from(span.as_nanos()).unwrap_or(i64::MAX)
}

pub fn time(nanos: i64) -> SystemTime {
    UNIX_EPOCH + span(nanos)
}

pub fn span(nanos: i64) -> Duration {
    Duration::from_nanos(nanos.max(0) as u64)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    /// As the agent closed it.
    Interval,
    /// A minute's intervals, which it replaces.
    Minute,
    /// An hour without pids and threads, beside the finer rows: it makes long queries fast.
    Summary,
    /// A summary whose finer rows are gone.
    Hour,
}

impl Tier {
    const ALL: [Self; 4] = [Self::Interval, Self::Minute, Self::Summary, Self::Hour];

    pub fn name(self) -> &'static str {
        match self {
            Self::Interval => "interval",
            Self::Minute => "minute",
            Self::Summary => "summary",
            Self::Hour => "hour",
        }
    }

    pub fn has_threads(self) -> bool {
        matches!(self, Self::Interval | Self::Minute)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Interval {
    pub id: Id,
    pub tier: Tier,
    /// Sequence numbers give the order of writing, which no clock can disturb.
    pub first: i64,
    pub last: i64,
    pub start: i64,
    pub end: i64,
    pub recorded: i64,
    pub mode: Mode,
    pub period: i64,
    pub lost: i64,
    pub entries: i64,
}

impl Interval {
    pub fn middle(&self) -> i64 {
        self.start.midpoint(self.end)
    }

    pub fn overlap(&self, range: &Range<i64>) -> i64 {
        self.end.min(range.end).saturating_sub(self.start.max(range.start)).max(0)
    }

    /// An interval counts towards the range that holds its middle, so adjacent ranges add up. A
    /// range shorter than the interval gets the one that holds the range's middle.
    pub fn belongs_to(&self, range: &Range<i64>) -> bool {
        range.contains(&self.middle())
            || (self.start..self.end).contains(&range.start.midpoint(range.end))
    }

    /// One row for `self` and the `later` rows.
    pub fn joined(self, later: &[Self], tier: Tier) -> Self {
        later.iter().fold(Self { tier, ..self }, |sum, row| Self {
            last: row.last,
            start: sum.start.min(row.start),
            end: sum.end.max(row.end),
            recorded: sum.recorded.saturating_add(row.recorded),
            lost: sum.lost.saturating_add(row.lost),
            ..sum
        })
    }

    /// Adds the row, under a new id, with these counts.
    pub fn insert(&self, connection: &Connection, tally: Tally) -> Result<()> {
        let sql = "INSERT INTO intervals VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let id = connection.prepare_cached(sql)?.insert((
            self.tier.name(),
            self.first,
            self.last,
            self.start,
            self.end,
            self.recorded,
            self.mode.name(),
            self.period,
            self.lost,
            tally.entries() as i64,
        ))?;
        tally.insert(connection, id)
    }

    pub fn delete(&self, connection: &Connection) -> Result<()> {
        connection.prepare_cached("DELETE FROM intervals WHERE id = ?")?.execute([self.id])?;
        connection.prepare_cached("DELETE FROM counts WHERE id = ?")?.execute([self.id])?;
        Ok(())
    }

    fn from_row(row: &Row) -> Result<Self> {
        let text = |column| row.get_ref(column)?.as_str().map_err(Error::damaged);
        let tier = text(1)?;
        Ok(Self {
            id: row.get(0)?,
            tier: (Tier::ALL.into_iter().find(|known| known.name() == tier))
                .ok_or_else(|| Error::damaged(format!("`{tier}` is not a tier")))?,
            first: row.get(2)?,
            last: row.get(3)?,
            start: row.get(4)?,
            end: row.get(5)?,
            recorded: row.get(6)?,
            mode: parse_mode(text(7)?).map_err(Error::Damaged)?,
            period: row.get(8)?,
            lost: row.get(9)?,
            entries: row.get(10)?,
        })
    }
}

/// The rows that an SQL `clause` picks.
pub fn select(connection: &Connection, clause: &str, values: impl Params) -> Result<Vec<Interval>> {
    let mut select = connection.prepare_cached(&format!("SELECT * FROM intervals {clause}"))?;
    select.query_and_then(values, Interval::from_row)?.collect()
}

/// The rows of `rows`, which are in order of writing, that `summary` sums up.
pub fn held_by<'a>(rows: &'a [Interval], summary: &Interval) -> &'a [Interval] {
    let from = rows.partition_point(|row| row.first < summary.first);
    let rows = &rows[from..];
    &rows[..rows.partition_point(|row| row.last <= summary.last)]
}

/// Swaps finer rows for the summaries that `may_use` accepts. All rows are of one mode.
pub fn plan(rows: &[Interval], may_use: impl Fn(&Interval) -> bool) -> Vec<Interval> {
    let summaries = rows.iter().filter(|row| row.tier == Tier::Summary && may_use(row));
    let mut chosen: Vec<_> = summaries.copied().collect();
    chosen.sort_unstable_by_key(|row| row.first);
    let is_summed_up = |row: &Interval| {
        let next = chosen.partition_point(|summary| summary.last < row.last);
        chosen.get(next).is_some_and(|summary| summary.first <= row.first)
    };
    let rest = rows.iter().filter(|row| row.tier != Tier::Summary && !is_summed_up(row));
    let rest: Vec<_> = rest.copied().collect();
    chosen.extend(rest);
    chosen
}
