//! Reads the tasks of a loop from outside, while it runs.

use std::time::Instant;

use bytemuck::Zeroable;
use rustc_hash::FxHashSet;
use unwinder_common::Stop;
use unwinder_common::asyncio::TaskWalk;
use unwinder_common::python::code::CodeReader;
use unwinder_common::python::{Entry, Host, PythonWalk};

use super::listing::Listed;
use super::steady::Steady;
use super::{Asyncio, Chain};
use crate::capture::target::Interpreter;
use crate::cpython::Objects;

const ATTEMPTS: usize = 4;

/// When a look ends, and when it does even if a loop has had too little of it.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub enough: Instant,
    pub at_most: Instant,
}

pub struct Sighting {
    pub chain: Chain,
    pub is_running: bool,
    /// It waits only for its loop.
    pub is_ready: bool,
}

/// Reads code objects apart from the steady reading, as their reference counts keep changing.
/// The frames that hold them are a part of it.
struct Codes<'a>(&'a Objects, &'a Interpreter);

impl Host for Codes<'_> {
    fn push(&mut self, _: Entry) -> Result<(), Stop> {
        Ok(())
    }

    fn meet_code(&mut self, _: &mut CodeReader, _: u64, _: u32) {}

    fn recall_code(&self, address: u64) -> Option<u32> {
        CodeReader::zeroed().load(&self.0.memory, &self.1.layout, &self.1.runtime, address).ok()
    }
}

pub struct TaskReader<'a> {
    asyncio: &'a Asyncio,
    objects: &'a Objects,
    codes: Codes<'a>,
    memory: Steady<'a>,
    walk: Box<TaskWalk>,
    frames: Box<PythonWalk>,
}

impl<'a> TaskReader<'a> {
    pub fn new(asyncio: &'a Asyncio, objects: &'a Objects, python: &'a Interpreter) -> Self {
        let mut frames = Box::new(PythonWalk::zeroed());
        frames.select(python.runtime, 0);
        let (codes, memory) = (Codes(objects, python), Steady::new(&objects.memory));
        Self { asyncio, objects, codes, memory, walk: Box::new(TaskWalk::zeroed()), frames }
    }

    /// `None` if there is no live task at the address, or if it kept changing.
    pub fn read(&mut self, task: u64, is_wanted_loop: impl Fn(u64) -> bool) -> Option<Sighting> {
        let Self { asyncio, objects, codes, memory, walk, frames } = self;
        let links = asyncio.links(&*memory);
        let mut read = || {
            (asyncio.is_live_task(&*memory, objects, task) && is_wanted_loop(links.loop_of(task)))
                .then_some(())?;
            frames.forget_code();
            walk.run(&links, task, frames, codes);
            Some(Sighting {
                chain: Chain::parse(walk.record())?,
                is_running: links.is_running(links.coroutine(task)),
                is_ready: links.is_ready(task),
            })
        };
        (0..ATTEMPTS).find_map(|_| memory.attempt(&mut read))?
    }

    /// The suspended tasks of a running loop, without those that are shown as another's awaiter,
    /// and how many tasks each stands for: more than one if the time ran out.
    pub fn innermost(&mut self, listed: &Listed, time: Allowance) -> (Vec<Sighting>, f64) {
        const FEWEST: usize = 64;
        let (mut found, mut awaiters, mut done) = (Vec::new(), FxHashSet::default(), 0);
        let mut tasks = listed.tasks.clone();
        // Those that there is time for are a random choice.
        let seed = crate::kernel::now();
        tasks.sort_unstable_by_key(|task| unwinder_common::mix(seed, *task));
        for task in &tasks {
            if Instant::now() >= if done < FEWEST { time.at_most } else { time.enough } {
                break;
            }
            done += 1;
            // Of tasks that wait for each other in a ring, this keeps one.
            if awaiters.contains(task) {
                continue;
            }
            let Some(sighting) = self.read(*task, |own| own == listed.running_loop) else {
                continue;
            };
            awaiters.extend(sighting.chain.tasks.iter().skip(1).map(|it| it.address));
            found.push((*task, sighting));
        }
        found.retain(|(task, sighting)| !sighting.is_running && !awaiters.contains(task));
        let share = tasks.len() as f64 / done.max(1) as f64;
        (found.into_iter().map(|(_, sighting)| sighting).collect(), share)
    }
}
