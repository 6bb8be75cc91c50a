//! Follows the targets through fork, exec, mmap and exit.
//!
//! perf's events tell what any process on the host does. Only the kernel program tells which of
//! them are targets, a moment later, so a new program's first mappings are kept until it has.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use unwinder_common::tables::ImageId;

use super::binary::Binaries;
use super::space::SpaceIds;
use super::target::Target;
use crate::kernel::{Change, Event, Tables};
use crate::process::{self, Pid, Region};
use crate::profile::Text;

/// How long after its last thread began to exit a process can still be sampled.
const EXIT_GRACE: u64 = 1_000_000_000;
/// How long a new process or program may wait to be called a target.
const ADOPTION_GRACE: u64 = 1_000_000_000;
const MOST_EARLY_REGIONS: usize = 256;

/// A program that has just started.
struct NewProgram {
    time: u64,
    name: Text,
    regions: Vec<Region>,
}

pub struct Targets {
    by_pid: FxHashMap<Pid, Target>,
    new_programs: FxHashMap<Pid, NewProgram>,
    exits: VecDeque<(u64, Pid, ImageId)>,
    pub binaries: Binaries,
    pub space_ids: SpaceIds,
    follow_children: bool,
}

impl Targets {
    pub fn new(follow_children: bool) -> Self {
        Self {
            by_pid: FxHashMap::default(),
            new_programs: FxHashMap::default(),
            exits: VecDeque::new(),
            binaries: Binaries::default(),
            space_ids: SpaceIds::default(),
            follow_children,
        }
    }

    pub fn len(&self) -> usize {
        self.by_pid.len()
    }

    pub fn contains(&self, pid: Pid) -> bool {
        self.by_pid.contains_key(&pid)
    }

    pub fn find(&mut self, pid: Pid, image: ImageId) -> Option<&mut Target> {
        self.by_pid.get_mut(&pid).filter(|target| target.image == Some(image))
    }

    pub fn images(&self) -> FxHashSet<ImageId> {
        self.by_pid.values().filter_map(|target| target.image).collect()
    }

    pub fn apply(&mut self, Event { time, pid, change }: Event, tables: &mut Tables) {
        match change {
            Change::Forked { parent } => {
                self.new_programs.remove(&pid);
                let is_followed = self.follow_children && !self.new_programs.contains_key(&parent);
                let parent = self
                    .by_pid
                    .get_mut(&parent)
                    .filter(|parent| is_followed && parent.image.is_some());
                let earlier = match parent.map(|parent| parent.fork(pid, time)) {
                    Some(child) => self.by_pid.insert(pid, child),
                    None => self.by_pid.remove(&pid),
                };
                earlier
                    .and_then(|earlier| earlier.image)
                    .into_iter()
                    .for_each(|image| tables.remove_image(image));
            }
            Change::Executed { name } => {
                self.new_programs.insert(pid, NewProgram { time, name, regions: Vec::new() });
            }
            Change::Renamed { name } => {
                match (self.new_programs.get_mut(&pid), self.by_pid.get_mut(&pid)) {
                    (Some(program), _) => program.name = name,
                    (_, Some(target)) => target.rename(name),
                    _ => {}
                }
            }
            Change::Mapped(region) => {
                match (self.new_programs.get_mut(&pid), self.by_pid.get_mut(&pid)) {
                    (Some(program), _) if program.regions.len() < MOST_EARLY_REGIONS => {
                        program.regions.push(region)
                    }
                    (Some(_), _) => self.forget_program(pid),
                    (_, Some(target)) => {
                        target.map(&region, &mut self.binaries, &mut self.space_ids, time);
                        target.publish(tables);
                    }
                    _ => {}
                }
            }
            Change::Lost => {
                self.new_programs.clear();
                self.by_pid.values_mut().for_each(|target| target.is_stale = true);
            }
        }
    }

    /// If it turns out to be a target, it has a new image, and is read from /proc.
    fn forget_program(&mut self, pid: Pid) {
        self.new_programs.remove(&pid);
        self.by_pid.remove(&pid);
    }

    /// The process of which the kernel program speaks, and the source of new ids for its space.
    pub fn get(
        &mut self,
        pid: Pid,
        image: ImageId,
        time: u64,
        tables: &mut Tables,
    ) -> (&mut Target, &mut SpaceIds) {
        if !self.by_pid.get(&pid).is_some_and(|known| known.image == Some(image) && !known.is_stale)
        {
            let mut target = self.adopt(pid, image, time, tables);
            target.image = Some(image);
            target.publish(tables);
            self.by_pid.insert(pid, target);
        }
        (self.by_pid.get_mut(&pid).expect("it was just added"), &mut self.space_ids)
    }

    fn adopt(&mut self, pid: Pid, image: ImageId, time: u64, tables: &mut Tables) -> Target {
        let mut earlier = self.by_pid.remove(&pid);
        let is_same = |known: &mut Target| match known.image {
            Some(known) => known == image,
            None => !self.new_programs.contains_key(&pid),
        };
        let (mut target, regions) = match earlier.take_if(is_same) {
            Some(known) if !known.is_stale => return known,
            Some(known) => (known, None),
            None => {
                let program = self.new_programs.remove(&pid);
                let name = program.as_ref().map(|program| program.name.clone());
                let name = name.or_else(|| process::name(pid)).unwrap_or_default();
                (
                    Target::new(pid, name, &mut self.space_ids, time),
                    program.map(|program| program.regions),
                )
            }
        };
        if let Some(earlier) = earlier {
            earlier.image.into_iter().for_each(|image| tables.remove_image(image));
            target.succeed(earlier);
        }
        target.refresh_access();
        target.is_stale = false;
        for region in
            regions.unwrap_or_else(|| process::executable_regions(pid).unwrap_or_default())
        {
            target.map(&region, &mut self.binaries, &mut self.space_ids, time);
        }
        target
    }

    pub fn exiting(&mut self, pid: Pid, image: ImageId, time: u64) {
        self.exits.push_back((time, pid, image));
    }

    /// Frees what belongs to processes that had ended by `now`.
    pub fn remove_ended(&mut self, now: u64, tables: &mut Tables) {
        while let Some((_, pid, image)) =
            self.exits.pop_front_if(|(time, ..)| *time + EXIT_GRACE < now)
        {
            self.remove(pid, image, tables);
        }
    }

    fn remove(&mut self, pid: Pid, image: ImageId, tables: &mut Tables) {
        tables.remove_target(pid, image);
        if self.by_pid.get(&pid).is_some_and(|target| target.image == Some(image)) {
            self.by_pid.remove(&pid);
        }
    }

    /// Forgets the processes and programs that were never called targets.
    pub fn remove_strangers(&mut self, now: u64) {
        let is_overdue = |time: u64| time + ADOPTION_GRACE < now;
        for (pid, _) in self.new_programs.extract_if(|_, program| is_overdue(program.time)) {
            self.by_pid.remove(&pid);
        }
        self.by_pid.retain(|_, target| target.image.is_some() || !is_overdue(target.created_at));
    }

    /// Notices the exits whose records were lost.
    pub fn look_for_missed_exits(&mut self, now: u64, tables: &Tables) {
        let known = self.by_pid.values().filter_map(|target| Some((target.pid, target.image?)));
        let gone = known.chain(tables.targets()).filter(|(pid, _)| !process::exists(*pid));
        self.exits.extend(gone.map(|(pid, image)| (now, pid, image)));
    }
}
