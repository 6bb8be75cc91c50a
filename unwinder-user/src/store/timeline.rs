//! Sampled time over the clock's time, from the totals of intervals alone.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use rusqlite::Connection;
use rustc_hash::FxHashMap;

use super::filter::value_of;
use super::intervals::{self, HOUR, Interval, span, time};
use super::loader::Loader;
use super::{Filter, Result, counts};
use crate::profile::Mode;

const MOST_STEPS: i64 = 240;
/// Further values are added up in one series.
const MOST_SERIES: usize = 100;
const SECOND: i64 = 1_000_000_000;
const STEP_SECONDS: [i64; 13] =
    [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 3 * 3600, 6 * 3600];

pub struct Timeline {
    pub mode: Mode,
    pub start: SystemTime,
    pub step: Duration,
    /// For each step, the seconds in which the agent was sampling.
    pub recorded: Vec<f64>,
    /// Largest first.
    pub series: Vec<Series>,
}

pub struct Series {
    /// The label's value; `None` for the sum of the smallest series.
    pub value: Option<String>,
    /// For each step, the sampled seconds.
    pub seconds: Vec<f64>,
}

pub fn draw(
    connection: &Connection,
    rows: &[Interval],
    range: Range<i64>,
    filter: &Filter,
    by: &str,
    needs_threads: bool,
) -> Result<Timeline> {
    let least = (range.end - range.start) / MOST_STEPS;
    let mut steps = STEP_SECONDS.into_iter().map(|seconds| seconds * SECOND);
    let step = steps.find(|&step| step >= least).unwrap_or((least / (24 * HOUR) + 1) * 24 * HOUR);
    let start = range.start - range.start % step;
    let length = ((range.end - start).max(0) as u64).div_ceil(step as u64) as usize;

    let mut loader = Loader::new(connection, filter).keeping_threads(needs_threads);
    let mut recorded = vec![0.0; length];
    let mut values = indexmap::IndexMap::<String, FxHashMap<usize, f64>>::new();
    let mut value_of_thread = FxHashMap::default();
    for row in intervals::plan(rows, |_| step >= HOUR && !needs_threads) {
        let shares = shares(&row, start, step, length);
        for &(index, share) in &shares {
            recorded[index] += share * row.recorded as f64 / SECOND as f64;
        }
        for (thread, count) in counts::totals(connection, row.id)? {
            let value = match value_of_thread.get(&thread) {
                Some(&known) => known,
                None => {
                    let value = loader.thread(thread)?.map(|it| value_of(it, by).into_owned());
                    let value = value.map(|value| {
                        let entry = values.entry(value);
                        let index = entry.index();
                        entry.or_default();
                        index
                    });
                    *value_of_thread.entry(thread).or_insert(value)
                }
            };
            let Some(value) = value else { continue };
            let seconds = count as f64 * row.period as f64 / SECOND as f64;
            for &(index, share) in &shares {
                *values[value].entry(index).or_default() += share * seconds;
            }
        }
    }
    Ok(Timeline {
        mode: rows.first().map(|row| row.mode).unwrap_or_default(),
        start: time(start),
        step: span(step),
        recorded,
        series: largest_first(values.into_iter().collect(), length),
    })
}

/// The steps that a row touches, each with the share of the row that lies in it.
fn shares(row: &Interval, start: i64, step: i64, length: usize) -> Vec<(usize, f64)> {
    let first = (row.start.saturating_sub(start).max(0) / step) as usize;
    let share = |index: usize| {
        let from = start.saturating_add(step.saturating_mul(index as i64));
        row.overlap(&(from..from.saturating_add(step))) as f64 / row.end.abs_diff(row.start) as f64
    };
    (first..length).map(|index| (index, share(index))).take_while(|&(_, it)| it > 0.0).collect()
}

fn largest_first(mut values: Vec<(String, FxHashMap<usize, f64>)>, length: usize) -> Vec<Series> {
    values.retain(|(_, steps)| !steps.is_empty());
    values.sort_by_cached_key(|(value, steps)| {
        (-(steps.values().sum::<f64>() * 1e6) as i64, value.clone())
    });
    let mut series = Vec::new();
    for (rank, (value, steps)) in values.into_iter().enumerate() {
        if rank <= MOST_SERIES {
            let value = (rank < MOST_SERIES).then_some(value);
            series.push(Series { value, seconds: vec![0.0; length] });
        }
        for (index, seconds) in steps {
            series[rank.min(MOST_SERIES)].seconds[index] += seconds;
        }
    }
    series
}
