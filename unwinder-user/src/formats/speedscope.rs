//! speedscope's JSON: a profile for each thread, with its samples in order of time.

use std::cmp::Reverse;
use std::io::{self, Write};

use indexmap::IndexSet;
use serde::Serialize;

use super::spelling;
use crate::profile::{FrameKind, Profile};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct File<'a> {
    #[serde(rename = "$schema")]
    schema: &'a str,
    exporter: &'a str,
    name: &'a str,
    active_profile_index: usize,
    shared: Shared<'a>,
    profiles: Vec<Track<'a>>,
}

#[derive(Serialize)]
struct Shared<'a> {
    frames: Vec<Frame<'a>>,
}

#[derive(Serialize, PartialEq, Eq, Hash)]
struct Frame<'a> {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Track<'a> {
    r#type: &'a str,
    name: String,
    unit: &'a str,
    start_value: f64,
    end_value: f64,
    samples: Vec<Vec<usize>>,
    weights: Vec<f64>,
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut frames = IndexSet::new();
    let indexes: Vec<_> = profile.frames.iter().map(|it| frames.insert_full(frame(it)).0).collect();
    let (unit, weight) = match profile.header.period.as_secs_f64() {
        0.0 => ("none", 1.0),
        seconds => ("seconds", seconds),
    };
    let track = |name| Track {
        r#type: "sampled",
        name,
        unit,
        start_value: 0.0,
        end_value: 0.0,
        samples: Vec::new(),
        weights: Vec::new(),
    };
    let mut tracks: Vec<_> = profile.threads.iter().map(spelling::thread).map(track).collect();
    for sample in &profile.samples {
        let track = &mut tracks[sample.thread.0 as usize];
        let stack = profile.stacks.root_first(sample.stack);
        track.samples.push(stack.iter().map(|id| indexes[id.0 as usize]).collect());
        track.weights.push(sample.count as f64 * weight);
        track.end_value += sample.count as f64 * weight;
    }
    tracks.retain(|track| !track.samples.is_empty());
    tracks.sort_by_key(|track| Reverse((track.end_value / weight).round() as u64));
    if tracks.is_empty() {
        tracks.push(track("no samples".into()));
    }
    let file = File {
        schema: "https://www.speedscope.app/file-format-schema.json",
        exporter: concat!("unwinder@", env!("CARGO_PKG_VERSION")),
        name: &profile.header.title,
        active_profile_index: 0,
        shared: Shared { frames: frames.into_iter().collect() },
        profiles: tracks,
    };
    Ok(serde_json::to_writer(out, &file)?)
}

fn frame(frame: &crate::profile::Frame) -> Frame<'_> {
    let mark = if frame.kind == FrameKind::Kernel { "_[k]" } else { "" };
    Frame {
        name: format!("{}{mark}", frame.name),
        file: frame.file.as_deref().or(frame.module.as_ref().map(|module| &*module.path)),
        line: Some(frame.line).filter(|&line| line > 0),
    }
}
