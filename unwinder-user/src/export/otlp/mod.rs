//! OTLP profiles: one resource a process, with the semantic conventions' attribute names.

mod messages;

use std::collections::BTreeMap;
use std::hash::Hash;

use indexmap::{IndexMap, IndexSet};
use prost::Message;
use rustc_hash::FxBuildHasher;

use self::messages::{self as pb, AnyValue, Value};
use super::request::{Body, content_id};
use crate::profile::{Frame, FrameKind, Mode, Process, Profile, Sample, StackId, Thread, label};
use crate::store::{key, nanos};

/// The request for `samples`, which are of `profile` and in order of thread and stack.
pub fn encode(profile: &Profile, samples: &[Sample]) -> Body {
    let header = &profile.header;
    let mut tables = Tables { frames: vec![0; profile.frames.len()], ..Tables::default() };
    let period = i64::try_from(header.period.as_nanos()).unwrap_or(i64::MAX);
    let period_type = tables.value_type(&header.mode.name().replace('-', "_"), "nanoseconds");
    // Back ends know CPU profiles as counts of samples, and the others as time.
    let (sample_type, weight) = match header.mode {
        Mode::Cpu => (tables.value_type("samples", "count"), 1),
        _ => (period_type, period),
    };
    let mut by_process = IndexMap::<&Process, Vec<pb::Sample>, FxBuildHasher>::default();
    for of_thread in samples.chunk_by(|a, b| a.thread == b.thread) {
        let thread = profile.thread(of_thread[0].thread);
        let attributes = tables.thread_attributes(thread);
        let encoded = of_thread.chunk_by(|a, b| a.stack == b.stack).map(|same| {
            let count = same.iter().map(|sample| sample.count).sum::<u64>() as i64;
            pb::Sample {
                stack: tables.stack(profile, same[0].stack),
                attributes: attributes.clone(),
                values: vec![count.saturating_mul(weight)],
            }
        });
        by_process.entry(&thread.process).or_default().extend(encoded);
    }
    let resource_profiles = by_process.into_iter().map(|(process, encoded)| {
        let resource = resource(process);
        let mut profile = pb::Profile {
            sample_type: Some(sample_type),
            samples: encoded,
            time_unix_nano: header.start.map_or(0, nanos) as u64,
            duration_nano: header.duration.as_nanos() as u64,
            period_type: Some(period_type),
            period,
            profile_id: Vec::new(),
        };
        let part = samples.first().map(|first| (first.thread, first.stack));
        profile.profile_id = content_id((&resource, &profile, part)).to_be_bytes().into();
        let scope =
            pb::Scope { name: "unwinder".into(), version: env!("CARGO_PKG_VERSION").into() };
        pb::ResourceProfiles {
            resource: Some(resource),
            scope_profiles: vec![pb::ScopeProfiles { scope: Some(scope), profiles: vec![profile] }],
        }
    });
    let resource_profiles = resource_profiles.collect();
    let request = pb::ExportRequest { resource_profiles, dictionary: Some(tables.finish()) };
    let bytes = request.encode_to_vec();
    Body { unpacked: bytes.len(), bytes }
}

/// What a successful answer says was rejected, if anything.
pub fn rejection(answer: &[u8]) -> Option<String> {
    let partial = pb::ExportResponse::decode(answer).ok()?.partial_success?;
    let pb::PartialSuccess { rejected_profiles, error_message } = partial;
    (rejected_profiles > 0).then(|| format!("{rejected_profiles} rejected: {error_message}"))
}

fn resource(process: &Process) -> pb::Resource {
    let mut attributes = BTreeMap::from([
        ("service.name", text(&process.name)),
        ("process.executable.name", text(&process.name)),
    ]);
    if process.pid != 0 {
        attributes.insert("process.pid", Value::Integer(process.pid.into()));
    }
    for (name, value) in &process.labels {
        let name = match &**name {
            key::HOST => "host.name",
            label::SERVICE => "service.name",
            label::CGROUP => "process.linux.cgroup",
            label::CONTAINER => "container.id",
            label::POD => "k8s.pod.uid",
            label::EXECUTABLE => {
                attributes.insert("process.executable.name", text(base_name(value)));
                "process.executable.path"
            }
            label::PYTHON => {
                attributes.insert("process.runtime.name", text("cpython"));
                "process.runtime.version"
            }
            own => own,
        };
        attributes.insert(name, text(value));
    }
    let attributes = attributes.into_iter().map(|(key, value)| pb::KeyValue {
        key: key.into(),
        value: Some(AnyValue { value: Some(value) }),
    });
    pb::Resource { attributes: attributes.collect() }
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn text(text: &str) -> Value {
    Value::Text(text.into())
}

/// A table of the dictionary, in which each entry stands once and the zero value stands first.
struct Table<T>(IndexSet<T, FxBuildHasher>);

impl<T: Default + Hash + Eq> Default for Table<T> {
    fn default() -> Self {
        Self(IndexSet::from_iter([T::default()]))
    }
}

impl<T: Hash + Eq> Table<T> {
    fn index(&mut self, entry: T) -> i32 {
        self.0.insert_full(entry).0 as i32
    }

    fn finish(self) -> Vec<T> {
        self.0.into_iter().collect()
    }
}

#[derive(Default)]
struct Tables {
    /// The location of each of the profile's frames, or zero until it is needed.
    frames: Vec<i32>,
    strings: Table<String>,
    attributes: Table<pb::Attribute>,
    mappings: Table<pb::Mapping>,
    functions: Table<pb::Function>,
    locations: Table<pb::Location>,
    stacks: Table<pb::Stack>,
}

impl Tables {
    fn string(&mut self, text: &str) -> i32 {
        let known = self.strings.0.get_index_of(text);
        known.map_or_else(|| self.strings.index(text.into()), |index| index as i32)
    }

    fn value_type(&mut self, name: &str, unit: &str) -> pb::ValueType {
        pb::ValueType { name: self.string(name), unit: self.string(unit) }
    }

    fn attribute(&mut self, key: &str, value: Value) -> i32 {
        let key = self.string(key);
        self.attributes.index(pb::Attribute { key, value: Some(AnyValue { value: Some(value) }) })
    }

    fn thread_attributes(&mut self, thread: &Thread) -> Vec<i32> {
        vec![
            self.attribute("thread.id", Value::Integer(thread.tid.into())),
            self.attribute("thread.name", text(&thread.name)),
        ]
    }

    fn stack(&mut self, profile: &Profile, stack: StackId) -> i32 {
        let locations = profile.stacks.leaf_first(stack).map(|id| {
            if self.frames[id.0 as usize] == 0 {
                self.frames[id.0 as usize] = self.location(profile.frame(id));
            }
            self.frames[id.0 as usize]
        });
        let locations = locations.collect();
        self.stacks.index(pb::Stack { locations })
    }

    fn location(&mut self, frame: &Frame) -> i32 {
        let function = pb::Function {
            name: self.string(&frame.name),
            filename: self.string(frame.file.as_deref().unwrap_or_default()),
            start_line: frame.first_line.into(),
        };
        let line = pb::Line { function: self.functions.index(function), line: frame.line.into() };
        let mapping = frame.module.as_ref().map_or(0, |module| {
            let build_id = module.build_id.as_deref().map(text);
            let build_id = build_id.map(|id| self.attribute("process.executable.build_id.gnu", id));
            let filename = self.string(&module.path);
            self.mappings.index(pb::Mapping { filename, attributes: Vec::from_iter(build_id) })
        });
        let frame_type = match frame.kind {
            FrameKind::Python => Some("cpython"),
            FrameKind::Kernel => Some("kernel"),
            FrameKind::Incomplete | FrameKind::Label => None,
            _ => Some("native"),
        };
        let frame_type = frame_type.map(|name| self.attribute("profile.frame.type", text(name)));
        self.locations.index(pb::Location {
            mapping,
            address: frame.address,
            lines: vec![line],
            attributes: Vec::from_iter(frame_type),
        })
    }

    fn finish(self) -> pb::Dictionary {
        pb::Dictionary {
            mappings: self.mappings.finish(),
            locations: self.locations.finish(),
            functions: self.functions.finish(),
            links: vec![pb::Link {}],
            strings: self.strings.finish(),
            attributes: self.attributes.finish(),
            stacks: self.stacks.finish(),
        }
    }
}
