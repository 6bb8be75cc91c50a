//! What a recording says about the GIL, in words.

use std::collections::BTreeMap;

use crate::capture::Gil;
use crate::profile::{Profile, Text, label};

const MOST_FUNCTIONS: usize = 5;

pub fn notes(gil: &Gil, profile: &Profile) -> Vec<(Text, Text)> {
    let processes = profile.threads.iter().map(|thread| &thread.process);
    let versions: BTreeMap<_, _> = processes
        .filter_map(|process| Some((process.pid, process.labels.get(label::PYTHON)?)))
        .collect();
    if versions.is_empty() {
        return Vec::new();
    }
    if gil.held_seconds == 0.0 && versions.values().all(|version| version.ends_with('t')) {
        return vec![(
            "GIL".into(),
            "none: this is a free-threaded build running without it".into(),
        )];
    }
    // Each process has a GIL of its own.
    let time = profile.header.duration.as_secs_f64() * versions.len() as f64;
    let percent = |seconds: f64| format!("{:.1}%", 100.0 * seconds / time);
    let mut notes = vec![
        ("GIL held", format!("{} of the time", percent(gil.held_seconds.min(time)))),
        (
            "GIL waited for",
            format!("{} of the time, summed over threads", percent(gil.awaited_seconds)),
        ),
    ];
    let mut holders = Vec::from_iter(&gil.held_while_awaited);
    holders.sort_by(|a, b| b.1.total_cmp(a.1));
    let holders: Vec<_> = holders
        .iter()
        .take(MOST_FUNCTIONS)
        .map(|(name, seconds)| format!("{name} {}", percent(**seconds)))
        .collect();
    notes.extend((!holders.is_empty()).then(|| ("Held while others waited", holders.join(", "))));
    notes.into_iter().map(|(label, value)| (label.into(), value.into())).collect()
}
