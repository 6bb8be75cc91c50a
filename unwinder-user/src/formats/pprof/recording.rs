//! All of a profile, in fields of pprof's outermost message that its schema does not use.
//!
//! pprof has no place for a timeline, for source text or for frames that a view hides. Each entry
//! here refers only to earlier ones, by position. A change of meaning needs new tags.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use indexmap::IndexSet;
use prost::Message;

use super::fields::{self, Field, known};
use super::messages as pb;
use crate::formats::error::{Fault, ReadError};
use crate::formats::intake::Intake;
use crate::formats::limits;
use crate::profile::{self, FrameId, FrameKind, Mode, Process, Profile, StackId, ThreadId};

const HEADER: u64 = 1900;
const MODULE: u64 = 1901;
const FRAME: u64 = 1902;
const NODE: u64 = 1903;
const THREAD: u64 = 1904;
const SAMPLE: u64 = 1905;
const SOURCE: u64 = 1906;
const NOTE: u64 = 1907;

#[derive(Message)]
struct Header {
    #[prost(string, tag = "1")]
    title: String,
    #[prost(string, tag = "2")]
    mode: String,
    #[prost(uint64, tag = "3")]
    period: u64,
    #[prost(uint64, tag = "4")]
    start: u64,
    #[prost(uint64, tag = "5")]
    duration: u64,
    #[prost(uint64, tag = "6")]
    lost: u64,
}

#[derive(Message)]
struct Module {
    #[prost(string, tag = "1")]
    path: String,
    #[prost(string, optional, tag = "2")]
    build_id: Option<String>,
    #[prost(bool, tag = "3")]
    is_interpreter: bool,
}

#[derive(Message)]
struct Frame {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, optional, tag = "3")]
    file: Option<String>,
    #[prost(uint32, tag = "4")]
    line: u32,
    #[prost(uint32, tag = "5")]
    first_line: u32,
    #[prost(uint32, optional, tag = "6")]
    module: Option<u32>,
    #[prost(uint64, tag = "7")]
    address: u64,
    #[prost(bool, tag = "8")]
    inlined: bool,
}

#[derive(Message)]
struct Node {
    /// How many nodes lie between this one and its callers.
    #[prost(uint32, tag = "1")]
    gap: u32,
    #[prost(uint32, tag = "2")]
    frame: u32,
}

#[derive(Message)]
struct Thread {
    #[prost(uint32, tag = "1")]
    tid: u32,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(uint32, tag = "3")]
    pid: u32,
    #[prost(string, tag = "4")]
    process: String,
    #[prost(btree_map = "string, string", tag = "5")]
    labels: BTreeMap<String, String>,
}

#[derive(Message)]
struct Sample {
    #[prost(uint32, tag = "1")]
    stack: u32,
    #[prost(uint32, tag = "2")]
    thread: u32,
    /// Nanoseconds since the sample before.
    #[prost(uint64, tag = "3")]
    delay: u64,
    #[prost(uint64, tag = "4")]
    count: u64,
}

#[derive(Message)]
struct Note {
    #[prost(string, tag = "1")]
    label: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct Source {
    #[prost(string, tag = "1")]
    file: String,
    #[prost(string, tag = "2")]
    text: String,
}

pub fn append(profile: &Profile, out: &mut Vec<u8>) {
    put(out, HEADER, header(&profile.header));
    let mut modules = IndexSet::new();
    for frame in &profile.frames {
        let module = frame.module.as_ref().map(|module| {
            let (index, is_new) = modules.insert_full(module);
            if is_new {
                let (path, is_interpreter) = (module.path.to_string(), module.is_interpreter);
                let build_id = module.build_id.as_deref().map(String::from);
                put(out, MODULE, Module { path, build_id, is_interpreter });
            }
            index as u32
        });
        let profile::Frame { line, first_line, address, inlined, .. } = *frame;
        let (kind, name) = (frame.kind.name().into(), frame.name.to_string());
        let file = frame.file.as_deref().map(String::from);
        put(out, FRAME, Frame { kind, name, file, line, first_line, module, address, inlined });
    }
    for ((callers, frame), previous) in profile.stacks.nodes().zip(0..) {
        put(out, NODE, Node { gap: previous - callers.0, frame: frame.0 });
    }
    for profile::Thread { process, tid, name } in &profile.threads {
        let labels = process.labels.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect();
        let (name, pid, process) = (name.to_string(), process.pid, process.name.to_string());
        put(out, THREAD, Thread { tid: *tid, name, pid, process, labels });
    }
    let mut now = 0;
    for &profile::Sample { stack, thread, time, count } in &profile.samples {
        let delay = time.wrapping_sub(std::mem::replace(&mut now, time));
        put(out, SAMPLE, Sample { stack: stack.0, thread: thread.0, delay, count });
    }
    for (label, value) in &profile.notes {
        put(out, NOTE, Note { label: label.to_string(), value: value.to_string() });
    }
    for (file, text) in profile.source_excerpts() {
        let source = Source { file: file.to_string(), text: text.to_string() };
        if limits::PPROF_ENTRY_BYTES.check(source.encoded_len()).is_ok() {
            put(out, SOURCE, source);
        }
    }
}

fn header(header: &profile::Header) -> Header {
    let nanoseconds = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
    let start = header.start.and_then(|start| start.duration_since(UNIX_EPOCH).ok());
    Header {
        title: header.title.clone(),
        mode: header.mode.name().into(),
        period: nanoseconds(header.period),
        start: start.map_or(0, nanoseconds),
        duration: nanoseconds(header.duration),
        lost: header.lost,
    }
}

fn put(out: &mut Vec<u8>, tag: u64, entry: impl Message) {
    let key = (tag as usize) << 3 | 2;
    let written = prost::encode_length_delimiter(key, out);
    written.and_then(|()| entry.encode_length_delimited(out)).expect("a vector grows");
}

/// `None` if the message has no recording.
pub fn read(message: &[u8]) -> Result<Option<Profile>, ReadError> {
    let mut reader = Reader { depths: vec![0], ..Reader::default() };
    fields::for_each(message, |field| reader.entry(&field))?;
    let stacks = reader.profile.stack_counts().into_keys();
    limits::WALK.check(stacks.map(|it| u64::from(reader.depths[it.0 as usize])).sum::<u64>())?;
    Ok(reader.has_header.then_some(reader.profile))
}

#[derive(Default)]
struct Reader {
    profile: Profile,
    has_header: bool,
    names: Intake,
    modules: Vec<Arc<profile::Module>>,
    /// Of each stack.
    depths: Vec<u32>,
    now: u64,
    samples: u64,
}

impl Reader {
    fn entry(&mut self, field: &Field) -> Result<(), Fault> {
        match field.tag {
            HEADER => self.header(field.message()?),
            MODULE => self.module(field.message()?),
            FRAME => self.frame(field.message()?)?,
            NODE => self.node(field.message()?)?,
            THREAD => self.thread(field.message()?),
            SAMPLE => self.sample(field.message()?)?,
            NOTE => {
                let Note { label, value } = field.message()?;
                self.profile.notes.push((label.into(), value.into()));
                limits::TABLE.check(self.profile.notes.len())?;
            }
            SOURCE => {
                let Source { file, text } = field.message()?;
                self.profile.sources.insert(file.into(), text.into());
            }
            _ => return Ok(()),
        }
        let Profile { frames, threads, sources, .. } = &self.profile;
        limits::TABLE
            .check(frames.len().max(threads.len()).max(sources.len()).max(self.modules.len()))
    }

    fn header(&mut self, header: Header) {
        self.has_header = true;
        self.profile.header = profile::Header {
            title: header.title,
            mode: Mode::ALL.into_iter().find(|it| it.name() == header.mode).unwrap_or_default(),
            period: Duration::from_nanos(header.period),
            start: pb::time(header.start),
            duration: Duration::from_nanos(header.duration),
            lost: header.lost,
        };
    }

    fn module(&mut self, Module { path, build_id, is_interpreter }: Module) {
        let (path, build_id) = (self.names.text(&path), build_id.map(Into::into));
        self.modules.push(Arc::new(profile::Module { path, build_id, is_interpreter }));
    }

    fn frame(&mut self, frame: Frame) -> Result<(), Fault> {
        let module =
            frame.module.map(|id| known(self.modules.get(id as usize), "module", id.into()));
        let kind = FrameKind::ALL.into_iter().find(|kind| kind.name() == frame.kind);
        self.profile.frames.push(profile::Frame {
            kind: kind.unwrap_or(FrameKind::Label),
            name: self.names.text(&frame.name),
            file: frame.file.map(|file| self.names.text(&file)),
            line: frame.line,
            first_line: frame.first_line,
            module: module.transpose()?.cloned(),
            address: frame.address,
            inlined: frame.inlined,
        });
        Ok(())
    }

    fn node(&mut self, Node { gap, frame }: Node) -> Result<(), Fault> {
        known(self.profile.frames.get(frame as usize), "frame", frame.into())?;
        let id = self.depths.len() as u32;
        let callers = (id - 1).wrapping_sub(gap);
        let depth = known(self.depths.get(callers as usize), "stack", callers.into())? + 1;
        if self.profile.stacks.push(StackId(callers), FrameId(frame)) != StackId(id) {
            return Err(Fault::Damaged(format!("stack {id} repeats an earlier one")));
        }
        self.depths.push(depth);
        limits::DEPTH.check(depth).and(limits::TREE.check(id))
    }

    fn thread(&mut self, thread: Thread) {
        let mut text = |text: &String| self.names.text(text);
        let labels = thread.labels.iter().map(|(key, value)| (text(key), text(value))).collect();
        let process = Arc::new(Process { pid: thread.pid, name: text(&thread.process), labels });
        self.profile.threads.push(profile::Thread {
            process,
            tid: thread.tid,
            name: text(&thread.name),
        });
    }

    fn sample(&mut self, Sample { stack, thread, delay, count }: Sample) -> Result<(), Fault> {
        known(self.depths.get(stack as usize), "stack", stack.into())?;
        known(self.profile.threads.get(thread as usize), "thread", thread.into())?;
        self.now = self.now.wrapping_add(delay);
        self.samples = self.samples.saturating_add(count);
        let (stack, thread) = (StackId(stack), ThreadId(thread));
        self.profile.samples.push(profile::Sample { stack, thread, time: self.now, count });
        limits::SAMPLES.check(self.samples).and(limits::TIMELINE.check(self.profile.samples.len()))
    }
}
