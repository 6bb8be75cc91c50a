//! Ties the kernel program, the processes and their files into a stream of named samples.

mod asyncio;
mod binary;
mod codes;
mod cold;
mod generated;
mod installer;
mod jit_anchor;
mod merge;
mod naming;
mod recorder;
mod resolver;
mod runtime;
mod sampler;
mod sleeper;
pub mod snapshot;
mod sources;
mod space;
mod stats;
mod tally;
mod target;
mod targets;
#[cfg(test)]
mod tests;
mod thread_names;
mod waits;

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant, SystemTime};

use rustix::event::{PollFd, PollFlags, Timespec};
use unwinder_common::tables::{ImageId, WAIT_WINDOW};

use self::asyncio::TaskWatch;
use self::sampler::Sampler;
pub use self::stats::{Gil, Stats};
pub use crate::kernel::Error as KernelError;
use crate::kernel::{self, Change, Cpus, Event, Kernel, Plan, Programs, Record, Records, Scope};
use crate::process::cgroup::{self, Cgroup};
use crate::process::{Pid, tree};
use crate::profile::{Header, Mode, Profile};

/// The agent sleeps no longer than this, so that processes are read while they still run.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);
/// Nor than this while waits go unwalked, as it reads a stack only while its thread still waits.
const LOOK_PERIOD: Duration = Duration::from_millis(40);
/// Otherwise a look finds only threads that have joined the cgroup, or whose sample was lost.
const IDLE_LOOK_PERIOD: Duration = Duration::from_secs(5);
const ALERT_PERIOD: u64 = 500_000_000;
const CHORE_PERIOD: u64 = 1_000_000_000;

/// Whom to sample.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// What [`Capture::launch`] starts.
    Launched,
    Pids(Vec<Pid>),
    Cgroup(PathBuf),
    Host,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Unwind {
    /// The best method for each frame
    #[default]
    Auto,
    /// Frame pointers alone
    Fp,
    /// Unwind tables alone
    Dwarf,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub target: Target,
    /// Samples a second for each running thread.
    pub rate: u32,
    pub mode: Mode,
    /// Whether stacks show asyncio's tasks.
    pub tasks: bool,
    pub follow_children: bool,
    pub unwind: Unwind,
    pub debug_folders: Vec<PathBuf>,
    pub native_lines: bool,
    /// Whether profiles hold the text of their Python files.
    pub sources: bool,
}

impl Options {
    /// The defaults for `target`.
    pub fn new(target: Target) -> Self {
        Self {
            rate: if matches!(target, Target::Launched | Target::Pids(_)) { 997 } else { 99 },
            target,
            mode: Mode::Cpu,
            tasks: false,
            follow_children: true,
            unwind: Unwind::Auto,
            debug_folders: Vec::new(),
            native_lines: false,
            sources: false,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kernel(#[from] KernelError),
    #[error(transparent)]
    Cgroup(#[from] cgroup::Error),
    #[error("there is no process {0}")]
    NoProcess(Pid),
    #[error("this process may not read process {0}")]
    Unreadable(Pid),
    #[error("cannot wait for samples")]
    Wait(#[source] std::io::Error),
}

/// A running capture. It stays on the thread that started it.
pub struct Capture {
    records: Records,
    cpus: Cpus,
    /// In order of time. Each waits for the records that came before it.
    events: VecDeque<Event>,
    /// Every event up to this time has been read.
    events_read_at: u64,
    sampler: Sampler,
    programs: Programs,
    mode: Mode,
    looked_at: Option<Instant>,
    period: Duration,
    /// When the profile that is being collected began, by both clocks.
    began: (u64, SystemTime),
    stopped_at: Option<u64>,
    lost_before: u64,
    next_chores: u64,
}

impl Capture {
    pub fn start(options: &Options) -> Result<Self, Error> {
        let (mut pids, mut cgroup) = (Vec::new(), None);
        let scope = match &options.target {
            Target::Launched => Scope::Listed,
            Target::Pids(wanted) => {
                let process = |pid: &Pid| tree::process_of(*pid).ok_or(Error::NoProcess(*pid));
                pids = wanted.iter().map(process).collect::<Result<_, _>>()?;
                Scope::Listed
            }
            Target::Cgroup(path) => Scope::Cgroup(cgroup.insert(Cgroup::find(path)?).id),
            Target::Host => Scope::Host,
        };
        let follow_children = options.follow_children || scope != Scope::Listed;
        let Kernel { records, tables, cpus, programs } = kernel::load(&Plan {
            scope,
            follow_children,
            rate: options.rate,
            records_waits: options.mode.has_waits(),
            reads_gil: options.mode.reads_gil(),
            follows_tasks: options.tasks,
        })?;
        if let Some(pid) = pids.iter().find(|pid| crate::process::is_off_limits(**pid)) {
            return Err(Error::Unreadable(*pid));
        }
        let mut capture = Self {
            records,
            cpus,
            events: VecDeque::new(),
            events_read_at: 0,
            sampler: Sampler::new(tables, programs.clone(), options, follow_children),
            programs,
            mode: options.mode,
            looked_at: None,
            period: Duration::from_secs(1) / options.rate,
            began: (0, SystemTime::now()),
            stopped_at: None,
            lost_before: 0,
            next_chores: kernel::now() + CHORE_PERIOD,
        };
        // The kernel follows a listed process's forks from here on, so the search misses no child.
        capture.enlist(&pids);
        capture.enlist(&match (&options.target, cgroup) {
            (_, Some(cgroup)) => cgroup.members(),
            (Target::Host, _) => tree::all(),
            (Target::Pids(_), _) if follow_children => tree::descendants(&pids),
            _ => Vec::new(),
        });
        capture.sampler.look_at_tasks();
        capture.began = (kernel::now(), SystemTime::now());
        capture.sampler.begin_at(capture.began.0);
        if options.mode.has_ticks() {
            capture.cpus.start_clocks()?;
        }
        capture.look_for_sleepers()?;
        Ok(capture)
    }

    fn enlist(&mut self, pids: &[Pid]) {
        for pid in pids {
            self.sampler.enlist(*pid);
            self.drain();
        }
    }

    /// Starts a command, which is sampled from its first instruction.
    pub fn launch(&mut self, command: &mut Command) -> std::io::Result<Child> {
        let own_pid = std::process::id();
        self.sampler.installer.tables.add_target(own_pid, ImageId::LAUNCHER);
        let child = command.spawn();
        self.sampler.installer.tables.remove_target(own_pid, ImageId::LAUNCHER);
        child
    }

    /// Waits for the kernel at most `timeout`, and takes in all that it has. Returns the index of
    /// the first of `others` that is readable, which also ends the wait.
    pub fn poll(
        &mut self,
        timeout: Duration,
        others: &[BorrowedFd],
    ) -> Result<Option<usize>, Error> {
        // The side bands tell of every process on the host, so they wake the agent only while
        // a target is likely to have news. An exec or a cold sample always does.
        let is_alert = kernel::now() < self.sampler.changed_at + ALERT_PERIOD;
        let side_bands = self.cpus.side_bands().filter(|_| is_alert);
        let all = others.iter().copied().chain([self.records.as_fd()]).chain(side_bands);
        let mut waits: Vec<_> = all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let longest = if self.has_unwalked_waits() { LOOK_PERIOD } else { LONGEST_SLEEP };
        // A process has tasks only once the agent has seen that it imported asyncio.
        let for_tasks = self.sampler.tasks.as_ref().map(|it| it.time_left().unwrap_or(LOOK_PERIOD));
        let longest = longest.min(for_tasks.unwrap_or(longest));
        let timeout = Timespec { tv_sec: 0, tv_nsec: timeout.min(longest).subsec_nanos().into() };
        match rustix::event::poll(&mut waits, Some(&timeout)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(Error::Wait(error.into())),
        }
        let ready = waits[..others.len()].iter().position(|wait| !wait.revents().is_empty());
        self.look_for_sleepers()?;
        let drained_until = self.drain();
        let for_tasks = self.sampler.tasks.as_ref().and_then(TaskWatch::time_left);
        if for_tasks == Some(Duration::ZERO) && self.stopped_at.is_none() {
            self.sampler.look_at_tasks();
        }
        if drained_until >= self.next_chores {
            self.next_chores = drained_until + CHORE_PERIOD;
            if self.cpus.follow_hotplug()? {
                self.sampler.apply(Event { time: drained_until, pid: 0, change: Change::Lost });
            }
            self.sampler.do_chores(drained_until);
        }
        Ok(ready)
    }

    /// The kernel wakes the agent for this only after a whole window without any.
    fn has_unwalked_waits(&self) -> bool {
        self.mode.has_waits() && kernel::now() < self.sampler.skipping_at + 3 * WAIT_WINDOW
    }

    fn look_for_sleepers(&mut self) -> Result<(), Error> {
        let pause = if self.has_unwalked_waits() { LOOK_PERIOD / 2 } else { IDLE_LOOK_PERIOD };
        if self.mode.has_waits() && self.looked_at.is_none_or(|last| last.elapsed() >= pause) {
            self.looked_at = Some(Instant::now());
            self.programs.look_for_sleepers()?;
            self.drain();
        }
        Ok(())
    }

    /// Handles records and events in order of time, and returns the time up to which it did.
    fn drain(&mut self) -> u64 {
        let start = kernel::now();
        let Self { records, cpus, events, events_read_at, sampler, .. } = self;
        let mut apply_events = |until: u64, sampler: &mut Sampler| {
            if *events_read_at < until {
                *events_read_at = kernel::now();
                cpus.read_events(events);
                events.make_contiguous().sort_by_key(|event| event.time);
            }
            while let Some(event) = events.pop_front_if(|event| event.time <= until) {
                sampler.apply(event);
            }
        };
        while let Some(bytes) = records.next() {
            let Some(record) = Record::parse(&bytes) else { continue };
            let time = record.time();
            apply_events(time, sampler);
            sampler.handle(record);
            // Under overload the buffer never empties, and the caller has signals to look at.
            if time > start {
                return start;
            }
        }
        apply_events(start, sampler);
        start
    }

    /// Takes no more samples.
    pub fn stop(&mut self) {
        self.cpus.stop_clocks();
        if self.stopped_at.is_none() {
            self.stopped_at = Some(kernel::now());
            self.sampler.look_at_tasks();
        }
    }

    /// All samples since the last call.
    pub fn take_profile(&mut self) -> Profile {
        let end = self.drain();
        let end = self.stopped_at.unwrap_or(end);
        let (began, start) = std::mem::replace(&mut self.began, (end, SystemTime::now()));
        let lost = self.sampler.installer.tables.counters().lost;
        let header = Header {
            title: String::new(),
            mode: self.mode,
            period: self.period,
            start: Some(start),
            duration: Duration::from_nanos(end.saturating_sub(began)),
            lost: lost - std::mem::replace(&mut self.lost_before, lost),
        };
        self.sampler.take_profile(header, end)
    }

    /// Since the start.
    pub fn stats(&self) -> Stats {
        self.sampler.stats()
    }
}
