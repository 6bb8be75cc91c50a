//! What `--async` keeps during a recording: which processes have asyncio, and when to look next.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use rustc_hash::FxHashMap;
use unwinder_common::asyncio::TaskWalk;
use unwinder_common::python::PythonWalk;
use unwinder_common::tables::ImageId;
use unwinder_common::{mix, record};

use super::names::Names;
use super::suspended::Allowance;
use super::{Asyncio, Chain, TaskReader};
use crate::capture::runtime::Runtime;
use crate::capture::sleeper::Entries;
use crate::capture::target::Target;
use crate::capture::targets::Targets;
use crate::kernel::{self, Tables};
use crate::process::{self, Pid, tree};

/// In nanoseconds, the least time from one look at the suspended tasks to the next, on average.
const SHORTEST_PERIOD: u64 = 10_000_000;
/// Looking may take one part in this many of a CPU.
const PATIENCE: u64 = 20;
/// The kernel's records wait meanwhile.
const LONG_LOOK: Duration = Duration::from_millis(100);
const LONGEST_LOOK: Duration = Duration::from_secs(1);

/// A suspended task, and the number of samples that this sight of it is worth.
pub struct Waiting {
    pub header: record::Sample,
    pub chain: Chain,
    pub is_ready: bool,
    pub count: u64,
}

#[derive(Default)]
struct Process {
    asyncio: Option<Asyncio>,
    is_queued: bool,
    /// Where the keys of `sys.modules` were, and how many, when asyncio was not among them.
    modules: Option<(u64, u64)>,
    names: Names,
    /// Its suspended tasks are counted up to this time.
    counted_until: u64,
    /// The agent's id for each thread that runs a loop, by the process's own.
    tids: FxHashMap<Pid, Pid>,
}

pub struct TaskWatch {
    processes: FxHashMap<ImageId, Process>,
    /// Those to search for asyncio, as they have run since the last time, or to look at.
    queue: VecDeque<(Pid, ImageId)>,
    /// For each CPU, the tasks of its next sample.
    chains: FxHashMap<u32, Chain>,
    /// The nanoseconds in a sample, if suspended tasks count.
    period: Option<u64>,
    next_look: u64,
}

impl TaskWatch {
    pub fn new(period: Option<u64>) -> Self {
        let (processes, queue, chains) = Default::default();
        Self { processes, queue, chains, period, next_look: 0 }
    }

    pub fn begin_at(&mut self, time: u64) {
        self.processes.values_mut().for_each(|process| process.counted_until = time);
    }

    pub fn keep(&mut self, record: &[u8]) {
        self.chains.extend(Chain::parse(record).map(|chain| (chain.header.cpu, chain)));
    }

    /// The process may have imported asyncio by now.
    pub fn notice(&mut self, pid: Pid, image: ImageId) {
        let process = self.processes.entry(image).or_default();
        let is_wanted = process.asyncio.is_none() || self.period.is_some();
        if is_wanted && !std::mem::replace(&mut process.is_queued, true) {
            self.queue.push_back((pid, image));
        }
    }

    /// The tasks that the kernel found for a sample.
    pub fn of_sample(&mut self, sample: &record::Sample) -> Option<Chain> {
        self.notice(sample.pid, sample.image);
        let chain = self.chains.remove(&sample.cpu).filter(|it| it.header.time == sample.time)?;
        Some(self.processes.get_mut(&sample.image)?.names.fold_all(chain))
    }

    /// The tasks of a waiting thread that `frames` has walked.
    pub fn of_sleeper(
        &mut self,
        target: &Target,
        frames: &mut PythonWalk,
        tables: &mut Tables,
    ) -> Option<Chain> {
        self.notice(target.pid, target.image?);
        let process = self.processes.get_mut(&target.image?)?;
        process.search(target, tables);
        let links = process.asyncio.as_ref()?.links(&target.memory);
        let mut walk = Box::new(TaskWalk::zeroed());
        let task = Some(walk.find_running(&links, frames)).filter(|task| *task != 0)?;
        walk.run(&links, task, frames, &mut Entries::default());
        Some(process.names.fold_all(Chain::parse(walk.record())?))
    }

    /// Until [`Self::look`] has something to do.
    pub fn time_left(&self) -> Option<Duration> {
        let left = Duration::from_nanos(self.next_look.saturating_sub(kernel::now()));
        (!self.queue.is_empty()).then_some(left)
    }

    /// Searches and looks at each process that is queued, as far as there is time.
    pub fn look(&mut self, targets: &mut Targets, tables: &mut Tables) -> Vec<Waiting> {
        let (start, now) = (cpu_time(), Instant::now());
        let allowed = Allowance { enough: now + LONG_LOOK, at_most: now + LONGEST_LOOK };
        let mut waiting = Vec::new();
        for _ in 0..self.queue.len() {
            let Some((pid, image)) = self.queue.pop_front_if(|_| Instant::now() < allowed.enough)
            else {
                break;
            };
            let Some(process) = self.processes.get_mut(&image) else { continue };
            process.is_queued = false;
            let Some(target) = targets.find(pid, image) else { continue };
            let is_new = process.search(target, tables).is_some();
            if let Some(period) = self.period.filter(|_| process.asyncio.is_some()) {
                if !is_new {
                    process.look(target, period, allowed, &mut waiting);
                }
                self.notice(pid, image);
            }
        }
        let (now, cost) = (kernel::now(), cpu_time() - start);
        let rest = self.period.unwrap_or(0).max(SHORTEST_PERIOD).max(cost * PATIENCE);
        // A steady beat could fall in step with the target's own timers.
        self.next_look = now + rest / 2 + mix(now, 1) % rest;
        waiting.retain(|task| task.count > 0);
        waiting
    }

    pub fn forget(&mut self, has_ended: impl Fn(ImageId) -> bool, tables: &mut Tables) {
        for (image, process) in self.processes.extract_if(|image, _| has_ended(*image)) {
            if process.asyncio.is_some() {
                tables.set_task_layout(image, None);
            }
        }
    }
}

impl Process {
    /// `Some` if it has found asyncio just now.
    fn search(&mut self, target: &Target, tables: &mut Tables) -> Option<()> {
        let python = target.interpreter.as_ref().filter(|_| self.asyncio.is_none())?;
        let runtime = Runtime::without_threads(target.pid, python);
        let (objects, modules) =
            (&runtime.objects, runtime.modules(*runtime.interpreters.last()?)?);
        let keys = objects.field(modules, "dict_keys")?;
        let stamp = Some((keys, objects.field(keys, "keys_count")?));
        // Importing asyncio goes on to other modules after its C module is whole.
        (std::mem::replace(&mut self.modules, stamp) != stamp).then_some(())?;
        let asyncio = self.asyncio.insert(Asyncio::find(&runtime, &target.space)?);
        tables.set_task_layout(target.image?, Some(&asyncio.at));
        self.counted_until = kernel::now();
        Some(())
    }

    fn look(&mut self, target: &Target, period: u64, allowed: Allowance, found: &mut Vec<Waiting>) {
        let (Some(asyncio), Some(python), Some(image)) =
            (&self.asyncio, &target.interpreter, target.image)
        else {
            return;
        };
        let (pid, time) = (target.pid, kernel::now());
        let periods =
            (time - std::mem::replace(&mut self.counted_until, time)) as f64 / period as f64;
        let runtime = Runtime::read(pid, python);
        let mut reader = TaskReader::new(asyncio, &runtime.objects, python);
        let earlier = std::mem::take(&mut self.tids);
        let threads = asyncio.list(&runtime, allowed.at_most);
        for listed in threads.iter().filter(|listed| listed.running_loop != 0) {
            let (sightings, share) = reader.innermost(listed, allowed);
            if sightings.is_empty() {
                continue;
            }
            let own = runtime.objects.field(listed.thread_state, "thread_tid").unwrap_or(0) as Pid;
            let tid = earlier.get(&own).copied().unwrap_or_else(|| outer_tid(pid, own));
            self.tids.insert(own, tid);
            let mut header = record::Sample { time, image, pid, tid, ..Zeroable::zeroed() };
            let name = process::name(tid).unwrap_or_default();
            header.thread_name.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte);
            // Rounding from a random start is fair to each task.
            let mut owed = (mix(time, own.into()) >> 32) as f64 / (1_u64 << 32) as f64;
            for sighting in sightings {
                owed = owed.fract() + periods * share;
                let (chain, is_ready) = (self.names.fold_all(sighting.chain), sighting.is_ready);
                found.push(Waiting { header, chain, is_ready, count: owed as u64 });
            }
        }
    }
}

/// That of this thread, in nanoseconds.
fn cpu_time() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    Duration::try_from(time).map_or(0, |time| time.as_nanos() as u64)
}

/// The first releases of 3.11 keep the parent's id in a forked child, whose thread is the main one.
fn outer_tid(pid: Pid, own: Pid) -> Pid {
    tree::threads(pid).into_iter().find(|tid| tree::own_tid(*tid) == Some(own)).unwrap_or(pid)
}
