//! From a profile to pprof.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::UNIX_EPOCH;

use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::IndexSet;
use prost::Message;
use rustc_hash::FxBuildHasher;

use super::messages::{self as pb, key};
use crate::profile::{Frame, FrameId, FrameKind, Profile, StackId, Thread};

/// Gzipped pprof of the stacks as they stand, with one sample for each stack of each thread.
pub fn encode(profile: &Profile) -> Vec<u8> {
    gzip(&message(profile).encode_to_vec())
}

pub(super) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("a vector takes any write")
}

pub(super) fn message(profile: &Profile) -> pb::Profile {
    let header = &profile.header;
    let mut tables = Tables::default();
    tables.string("");
    let period = signed(header.period.as_nanos());
    let time = tables.value_type(&header.mode.name().replace('-', "_"), "nanoseconds");
    let mut sample_types = vec![tables.value_type("samples", "count")];
    sample_types.extend((period > 0).then_some(time));

    let mut counts = BTreeMap::<_, u64>::new();
    for sample in &profile.samples {
        *counts.entry((sample.thread, sample.stack)).or_default() += sample.count;
    }
    let mut labels = vec![None; profile.threads.len()];
    let mut samples = Vec::with_capacity(counts.len());
    for ((thread, stack), count) in counts {
        let labels =
            labels[thread.0 as usize].get_or_insert_with(|| tables.labels(profile.thread(thread)));
        let count = signed(count.into());
        samples.push(pb::Sample {
            locations: tables.stack(profile, stack),
            values: [count, count.saturating_mul(period)][..sample_types.len()].to_vec(),
            labels: labels.clone(),
        });
    }

    let locations = std::mem::take(&mut tables.locations).into_iter().zip(1..);
    let locations = locations.map(|(frames, id)| tables.location(profile, id, &frames)).collect();
    let comments = Vec::from_iter((!header.title.is_empty()).then(|| tables.string(&header.title)));
    let start = header.start.and_then(|start| start.duration_since(UNIX_EPOCH).ok());
    pb::Profile {
        sample_types,
        samples,
        locations,
        mappings: (tables.mappings.into_iter().zip(1..)).map(mapping).collect(),
        functions: (tables.functions.into_iter().zip(1..))
            .map(|((name, file, first_line), id)| pb::Function {
                id,
                name,
                system_name: 0,
                file,
                first_line,
            })
            .collect(),
        strings: tables.strings.into_iter().collect(),
        time_nanos: start.map_or(0, |start| signed(start.as_nanos())),
        duration_nanos: signed(header.duration.as_nanos()),
        period_type: Some(time),
        period,
        comments,
    }
}

fn signed(number: u128) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// Addresses are those of the file, so every mapping starts at zero. They are named already, which
/// keeps readers from looking for the file.
fn mapping(((file, build_id), id): ((i64, i64), u64)) -> pb::Mapping {
    pb::Mapping {
        id,
        start: 0,
        limit: i64::MAX as u64,
        offset: 0,
        file,
        build_id,
        has_functions: true,
    }
}

#[derive(Default)]
struct Tables {
    strings: IndexSet<String, FxBuildHasher>,
    /// File and build id.
    mappings: IndexSet<(i64, i64), FxBuildHasher>,
    /// Name, file and first line.
    functions: IndexSet<(i64, i64, i64), FxBuildHasher>,
    /// Inlined frames, then the frame that holds them.
    locations: IndexSet<Vec<FrameId>, FxBuildHasher>,
}

impl Tables {
    fn string(&mut self, text: &str) -> i64 {
        let known = self.strings.get_index_of(text);
        known.unwrap_or_else(|| self.strings.insert_full(text.into()).0) as i64
    }

    fn value_type(&mut self, name: &str, unit: &str) -> pb::ValueType {
        pb::ValueType { name: self.string(name), unit: self.string(unit) }
    }

    fn labels(&mut self, thread: &Thread) -> Vec<pb::Label> {
        let process = &thread.process;
        let mut labels = Vec::new();
        for (key, number) in [(key::PID, process.pid), (key::TID, thread.tid)] {
            if number != 0 {
                labels.push(pb::Label { key: self.string(key), text: 0, number: number.into() });
            }
        }
        let names = [(key::PROCESS, &process.name), (key::THREAD, &thread.name)];
        for (key, text) in names.into_iter().chain(process.labels.iter().map(|(k, v)| (&**k, v))) {
            if !text.is_empty() {
                labels.push(pb::Label {
                    key: self.string(key),
                    text: self.string(text),
                    number: 0,
                });
            }
        }
        labels
    }

    fn stack(&mut self, profile: &Profile, stack: StackId) -> Vec<u64> {
        let frames: Vec<_> = profile.stacks.leaf_first(stack).collect();
        let holds = |callee: &FrameId, caller: &FrameId| {
            let (callee, caller) = (profile.frame(*callee), profile.frame(*caller));
            callee.inlined && callee.kind == caller.kind && callee.module == caller.module
        };
        let id = |frames: &[FrameId]| {
            let known = self.locations.get_index_of(frames);
            known.unwrap_or_else(|| self.locations.insert_full(frames.to_vec()).0) as u64 + 1
        };
        frames.chunk_by(holds).map(id).collect()
    }

    fn location(&mut self, profile: &Profile, id: u64, frames: &[FrameId]) -> pb::Location {
        let leaf = profile.frame(frames[0]);
        let lines = frames.iter().map(|&frame| self.line(profile.frame(frame))).collect();
        pb::Location { id, mapping: self.mapping(leaf), address: leaf.address, lines }
    }

    fn mapping(&mut self, frame: &Frame) -> u64 {
        let mapping = match (frame.kind, &frame.module) {
            (FrameKind::Native, Some(module)) => {
                (self.string(&module.path), self.string(module.build_id.as_deref().unwrap_or("")))
            }
            (kind, _) => (self.string(&pb::mapping_name(kind)), 0),
        };
        self.mappings.insert_full(mapping).0 as u64 + 1
    }

    fn line(&mut self, frame: &Frame) -> pb::Line {
        let file = self.string(frame.file.as_deref().unwrap_or(""));
        let function = (self.string(&frame.name), file, frame.first_line.into());
        pb::Line {
            function: self.functions.insert_full(function).0 as u64 + 1,
            line: frame.line.into(),
        }
    }
}
