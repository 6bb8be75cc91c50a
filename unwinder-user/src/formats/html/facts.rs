//! What the page's header says about a recording.

use std::collections::BTreeSet;
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;

use crate::formats::spelling::{percent, thousands};
use crate::profile::{FrameKind, Pair, Profile, label, share};

/// A smaller share of complete stacks is flagged.
const TRUSTWORTHY: f64 = 0.99;
/// More would crowd the header of a whole host.
const MOST_BUILDS: usize = 3;
/// The year 9999, past which a time has no RFC 3339 form.
const LATEST: Duration = Duration::from_secs(253_402_300_799);

#[derive(Serialize)]
pub struct Fact {
    label: String,
    value: String,
    warning: bool,
}

fn fact(label: &str, value: String) -> Fact {
    Fact { label: label.into(), value, warning: false }
}

pub fn of_recording(profile: &Profile) -> Vec<Fact> {
    let header = &profile.header;
    let processes = profile.threads.iter().map(|thread| &thread.process);
    let versions = processes.filter_map(|process| Some(&**process.labels.get(label::PYTHON)?));
    let versions = Vec::from_iter(BTreeSet::from_iter(versions));
    let modules = profile.frames.iter().filter_map(|frame| frame.module.as_deref());
    let builds = modules.filter(|module| module.is_interpreter).map(|module| &*module.path);
    let builds = Vec::from_iter(BTreeSet::from_iter(builds));
    let ran = |kind| profile.frames.iter().any(|frame| frame.kind == kind);
    let modes = [(FrameKind::Jit, "JIT"), (FrameKind::Trampoline, "perf trampolines")];
    let modes: Vec<_> =
        modes.iter().filter(|(kind, _)| ran(*kind)).map(|(_, name)| *name).collect();
    let start = header.start.filter(|&start| (UNIX_EPOCH..UNIX_EPOCH + LATEST).contains(&start));
    let (samples, complete) = (profile.sample_count(), profile.complete_count());
    let rate = || format!("{:.0} Hz", 1.0 / header.period.as_secs_f64());
    let duration = || format!("{:.2} s", header.duration.as_secs_f64());
    let facts = [
        (!versions.is_empty()).then(|| fact("CPython", versions.join(", "))),
        (1..=MOST_BUILDS).contains(&builds.len()).then(|| fact("Build", builds.join(", "))),
        (!modes.is_empty()).then(|| fact("Ran with", modes.join(", "))),
        (!header.period.is_zero()).then(|| fact("Mode", header.mode.name().into())),
        (!header.period.is_zero()).then(|| fact("Rate", rate())),
        start.map(|start| fact("Start", humantime::format_rfc3339_seconds(start).to_string())),
        (!header.duration.is_zero()).then(|| fact("Duration", duration())),
        Some(fact("Samples", thousands(samples))),
        Some(Fact {
            warning: share(complete, samples) < TRUSTWORTHY,
            ..fact("Complete", percent(complete, samples))
        }),
        Some(Fact { warning: header.lost > 0, ..fact("Lost", thousands(header.lost)) }),
    ];
    let notes = profile.notes.iter().map(|(label, value)| fact(label, value.to_string()));
    facts.into_iter().flatten().chain(notes).collect()
}

pub fn of_pair(pair: &Pair, notes: &[(&str, String)]) -> Vec<Fact> {
    let sides = pair.headers.iter().zip(Pair::split(&pair.both)).map(|(header, side)| {
        let samples = side.sample_count();
        let complete = percent(side.complete_count(), samples);
        fact(&header.title, format!("{} samples, {complete} complete", thousands(samples)))
    });
    sides.chain(notes.iter().map(|(label, value)| fact(label, value.clone()))).collect()
}
