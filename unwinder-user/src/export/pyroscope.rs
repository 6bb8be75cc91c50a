//! Pyroscope's push API: a pprof profile for each set of labels.

use std::collections::BTreeMap;
use std::time::Duration;

use prost::Message;

use super::request::{Body, content_id};
use crate::formats::pprof;
use crate::profile::{Frame, FrameId, Mode, Process, Profile, Sample, Thread, ThreadId, label};

// The server's default limits.
const MOST_SAMPLES: usize = 16_000;
const MOST_FRAMES: usize = 1_000;
const MOST_LABELS: usize = 30;
const LONGEST_VALUE: usize = 2_048;

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct RawSample {
    #[prost(bytes = "vec", tag = "1")]
    raw_profile: Vec<u8>,
    #[prost(string, tag = "2")]
    id: String,
}

/// Keeps the leaf end of each stack that is too deep, under a root that says so.
pub fn cut_deep_stacks(profile: &mut Profile) {
    let cut = FrameId(profile.frames.len() as u32);
    profile.frames.push(Frame::incomplete("export-depth"));
    for sample in &mut profile.samples {
        if profile.stacks.leaf_first(sample.stack).nth(MOST_FRAMES).is_some() {
            let kept: Vec<_> =
                profile.stacks.leaf_first(sample.stack).take(MOST_FRAMES - 1).collect();
            sample.stack = profile.stacks.intern(kept.into_iter().chain([cut]).rev());
        }
    }
}

/// The request for `samples`, the `part`th of `profile`; `None` if they are too many for one.
pub fn encode(profile: &mut Profile, samples: &[Sample], part: u64) -> Option<Body> {
    let mut by_labels = BTreeMap::<_, Vec<Sample>>::new();
    for of_thread in samples.chunk_by(|a, b| a.thread == b.thread) {
        let labels = labels(&profile.thread(of_thread[0].thread).process, profile.header.mode);
        let anonymous = of_thread.iter().map(|&it| Sample { thread: ThreadId(0), ..it });
        by_labels.entry(labels).or_default().extend(anonymous);
    }
    if by_labels.values().any(|samples| samples.len() > MOST_SAMPLES) {
        return None;
    }
    // Pyroscope makes a series of each pid or thread that it sees, so it is shown none.
    let threads = std::mem::replace(&mut profile.threads, vec![Thread::default()]);
    // It takes profiles of one series with the same millisecond for copies of each other.
    let start = profile.header.start;
    profile.header.start = start.map(|start| start + Duration::from_millis(part));
    let (mut request, mut profile_bytes) = (PushRequest::default(), 0);
    for (labels, samples) in by_labels {
        profile.samples = samples;
        let raw_profile = pprof::encode(profile);
        profile_bytes += gunzipped_length(&raw_profile);
        let id = uuid(content_id((&labels, &raw_profile)));
        request.series.push(Series {
            labels: labels.into_iter().map(|(name, value)| Label { name, value }).collect(),
            samples: vec![RawSample { raw_profile, id }],
        });
    }
    (profile.threads, profile.header.start, profile.samples) = (threads, start, Vec::new());
    let bytes = request.encode_to_vec();
    Some(Body { unpacked: bytes.len().max(profile_bytes), bytes })
}

fn labels(process: &Process, mode: Mode) -> BTreeMap<String, String> {
    let name = match mode {
        Mode::Cpu => "process_cpu".into(),
        other => other.name().replace('-', "_"),
    };
    let service = [process.labels.get(label::SERVICE), Some(&process.name)];
    let service = service.into_iter().flatten().find(|name| !name.is_empty());
    // Each login session and each container has a cgroup of its own: too many series.
    let others = (process.labels.iter())
        .filter(|(key, value)| {
            ![label::SERVICE, label::CGROUP].contains(&&***key) && !value.is_empty()
        })
        .map(|(key, value)| (label_name(key), &**value));
    let required = [("__name__", &*name), ("service_name", service.map_or("unknown", |it| it))];
    (others.take(MOST_LABELS - required.len()))
        .chain(required.map(|(key, value)| (key.to_owned(), value)))
        .map(|(key, value)| (key, value[..value.floor_char_boundary(LONGEST_VALUE)].into()))
        .collect()
}

fn label_name(key: &str) -> String {
    let name = key.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    if name.starts_with(|it: char| it.is_ascii_alphabetic()) { name } else { format!("x{name}") }
}

/// gzip ends in the length of what it holds.
fn gunzipped_length(gzip: &[u8]) -> usize {
    gzip.last_chunk().map_or(0, |&length| u32::from_le_bytes(length) as usize)
}

fn uuid(id: u128) -> String {
    let hex = format!("{id:032x}");
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &hex[group]).join("-")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::testing::{interval, thread};

    #[test]
    fn a_stack_beyond_the_servers_depth_keeps_its_leaf_end() {
        let deep = format!("root;{}leaf", "step;".repeat(MOST_FRAMES));
        let mut profile = interval(0, &[("api", 1, &deep, 3)]);
        cut_deep_stacks(&mut profile);
        let frames = profile.stacks.root_first(profile.samples[0].stack);
        let ends = [0, frames.len() - 1].map(|depth| &*profile.frame(frames[depth]).name);
        assert_eq!((frames.len(), ends), (MOST_FRAMES, ["[incomplete: export-depth]", "leaf"]));
    }

    #[test]
    fn a_profile_beyond_the_servers_count_of_samples_must_be_split() {
        let stacks: Vec<_> = (0..=MOST_SAMPLES).map(|leaf| leaf.to_string()).collect();
        let mut profile =
            interval(0, &Vec::from_iter(stacks.iter().map(|it| ("api", 1, &**it, 1))));
        let samples = std::mem::take(&mut profile.samples);
        assert!(encode(&mut profile, &samples, 0).is_none());
        assert!(encode(&mut profile, &samples[1..], 0).is_some());
    }

    #[test]
    fn labels_fit_the_servers_limits_and_keep_the_required_ones() {
        let mut process = Process::clone(&thread("api", 1).process);
        process.labels.extend((0..40).map(|n| (format!("a.{n}").into(), "é".repeat(2000).into())));
        let labels = labels(&process, Mode::GilWait);
        assert_eq!((labels.len(), labels["a_0"].len()), (MOST_LABELS, LONGEST_VALUE));
        assert_eq!([&labels["__name__"], &labels["service_name"]], ["gil_wait", "api"]);
    }
}
