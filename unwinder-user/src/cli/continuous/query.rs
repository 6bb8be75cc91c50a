//! `unwinder query`: the profile of a stretch of the store.

use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Result, bail};

use super::store::{StoreArgs, explain};
use crate::agent::values::{moment, spell_moment};
use crate::cli::files::OutputArgs;
use crate::cli::launch::Caller;
use crate::profile::Mode;
use crate::store::{self, Condition, Filter, Reader, Selection, key, parse_mode};

const MOST_HINTS: usize = 12;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    store: StoreArgs,
    /// The start: a time ago (2h), a local time (03:12, "2026-01-31 03:12") or RFC 3339
    /// [default: the oldest data]
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<SystemTime>,
    /// The end [default: the newest data]
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<SystemTime>,
    /// Only samples with this label, or with K!=V without it; may be repeated. Keys: service, host,
    /// container, pod, python, executable, cgroup, process, pid, thread, and the agent's --label
    #[arg(long = "where", value_name = "K=V")]
    conditions: Vec<Condition>,
    /// cpu, wall, off-cpu, gil or gil-wait [default: what the agent recorded last]
    #[arg(long, value_parser = parse_mode)]
    mode: Option<Mode>,
    /// Faster on a long range: keep the N most common stacks, and end the others in `[rare stacks]`
    #[arg(long, value_name = "N")]
    max_stacks: Option<usize>,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let Args { store, since, until, conditions, mode, max_stacks, output } = args;
    if let Some((since, until)) = since.zip(until).filter(|(since, until)| since >= until) {
        let (since, until) = (spell_moment(since), spell_moment(until));
        let why = format!("--since ({since}) must be earlier than --until ({until})\n");
        clap::Error::raw(clap::error::ErrorKind::ValueValidation, why).exit();
    }
    let folder = store.folder(None);
    let explain = |error| explain(&folder, error);
    let reader = Reader::open(&folder).map_err(explain)?;
    let outputs = output.prepare("profile", Caller::find(false).map(Caller::ids))?;
    let needs_threads = output.tells_owners_apart();
    let selection =
        Selection { since, until, mode, filter: Filter(conditions), needs_threads, max_stacks };
    let answer = reader.profile(&selection).map_err(explain)?;
    if answer.lacks_threads {
        eprintln!("warning: part of that range is over 8 days old, and has no pids or threads");
    }
    let profile = answer.profile;
    let Some(start) = profile.header.start.filter(|_| !profile.samples.is_empty()) else {
        bail!("no sample matches; {}", what_there_is(&reader, selection).map_err(explain)?);
    };
    let written = outputs.write(&profile)?.join(", ");
    let (from, to) = (spell_moment(start), spell_moment(start + profile.header.duration));
    eprintln!("Wrote {written}: {} samples from {from} to {to}", profile.sample_count());
    Ok(ExitCode::SUCCESS)
}

/// Helps with a selection that found nothing.
fn what_there_is(reader: &Reader, mut selection: Selection) -> store::Result<String> {
    let Some(extent) = reader.extent()? else {
        return Ok("the agent has not stored an interval yet".into());
    };
    let conditions = std::mem::take(&mut selection.filter).0;
    let labels = reader.labels(&selection)?;
    let wanted = conditions.iter().filter(|it| !it.is_negated && !key::needs_threads(&it.key));
    let mut hints = wanted.filter_map(|Condition { key, value, .. }| match labels.get(key) {
        _ if labels.is_empty() => None,
        None => Some(format!("the labels in that range are {}", some_of(labels.keys()))),
        Some(values) if values.contains(value) => None,
        Some(values) => Some(format!("in that range, {key} is one of {}", some_of(values.iter()))),
    });
    Ok(hints.next().unwrap_or_else(|| {
        format!(
            "the store runs from {} to {}",
            spell_moment(extent.start),
            spell_moment(extent.end)
        )
    }))
}

fn some_of<'a>(values: impl ExactSizeIterator<Item = &'a String>) -> String {
    let more = values.len().saturating_sub(MOST_HINTS);
    let shown: Vec<_> = values.take(MOST_HINTS).map(|it| it.escape_debug().to_string()).collect();
    shown.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}
