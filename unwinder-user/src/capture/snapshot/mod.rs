//! The stacks of a process now, without the kernel program.

mod hold;
mod survey;
mod tasks;
mod thread;
mod walker;

use std::io::ErrorKind;
use std::time::Duration;

use bytemuck::Zeroable;
use unwinder_common::record;

pub use self::survey::{Library, Names, Survey, Surveyed};
pub use self::tasks::{Task, Tasks};
pub use self::thread::State;
use self::walker::{Sighting, Walk, Walker};
use super::Error;
use super::binary::Binaries;
use super::naming::Naming;
use super::recorder::Recorder;
use super::resolver::{Resolver, Walked};
pub use super::runtime::Gil;
use super::runtime::Runtime;
use super::space::SpaceIds;
use super::target::Target;
use crate::cpython::Version;
use crate::process::{self, Pid, ProcessMemory, Region, tree};
use crate::profile::{Frame, FrameKind, Header, View, ViewOptions};

pub struct Snapshot {
    pub pid: Pid,
    pub command: Vec<String>,
    pub python: Option<Version>,
    /// The main thread first.
    pub threads: Vec<Thread>,
}

pub struct Thread {
    pub tid: Pid,
    /// As the kernel has it.
    pub name: String,
    /// As `threading` has it.
    pub python_name: Option<String>,
    pub state: State,
    pub gil: Gil,
    /// The kernel function in which it sleeps.
    pub wait: Option<String>,
    /// Outermost first.
    pub frames: Vec<Frame>,
    /// Why it has no frames of its program.
    pub problem: Option<String>,
    /// For how long it was read while stopped. Zero if it was not stopped.
    pub held: Duration,
    pub tasks: Tasks,
    pointer: u64,
}

impl Snapshot {
    /// `pid` may be that of any of the process's threads.
    pub fn take(pid: Pid, view: View) -> Result<Self, Error> {
        let (mut target, _) = open(pid)?;
        let (pid, python) = (target.pid, target.interpreter.clone());
        let mut tids = tree::threads(pid);
        tids.sort_by_key(|tid| (*tid != pid, *tid));
        let runtime = python.as_ref().map(|python| Runtime::read(pid, python));
        let names = runtime.as_ref().map(Runtime::names).unwrap_or_default();
        let naming = Naming { debug_folders: Vec::new(), with_lines: false };
        let mut resolver = Resolver::new(Recorder::new(naming));
        let (memory, held) = (ProcessMemory::new(pid), Duration::ZERO);
        let mut walker = Walker { target: &mut target, runtime: runtime.as_ref(), memory, held };
        let mut threads = Vec::new();
        for tid in tids {
            let Some(sighting) = walker.look_at(tid) else { continue };
            if let Ok(walk) = &sighting.walk {
                resolve(&mut resolver, walker.target, threads.len(), walk);
            }
            let mut thread = Thread::new(tid, sighting, walker.held, view);
            thread.python_name = names.get(&thread.pointer).cloned();
            threads.push(thread);
        }
        if threads.is_empty() {
            return Err(Error::NoProcess(pid));
        }
        let mut tasks = runtime.and_then(|it| tasks::read(&mut target, &it)).unwrap_or_default();
        for thread in &mut threads {
            thread.tasks = tasks.remove(&thread.pointer).unwrap_or_default();
        }
        let command = process::command_line(pid);
        let profile = resolver.recorder.take_profile(Header::default());
        let profile = profile.view(&ViewOptions::of(view));
        for sample in &profile.samples {
            let frames = profile.stacks.root_first(sample.stack).into_iter();
            let thread = &mut threads[profile.thread(sample.thread).tid as usize];
            thread.frames.splice(..0, frames.map(|id| profile.frame(id).clone()));
        }
        Ok(Self { pid, command, python: python.and_then(|it| it.build().version), threads })
    }
}

impl Thread {
    /// With its kernel frames only.
    fn new(tid: Pid, sighting: Sighting, held: Duration, view: View) -> Self {
        let Sighting { status, wait_channel, mut kernel, walk } = sighting;
        let problem = walk.as_ref().err().filter(|_| status.state != State::Exited);
        let problem = problem.map(|error| match (status.tracer, error.kind()) {
            (Some(tracer), ErrorKind::PermissionDenied) => format!("process {tracer} traces it"),
            (_, ErrorKind::TimedOut) => "it did not stop in time".to_owned(),
            _ => format!("it could not be stopped: {error}"),
        });
        let wait = wait_channel.or_else(|| kernel.last().cloned());
        if view == View::Python {
            kernel.clear();
        }
        Self {
            tid,
            name: thread::name(tid),
            python_name: None,
            state: status.state,
            gil: walk.as_ref().map_or(Gil::Unknown, |walk| walk.gil),
            wait,
            frames: kernel.into_iter().map(|name| Frame::new(FrameKind::Kernel, name)).collect(),
            problem,
            held,
            tasks: Tasks::default(),
            pointer: walk.map_or(0, |walk| walk.thread_pointer),
        }
    }
}

/// The sample's thread is known by `index`.
fn resolve(resolver: &mut Resolver, target: &mut Target, index: usize, walk: &Walk) {
    let header = record::Sample { tid: index as u32, ..Zeroable::zeroed() };
    let Walk { ref python, python_stop, ref native, native_stop, .. } = *walk;
    let walked = Walked {
        header: &header,
        python,
        python_stop,
        native,
        native_stop,
        kernel: &[],
        tasks: None,
    };
    resolver.record(target, &walked);
}

/// The process as it is mapped now.
fn open(pid: Pid) -> Result<(Target, Vec<Region>), Error> {
    let pid = tree::process_of(pid).ok_or(Error::NoProcess(pid))?;
    let regions = process::executable_regions(pid).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => Error::Unreadable(pid),
        _ => Error::NoProcess(pid),
    })?;
    let (mut ids, mut binaries) = (SpaceIds::default(), Binaries::default());
    let mut target = Target::new(pid, process::name(pid).unwrap_or_default(), &mut ids, 0);
    // The mappings can be listed with fewer rights than the memory needs.
    let is_refused = |region: &Region| {
        target.memory.bytes(region.range.start, 1).is_err()
            && std::io::Error::last_os_error().kind() == ErrorKind::PermissionDenied
    };
    if regions.first().is_some_and(is_refused) {
        return Err(Error::Unreadable(pid));
    }
    target.refresh_access();
    for region in &regions {
        target.map(region, &mut binaries, &mut ids, 0);
    }
    target.generated.read_more(pid, &target.memory, u64::MAX / 2);
    Ok((target, regions))
}
