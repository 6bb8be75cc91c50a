//! The asyncio tasks of each thread.

use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use unwinder_common::asyncio::Waiter;

use crate::capture::asyncio::{Asyncio, TaskReader};
use crate::capture::codes::SharedCodes;
use crate::capture::resolver::python_frame;
use crate::capture::runtime::Runtime;
use crate::capture::target::Target;
use crate::cpython::Objects;
use crate::profile::Frame;

/// Frames and waiters, of all tasks together.
const MOST_READS: usize = 2_000_000;
const LONGEST_READING: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Task {
    /// Its address, which is its `id()`.
    pub id: u64,
    pub name: String,
    pub is_running: bool,
    /// Outermost first. Those of a running task are on its thread's stack instead.
    pub coroutines: Vec<Frame>,
    /// The ids of the tasks that wait for it.
    pub awaited_by: Vec<u64>,
}

#[derive(Debug, Default)]
pub struct Tasks {
    pub list: Vec<Task>,
    /// Some are missing: they kept changing, or were too many.
    pub is_cut: bool,
}

/// By thread pointer.
pub fn read(target: &mut Target, runtime: &Runtime) -> Option<FxHashMap<u64, Tasks>> {
    let (asyncio, python) = (Asyncio::find(runtime, &target.space)?, target.interpreter.clone()?);
    let (objects, mut codes) = (&runtime.objects, SharedCodes::default());
    let mut reader = TaskReader::new(&asyncio, objects, &python);
    let (mut threads, mut reads_left) = (FxHashMap::<u64, Tasks>::default(), MOST_READS);
    let deadline = Instant::now() + LONGEST_READING;
    for listed in asyncio.list(runtime, deadline) {
        let tasks = threads.entry(listed.thread_pointer).or_default();
        tasks.is_cut |= listed.is_cut;
        for id in listed.tasks {
            if reads_left == 0 || Instant::now() >= deadline {
                tasks.is_cut = true;
                break;
            }
            let sighting = reader.read(id, |_| true);
            let Some(own) = sighting.as_ref().and_then(|it| it.chain.tasks.first()) else {
                tasks.is_cut |= asyncio.is_live_task(&objects.memory, objects, id);
                continue;
            };
            reads_left = reads_left.saturating_sub(own.coroutines.len());
            let coroutines = own.coroutines.iter();
            tasks.list.push(Task {
                id,
                name: own.name.clone(),
                coroutines: coroutines
                    .filter_map(|it| python_frame(target, it, &mut codes))
                    .collect(),
                is_running: sighting.is_some_and(|it| it.is_running),
                awaited_by: awaiters(&asyncio, objects, id, &mut reads_left),
            });
        }
    }
    Some(threads)
}

fn awaiters(asyncio: &Asyncio, objects: &Objects, task: u64, reads_left: &mut usize) -> Vec<u64> {
    let links = asyncio.links(&objects.memory);
    let (mut found, mut futures, mut seen) = (Vec::new(), vec![task], FxHashSet::default());
    while let Some(future) = futures.pop() {
        let slots = links.waiter_slots(future).min(*reads_left as u64);
        *reads_left -= slots as usize;
        for slot in 0..slots {
            match links.waiter(future, slot) {
                Waiter::Task(task) if seen.insert(task) => found.push(task),
                Waiter::Future(future) if seen.insert(future) => futures.push(future),
                _ => {}
            }
        }
    }
    found
}
