//! The top functions, as a table for the terminal.

use std::cmp::Reverse;
use std::io::{self, Write};

use indexmap::IndexSet;

use super::spelling::{self, percent, thousands};
use crate::profile::Profile;

const ROWS_BY_SELF: usize = 30;
const ROWS_BY_TOTAL: usize = 15;

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut labels = IndexSet::new();
    let groups: Vec<_> =
        profile.frames.iter().map(|frame| labels.insert_full(spelling::frame(frame)).0).collect();
    let times = profile.times_by(labels.len(), |frame| groups[frame.0 as usize]);
    let mut rows: Vec<_> = times.into_iter().zip(&labels).collect();
    rows.sort_by_key(|&(time, label)| (Reverse(time.own), Reverse(time.total), label));
    let (top, rest) =
        rows.split_at(rows.partition_point(|(time, _)| time.own > 0).min(ROWS_BY_SELF));
    let mut callers = rest.to_vec();
    callers.sort_by_key(|&(time, label)| (Reverse(time.total), label));
    callers.truncate(ROWS_BY_TOTAL);

    if !profile.header.title.is_empty() {
        writeln!(out, "{}", spelling::printable(&profile.header.title))?;
    }
    writeln!(out, "{}", spelling::summary(profile))?;
    for (label, value) in &profile.notes {
        writeln!(out, "{}: {}", spelling::printable(label), spelling::printable(value))?;
    }
    let samples = profile.sample_count();
    for (heading, rows) in [("Function", top), ("Other functions, by total", &callers)] {
        if !rows.is_empty() {
            writeln!(out, "\n{:>7} {:>7} {:>10}  {heading}", "Self", "Total", "Samples")?;
        }
        for (time, label) in rows {
            let (own, total) = (percent(time.own, samples), percent(time.total, samples));
            writeln!(out, "{own:>7} {total:>7} {:>10}  {label}", thousands(time.own))?;
        }
    }
    Ok(())
}
