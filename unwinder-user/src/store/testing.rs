//! Small profiles and stores for tests.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{Filter, Reader, Retention, Selection, Writer};
use crate::profile::{Frame, FrameKind, Header, Process, Profile, ProfileBuilder, Sample, Thread};

pub const FOREVER: Retention = Retention { age: Duration::MAX, bytes: 1 << 40 };
pub const PERIOD: Duration = Duration::from_millis(50);

/// Seconds after 2026-01-01T00:00:00Z.
pub fn at(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_767_225_600 + seconds)
}

pub fn thread(service: &str, pid: u32) -> Thread {
    let labels = BTreeMap::from([("service".into(), service.into())]);
    let process = Arc::new(Process { pid, name: "python".into(), labels });
    Thread { process, tid: pid, name: "main".into() }
}

pub fn header(start: u64, seconds: u64) -> Header {
    let (start, duration) = (Some(at(start)), Duration::from_secs(seconds));
    Header { start, duration, period: PERIOD, ..Header::default() }
}

/// Ten seconds of samples, each given as service, pid, frames joined by `;`, and count.
pub fn interval(start: u64, samples: &[(&str, u32, &str, u64)]) -> Profile {
    let mut builder = ProfileBuilder::default();
    for &(service, pid, stack, count) in samples {
        let frames =
            stack.split(';').map(|name| builder.frame(Frame::new(FrameKind::Python, name)));
        let frames: Vec<_> = frames.collect();
        let (stack, thread) = (builder.stacks.intern(frames), builder.thread(thread(service, pid)));
        builder.add(Sample { stack, thread, time: 0, count });
    }
    builder.finish(header(start, 10))
}

pub fn store_of(profiles: &[Profile]) -> (tempfile::TempDir, Writer) {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = Writer::open(folder.path(), FOREVER).unwrap();
    profiles.iter().for_each(|profile| writer.append(profile).unwrap());
    (folder, writer)
}

pub fn between(since: u64, until: u64, conditions: &[&str]) -> Selection {
    let filter = Filter(conditions.iter().map(|text| text.parse().unwrap()).collect());
    Selection { since: Some(at(since)), until: Some(at(until)), filter, ..Selection::default() }
}

pub fn query(folder: &Path, selection: &Selection) -> Profile {
    Reader::open(folder).unwrap().profile(selection).unwrap().profile
}

/// Every sample, with nothing left out, in an order that no id affects.
pub fn contents(profile: &Profile) -> BTreeMap<String, u64> {
    let mut contents = BTreeMap::new();
    for sample in &profile.samples {
        let frames: Vec<_> =
            profile.stacks.leaf_first(sample.stack).map(|id| profile.frame(id)).collect();
        let key = format!("{:?} {frames:?}", profile.thread(sample.thread));
        *contents.entry(key).or_default() += sample.count;
    }
    contents
}
