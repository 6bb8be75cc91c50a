//! Handles the kernel's records and events, which reach it in order of time.

use rustc_hash::FxHashMap;
use unwinder_common::Stop;
use unwinder_common::native::NativeFrame;
use unwinder_common::record::{self, Sleeper, StackPage, state};
use unwinder_common::rule::Method;
use unwinder_common::tables::ImageId;

use super::asyncio::TaskWatch;
use super::cold::{ColdWalk, SampleMemory};
use super::installer::Installer;
use super::naming::Naming;
use super::recorder::Recorder;
use super::resolver::{Resolver, Walked};
use super::sources::Sources;
use super::tally::Tally;
use super::targets::Targets;
use super::waits::Wait;
use super::{Options, Stats, sleeper};
use crate::cpython::Code;
use crate::kernel::{self, Event, Programs, Record, Sample, Tables};
use crate::process::{Pid, ProcessMemory};
use crate::profile::{Header, Mode, Profile};

/// The chores that read symbol tables or go through every process wait this many rounds.
const SLOW_CHORE_ROUNDS: u32 = 15;

pub struct Sampler {
    pub installer: Installer,
    targets: Targets,
    resolver: Resolver,
    sources: Option<Sources>,
    tally: Tally,
    pub tasks: Option<TaskWatch>,
    /// For each CPU, the copy that belongs to its next sample.
    stack_pages: FxHashMap<u32, Vec<StackPage>>,
    native: Vec<NativeFrame>,
    state_lists: sleeper::StateLists,
    chore_rounds: u32,
    /// When a target last forked, mapped code or ran a new program.
    pub changed_at: u64,
    /// When the kernel last said that it leaves waits unwalked.
    pub skipping_at: u64,
}

impl Sampler {
    pub fn new(
        tables: Tables,
        programs: Programs,
        options: &Options,
        follow_children: bool,
    ) -> Self {
        let naming = Naming {
            debug_folders: options.debug_folders.clone(),
            with_lines: options.native_lines,
        };
        let mut recorder = Recorder::new(naming);
        recorder.kernel = Some(programs);
        let period = 1_000_000_000 / u64::from(options.rate);
        let counts_suspended = matches!(options.mode, Mode::Wall | Mode::OffCpu);
        Self {
            tasks: options.tasks.then(|| TaskWatch::new(counts_suspended.then_some(period))),
            installer: Installer::new(tables, options.unwind),
            targets: Targets::new(follow_children),
            resolver: Resolver::new(recorder),
            sources: options.sources.then(Sources::default),
            tally: Tally::new(options.mode, period),
            stack_pages: FxHashMap::default(),
            native: Vec::new(),
            state_lists: Default::default(),
            chore_rounds: 0,
            changed_at: kernel::now(),
            skipping_at: 0,
        }
    }

    pub fn begin_at(&mut self, time: u64) {
        (self.resolver.recorder.start, self.resolver.recorder.first_start) = (time, time);
        self.tasks.iter_mut().for_each(|tasks| tasks.begin_at(time));
    }

    /// Makes a running process a target.
    pub fn enlist(&mut self, pid: Pid) {
        let (now, tables) = (kernel::now(), &mut self.installer.tables);
        if let Some(image) = tables.add_target(pid, ImageId::new(now, pid)) {
            self.targets.get(pid, image, now, tables);
            self.tasks.iter_mut().for_each(|tasks| tasks.notice(pid, image));
        }
    }

    pub fn apply(&mut self, event: Event) {
        if self.targets.contains(event.pid) {
            self.changed_at = event.time;
        }
        self.targets.apply(event, &mut self.installer.tables);
    }

    pub fn handle(&mut self, record: Record) {
        let tables = &mut self.installer.tables;
        match record {
            Record::Sample(sample) => self.sample(&sample),
            Record::Code(code, copied) => self.code(code, copied),
            Record::WaitEnd(end) => self.tally.end_wait(&mut self.resolver.recorder, end),
            Record::Sleeper(sleeper) => self.sleeper(sleeper),
            Record::Skipping(skipping) => self.skipping_at = skipping.time,
            Record::Tasks(_, record) => self.tasks.iter_mut().for_each(|tasks| tasks.keep(record)),
            Record::StackPage(page) => {
                let pages = self.stack_pages.entry(page.cpu).or_default();
                // The pages of a sample that was lost.
                if pages.last().is_some_and(|last| last.time != page.time) {
                    pages.clear();
                }
                pages.push(*page);
            }
            Record::Fork(event) | Record::Exec(event) => {
                self.changed_at = event.time;
                self.targets.remove_ended(event.time, tables);
                self.targets.get(event.pid, event.image, event.time, tables);
            }
            Record::Exit(event) => self.targets.exiting(event.pid, event.image, event.time),
        }
    }

    fn code(&mut self, record: &record::Code, copied: &[u8]) {
        let (target, _) =
            self.targets.get(record.pid, record.image, record.time, &mut self.installer.tables);
        let Some(python) = &target.interpreter else { return };
        let code = Code::from_record(record, copied, &target.memory, &python.layout, python.minor);
        if let (Some(sources), Some(file)) = (&mut self.sources, &code.file) {
            sources.want(file, target, record.user);
        }
        let epoch = target.codes.epoch;
        target.codes.insert(record.address, record.fingerprint, self.resolver.codes.share(code));
        if target.codes.epoch != epoch {
            self.resolver.codes.remove_unused();
            target.publish(&mut self.installer.tables);
        }
    }

    fn sample(&mut self, sample: &Sample) {
        let header = sample.header;
        let (target, space_ids) =
            self.targets.get(header.pid, header.image, header.time, &mut self.installer.tables);
        let mut native_stop = sample.native_stop;
        self.native.clear();
        self.native.extend(sample.native);
        if header.space != target.space.id() {
            let is_stale =
                |frame: &NativeFrame| target.space.changed_since(header.space, frame.instruction);
            if let Some(stale) = self.native.iter().position(is_stale) {
                self.native.truncate(stale + 1);
                self.native[stale] = self.native[stale].without_step();
                native_stop = Stop::MappingChanged;
            }
        }
        self.tally.stats.kernel_steps.count(&self.native);
        if let Some(registers) = sample.registers {
            let mut stack = self.stack_pages.remove(&header.cpu).unwrap_or_default();
            stack.retain(|page| page.time == header.time);
            if native_stop == Stop::Cold {
                let memory = SampleMemory {
                    stack: &stack,
                    space: target.space.clone(),
                    process: ProcessMemory::new(header.pid),
                };
                let (supply, frames) = (&mut self.installer, &mut self.native);
                native_stop = ColdWalk {
                    target,
                    memory: &memory,
                    supply,
                    python: sample.python,
                    frames,
                    time: header.time,
                }
                .run(registers);
            }
            self.tally.stats.finished_in_agent += 1;
            match header.space {
                0 => target.publish_again(&mut self.installer.tables),
                _ => target.publish(&mut self.installer.tables),
            }
        }
        if target.generated.awaits_template()
            && self.native.iter().any(|frame| frame.method() == Method::TrampolineTemplate)
        {
            target.generated.read_more(target.pid, &target.memory, header.time);
            if !target.generated.awaits_template() {
                target.space.renew(space_ids);
                target.publish(&mut self.installer.tables);
            }
        }
        self.tally.stats.steps.count(&self.native);
        let Sample { python, python_stop, kernel, .. } = *sample;
        let chain = self.tasks.as_mut().and_then(|tasks| tasks.of_sample(header));
        let (native, tasks) = (&self.native, chain.as_ref());
        let walked = Walked { header, python, python_stop, native, native_stop, kernel, tasks };
        let spot = self.resolver.locate(target, &walked);
        match header.one_wait_in {
            0 => self.tally.tick(&mut self.resolver.recorder, header, spot),
            one_in => {
                let is_runnable = header.state & state::RUNNABLE != 0;
                self.tally.begin_wait(
                    header.tid,
                    Wait { spot, since: header.time, is_runnable, one_in, read_at: None },
                );
            }
        }
    }

    fn sleeper(&mut self, sleeper: &Sleeper) {
        let mut header = sleeper.header;
        let (target, _) =
            self.targets.get(header.pid, header.image, header.time, &mut self.installer.tables);
        let kernel = sleeper.kernel.get(..header.kernel_frames.into()).unwrap_or_default();
        let unread = Walked {
            header: &header,
            python: &[],
            python_stop: Stop::Root,
            native: &[],
            native_stop: Stop::WokeEarly,
            kernel,
            tasks: None,
        };
        let torn = self.resolver.locate(target, &unread);
        let mut found = sleeper::walk(sleeper, target, &mut self.installer, &mut self.state_lists);
        let chain = (self.tasks.as_mut().zip(found.python_walk.as_mut()))
            .and_then(|(tasks, walk)| tasks.of_sleeper(target, walk, &mut self.installer.tables));
        header.state |= found.gil_state;
        let (python, native) = (&found.python[..], &found.native[..]);
        let walked = Walked {
            header: &header,
            python,
            python_stop: found.python_stop,
            native,
            native_stop: found.native_stop,
            kernel,
            tasks: chain.as_ref(),
        };
        let spot = self.resolver.locate(target, &walked);
        let (is_runnable, read_at) =
            (header.state & state::RUNNABLE != 0, Some((kernel::now(), torn)));
        self.tally.begin_wait(
            header.tid,
            Wait { spot, since: header.time, is_runnable, one_in: 1, read_at },
        );
    }

    /// Looks for asyncio in the processes that have run, and counts the suspended tasks.
    pub fn look_at_tasks(&mut self) {
        let Some(tasks) = &mut self.tasks else { return };
        for task in tasks.look(&mut self.targets, &mut self.installer.tables) {
            let Some(target) = self.targets.find(task.header.pid, task.header.image) else {
                continue;
            };
            let spot = self.resolver.locate_task(target, &task);
            let (recorder, time) = (&mut self.resolver.recorder, task.header.time);
            self.tally.count(recorder, &spot, spot.location, time, task.count);
            if let Some(sources) = &mut self.sources {
                sources.want_all(task.chain.coroutines(), target);
            }
        }
    }

    /// Frees what is no longer needed. Every record up to `now` has been handled.
    pub fn do_chores(&mut self, now: u64) {
        self.targets.remove_ended(now, &mut self.installer.tables);
        self.targets.remove_strangers(now);
        self.installer.remove_unused();
        self.state_lists = Default::default();
        let images = std::cell::LazyCell::new(|| self.targets.images());
        self.tally.forget_old(&mut self.resolver.recorder, now, |image| images.contains(&image));
        if let Some(tasks) = &mut self.tasks {
            tasks.forget(|image| !images.contains(&image), &mut self.installer.tables);
        }
        self.targets.binaries.close_idle(now);
        self.sources.iter_mut().for_each(Sources::read_wanted);
        self.chore_rounds += 1;
        if self.chore_rounds.is_multiple_of(SLOW_CHORE_ROUNDS) {
            self.targets.look_for_missed_exits(now, &self.installer.tables);
            self.resolver.codes.remove_unused();
            self.resolver.recorder.name_the_rest();
        }
    }

    /// The next profile begins at `end`.
    pub fn take_profile(&mut self, header: Header, end: u64) -> Profile {
        let waiting = self.tally.settle(&mut self.resolver.recorder, end);
        let mut profile = self.resolver.recorder.take_profile_keeping(header, waiting);
        self.resolver.forget_ids();
        profile.sources = self.sources.as_mut().map(Sources::texts).unwrap_or_default();
        self.resolver.recorder.start = end;
        profile
    }

    pub fn stats(&self) -> Stats {
        let (counters, capacity) =
            (self.installer.tables.counters(), self.installer.tables.capacity);
        let processes = self.targets.len() as f64 / f64::from(capacity.processes);
        Stats {
            lost: counters.lost,
            taken: counters.taken,
            untracked_processes: counters.untracked,
            table_fill: [("processes", processes), ("rules", self.installer.rules_fill())].into(),
            ..self.tally.stats.clone()
        }
    }
}
